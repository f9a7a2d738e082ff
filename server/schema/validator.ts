import { MissingRefError } from 'ajv';
import type { Span } from '../../sdk/protocol/bytes.js';
import { decode } from '../../sdk/protocol/decode.js';
import { messageOf, ReflexError } from '../../sdk/protocol/errors.js';
import { digest } from '../base/digest.js';
import { cannotCheck, Checker, type Problem, shorten, UNFINISHED } from './checker.js';
import { compile } from './compile.js';
import { checkLimitMs, estimateCompileMs } from './cost.js';
import { effort } from './effort.js';
import { enqueueTask } from './task-queue.js';
import { checkOnThread, type Source } from './thread.js';
import { TIMED_OUT } from './time-limit.js';

/** A promise, which never rejects, if the check would hold the event loop too long. */
export type Verdict = Problem | Promise<Problem>;

export interface Validator {
  readonly serial: number;
  /** The same for the same schema, in any process. */
  readonly digest: string;
  readonly schema: unknown;
  /** How much of a value must be decoded for it. */
  readonly reads: 'peek' | 'outline';
  /** Checks an encoded value. A caller that has it decoded already gets a cheap check at no further cost. */
  judge(span: Span, label: string, decoded?: unknown): Verdict;
  /** Blocks for all the time that a value may take, so it is not for the server's own thread. */
  check(value: unknown, label: string): Problem;
}

export interface SchemaOptions {
  assertFormats: boolean;
  maxBytes: number;
  maxCompileMs?: number;
}

/** A schema that has yet to be compiled. */
export interface PendingSchema {
  estimateMs: number;
  run(): Validator;
}

/** A check that passes one of these bounds starts again under the next, and after the last on the thread. */
const CHEAP_STEPS = 20_000; // Too little to be worth measuring.
const UNTIMED_STEPS = 2_000_000; // A few milliseconds at most.
const BRIEF_MS = 10;

/** The keywords that look into a string. A property of such a name is taken for one, which costs only time. */
const READS_TEXT = /"(pattern|format|minLength|maxLength|enum|const|uniqueItems)":/;

const interned = new Map<string, WeakRef<Validator>>();
const collected = new FinalizationRegistry<string>((key) => {
  // The same schema may have been compiled again since.
  if (!interned.get(key)?.deref()) interned.delete(key);
});

/** Schemas with the same JSON text give the same object, so a body is checked once for all who share one. */
export function compileSchema(schema: unknown, options: SchemaOptions): Validator {
  const planned = planSchema(schema, options);
  return 'run' in planned ? planned.run() : planned;
}

/** The validator if there is one already, else how to make it. What is plainly over a limit is refused here. */
export function planSchema(schema: unknown, options: SchemaOptions): Validator | PendingSchema {
  const { assertFormats, maxBytes, maxCompileMs = Infinity } = options;
  const text = orRefuse(() => JSON.stringify(schema) ?? 'null');
  const bytes = Buffer.byteLength(text);
  if (bytes > maxBytes) {
    throw new ReflexError('TOO_LARGE', `The schema is ${bytes} bytes, over limits.schemaBytes of ${maxBytes}.`);
  }
  const tooSlow = (takes: string) =>
    new ReflexError(
      'TOO_LARGE',
      `Compiling the schema ${takes} limits.schemaCompileMs of ${maxCompileMs}. Make it smaller, or raise the limit.`,
    );
  const estimateMs = estimateCompileMs(text);
  if (estimateMs > maxCompileMs) throw tooSlow(`would take about ${estimateMs} ms, over`);

  const key = `${assertFormats} ${text}`;
  const known = () => interned.get(key)?.deref();
  const create = () => {
    const compiled = orRefuse(() => compile(text, assertFormats, maxCompileMs));
    if (compiled === TIMED_OUT) throw tooSlow('takes longer than');
    const validator = new SchemaValidator(new Checker(compiled), { text, assertFormats });
    interned.set(key, new WeakRef(validator));
    collected.register(validator, key);
    return validator;
  };
  return known() ?? { estimateMs, run: () => known() ?? create() };
}

function orRefuse<T>(step: () => T): T {
  try {
    return step();
  } catch (error) {
    if (error instanceof RangeError) {
      throw new ReflexError(
        'TOO_LARGE',
        'The schema is too deep or too wide to compile, or a $ref leads only to itself.',
      );
    }
    const reason =
      error instanceof MissingRefError
        ? `the $ref ${JSON.stringify(shorten(error.missingRef))} does not resolve within it, and nothing is fetched. Use $defs`
        : messageOf(error);
    throw new ReflexError('INVALID_ARGUMENT', `The schema is invalid: ${reason}`, { cause: error });
  }
}

let lastSerial = 0;

class SchemaValidator implements Validator {
  readonly serial = ++lastSerial;
  readonly digest: string;
  readonly schema: unknown;
  readonly reads: Validator['reads'];

  constructor(
    private readonly checker: Checker,
    private readonly source: Source,
  ) {
    this.schema = JSON.parse(source.text);
    this.digest = digest(source.text);
    this.reads = READS_TEXT.test(source.text) ? 'peek' : 'outline';
  }

  judge(span: Span, label: string, decoded?: unknown): Verdict {
    const verdict = decoded === undefined ? UNFINISHED : this.checker.withinSteps(CHEAP_STEPS, decoded, label);
    return verdict === UNFINISHED ? this.#judgeMeasured(span, label, decoded) : verdict;
  }

  check(value: unknown, label: string): Problem {
    const limitMs = checkLimitMs(value);
    const verdict = this.checker.withinTime(limitMs, value, label);
    if (verdict !== UNFINISHED) return verdict;
    return cannotCheck(
      label,
      `it takes longer than the ${limitMs} ms allowed for its size. Send less, or simplify the schema`,
    );
  }

  #judgeMeasured(span: Span, label: string, decoded: unknown): Verdict {
    if (!effort.turnIsSpent) return effort.measure(() => this.#judgeBriefly(span, label, decoded));
    const inOwnTurn = () => {
      effort.endTurn();
      return this.#judgeMeasured(span, label, undefined);
    };
    return enqueueTask(0, inOwnTurn).catch((error: unknown) => cannotCheck(label, messageOf(error)));
  }

  #judgeBriefly(span: Span, label: string, value = decode(span, this.reads)): Verdict {
    let verdict = this.checker.withinSteps(UNTIMED_STEPS, value, label);
    // Steps are a worst case, and most checks that pass them are still quicker than a trip to the thread.
    if (verdict === UNFINISHED && !this.checker.backtracks)
      verdict = this.checker.withinTime(BRIEF_MS, value, label, 1);
    return verdict === UNFINISHED ? checkOnThread(this.source, span, label) : verdict;
  }
}
