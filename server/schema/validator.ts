import { type ErrorObject, MissingRefError } from 'ajv';
import { messageOf, ReflexError } from '../../sdk/protocol/errors.js';
import { EXHAUSTED } from './budget.js';
import { compile, type Compiled } from './compile.js';
import { checkLimitMs, estimateCompileMs } from './cost.js';
import { withEffort } from './effort.js';
import { TIMED_OUT, withinTime } from './time-limit.js';

export interface Validator {
  readonly serial: number;
  readonly schema: unknown;
  /** How much of a value must be decoded for it. */
  readonly reads: 'peek' | 'outline';
  /** Why the value is refused, naming the path, e.g. 'body.amount must be number'; undefined if accepted. */
  check(value: unknown, label: string): string | undefined;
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

/** A few milliseconds at most. A check that needs more starts again under a timer. */
const UNTIMED_STEPS = 2_000_000;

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
    const validator = new SchemaValidator(compiled, JSON.parse(text), READS_TEXT.test(text) ? 'peek' : 'outline');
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

  constructor(
    private readonly compiled: Compiled,
    readonly schema: unknown,
    readonly reads: Validator['reads'],
  ) {}

  check(value: unknown, label: string): string | undefined {
    const { validate } = this.compiled;
    try {
      if (this.#accepts(value)) return undefined;
    } catch (error) {
      return `${label} cannot be checked: ${error instanceof RangeError ? 'it or its schema nests too deeply' : messageOf(error)}`;
    }
    // Checking stops at the first fault. Errors before the last are the failed branches of a choice.
    const error = validate.errors!.at(-1)!;
    validate.errors = null;
    return explain(error, value, label);
  }

  #accepts(value: unknown): boolean {
    const { validate, budget, patterns } = this.compiled;
    try {
      budget.left = UNTIMED_STEPS;
      return validate(value);
    } catch (error) {
      if (error !== EXHAUSTED) throw error;
    }
    budget.left = Infinity;
    const limitMs = checkLimitMs(value);
    let stopped = false;
    const accepted = withEffort(() =>
      withinTime(limitMs, () => {
        if (stopped) patterns.discardCaches();
        stopped = true;
        return validate(value);
      }),
    );
    if (accepted !== TIMED_OUT) return accepted;
    patterns.discardCaches();
    throw new Error(`it takes longer than the ${limitMs} ms allowed for its size. Send less, or simplify the schema`);
  }
}

function explain({ instancePath, keyword, message, params }: ErrorObject, value: unknown, label: string): string {
  let path = label;
  for (const escaped of instancePath.split('/').slice(1)) {
    const key = escaped.replaceAll('~1', '/').replaceAll('~0', '~');
    path += Array.isArray(value) ? `[${key}]` : member(key);
    value = (value as Record<string, unknown> | undefined)?.[key];
  }
  const extra: unknown = params.additionalProperty ?? params.unevaluatedProperty ?? params.propertyName;
  if (typeof extra === 'string') return `${path}${member(extra)} is not allowed`;
  if (keyword === 'false schema') return `${path} is not allowed`;
  if (keyword === 'required') return `${path}${member(String(params.missingProperty))} is required`;
  if (keyword === 'enum') return `${path} must be one of ${shorten(JSON.stringify(params.allowedValues))}`;
  if (keyword === 'const') return `${path} must be ${shorten(JSON.stringify(params.allowedValue))}`;
  return `${path} ${message}`;
}

const member = (key: string) => (/^[A-Za-z_$][\w$]{0,99}$/.test(key) ? `.${key}` : `[${JSON.stringify(shorten(key))}]`);
const shorten = (text: string) => (text.length > 100 ? `${text.slice(0, 100)}…` : text);
