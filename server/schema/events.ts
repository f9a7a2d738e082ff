import { failure, ReflexError, toFailure } from '../../sdk/protocol/errors.js';
import type { Declaration, EventDeclaration } from '../../sdk/protocol/types.js';
import type { Limits } from '../config/limits.js';
import { enqueueTask } from './task-queue.js';
import { compileSchema, planSchema, type SchemaOptions, type Validator } from './validator.js';

/** An event's declaration with its schemas compiled. */
export interface CompiledEvent {
  declaration: EventDeclaration;
  validator: Validator | undefined;
  replyValidator: Validator | undefined;
}

type Part = 'schema' | 'reply';

/** Validators are interned weakly, and these have no service to hold them yet. */
const awaitingService = new Set<Validator[]>();

/**
 * Throws what is wrong with the events, so that a declaration is taken whole or not at all. It blocks, with no time
 * limit, for each schema that is new to this process: call it for a client only inside `withSchemasCompiled`.
 */
export function compileEvents(events: Declaration['events'], limits: Limits): Map<string, CompiledEvent> {
  return new Map(
    entriesOf(events, limits).map(([event, declaration]) => {
      const compile = (part: Part) =>
        declaration[part] === undefined
          ? undefined
          : blaming(event, part, () => compileSchema(declaration[part], optionsOf(declaration, limits)));
      return [event, { declaration, validator: compile('schema'), replyValidator: compile('reply') }];
    }),
  );
}

/** Puts the validators' own schemas in place of equal ones, or each of a fleet of one kind would keep a copy. */
export function shareSchemas({ declaration, validator, replyValidator }: CompiledEvent): void {
  if (validator !== undefined) declaration.schema = validator.schema as EventDeclaration[Part];
  if (replyValidator !== undefined) declaration.reply = replyValidator.schema as EventDeclaration[Part];
}

/** Compiles the events' new schemas, one at a time and each within the time limit, and keeps them until `use` is done. */
export async function withSchemasCompiled(
  events: Declaration['events'],
  limits: Limits,
  assertWanted: () => void,
  use: () => Promise<void>,
): Promise<void> {
  // All are planned before any is compiled, so that a refusal for size is quick.
  const plans = entriesOf(events, limits).flatMap(([event, declaration]) => {
    const options = { ...optionsOf(declaration, limits), maxCompileMs: limits.schemaCompileMs };
    return (['schema', 'reply'] as const)
      .filter((part) => declaration[part] !== undefined)
      .map((part) => ({ event, part, plan: blaming(event, part, () => planSchema(declaration[part], options)) }));
  });
  const validators: Validator[] = [];
  awaitingService.add(validators);
  try {
    for (const { event, part, plan } of plans) {
      if (!('run' in plan)) validators.push(plan);
      else {
        await enqueueTask(plan.estimateMs, () => {
          assertWanted();
          validators.push(blaming(event, part, () => plan.run()));
        });
      }
    }
    await use();
  } finally {
    awaitingService.delete(validators);
  }
}

function entriesOf(events: Declaration['events'] = {}, { eventsPerService }: Limits): [string, EventDeclaration][] {
  const entries = Object.entries(events);
  if (entries.length <= eventsPerService) return entries;
  throw new ReflexError('TOO_LARGE', `${entries.length} events is over limits.eventsPerService of ${eventsPerService}`);
}

function optionsOf({ assertFormats = true }: EventDeclaration, limits: Limits): SchemaOptions {
  return { assertFormats, maxBytes: limits.schemaBytes };
}

function blaming<T>(event: string, part: Part, step: () => T): T {
  try {
    return step();
  } catch (error) {
    const { code, message } = toFailure(error);
    throw ReflexError.from(failure(code, `the ${part} of the event "${event}" is refused: ${message}`));
  }
}
