import { within } from '../../sdk/base/time.js';
import { declarationOf } from '../../sdk/options.js';
import { messageOf, ReflexError } from '../../sdk/protocol/errors.js';
import type { Declaration } from '../../sdk/protocol/types.js';
import { checkOptions } from '../config/check.js';
import type { Limits } from '../config/limits.js';
import { closest, type Locate } from '../config/problems.js';
import { compileTerms } from '../core/service.js';
import * as is from '../operations/shapes.js';
import type { Context, Hooks, ReflexDefinition } from './api.js';
import type { Reflex } from './reflex.js';

const SETUP_TIMEOUT_MS = 10_000;
const hookNames = ['onConnect', 'authorize', 'onRegister', 'onMessage', 'onDeliver', 'dispose'];
const checkService = is.shape<Declaration>(
  is.record({ ...is.traits, name: is.name }, ['name', 'events']),
  'its service',
);

/** Evaluates a reflex and runs its `setup`. Throws INVALID_CONFIG with the file and line of whatever is wrong. */
export async function setUp(
  reflex: Reflex,
  context: Omit<Context<unknown>, 'options'>,
  locate: Locate,
  limits: Limits,
): Promise<void> {
  const { bundle, entry, name } = reflex;
  const run = async () => {
    const definition = (await bundle.evaluate()) as Partial<ReflexDefinition> | null;
    if (typeof definition?.setup !== 'function') throw new Error('its default export must be defineReflex({ setup })');
    const options = checkOptions(definition.options, entry.options ?? {}, locate);
    const hooks: unknown = await definition.setup({ ...context, options });
    if (typeof hooks !== 'object' || hooks === null) throw new Error('setup must return an object of hooks');
    // Before the check, so that whatever `setup` opened is disposed if the check fails.
    reflex.hooks = hooks;
    checkHooks(hooks, limits);
  };
  try {
    const running = run();
    if (!(await within(SETUP_TIMEOUT_MS, running))) throw new Error(`it was not set up within ${SETUP_TIMEOUT_MS} ms`);
    await running;
  } catch (error) {
    void reflex.dispose();
    if (error instanceof ReflexError && error.code === 'INVALID_CONFIG') throw error;
    throw new ReflexError(
      'INVALID_CONFIG',
      `${bundle.locate(error) ?? bundle.file}: the reflex "${name}" cannot load: ${messageOf(error)}`,
    );
  }
}

/** A mistyped hook would be a filter that never runs. */
function checkHooks({ service, ...hooks }: Hooks, limits: Limits): void {
  for (const [key, value] of Object.entries(hooks)) {
    if (!hookNames.includes(key)) {
      const guess = closest(key, [...hookNames, 'service']);
      throw new Error(
        `"${key}" is not a hook. ${guess ? `Did you mean "${guess}"?` : `They are ${hookNames.join(', ')} and service.`}`,
      );
    }
    if (value !== undefined && typeof value !== 'function') throw new Error(`"${key}" must be a function`);
  }
  if (service === undefined) return;
  const { events } = checkService(declarationOf(service));
  const [unhandled] = Object.entries(events!).find(([, event]) => event.pull) ?? [];
  if (unhandled !== undefined) throw new Error(`the event "${unhandled}" of its service needs a handler`);
  compileTerms(events, limits);
}
