import type { ErrorObject, ValidateFunction } from 'ajv';
import { messageOf, ReflexError } from '../../sdk/protocol/errors.js';
import { compile } from './schema/compile.js';
import { Budget } from './schema/keywords.js';

export interface Validator {
  /** Why the value is refused, naming the path, e.g. 'body.amount must be number'; undefined if accepted. */
  check(value: unknown, label: string): string | undefined;
}

const interned = new Map<string, WeakRef<Validator>>();
const collected = new FinalizationRegistry<string>((key) => {
  // The same schema may have been compiled again since.
  if (!interned.get(key)?.deref()) interned.delete(key);
});

/** Schemas with the same JSON text give the same object, so a body is checked once for all who share one. */
export function compileSchema(schema: unknown, options: { assertFormats: boolean; maxBytes: number }): Validator {
  try {
    const text = JSON.stringify(schema) ?? 'null';
    const bytes = Buffer.byteLength(text);
    if (bytes > options.maxBytes) {
      throw new ReflexError('TOO_LARGE', `The schema is ${bytes} bytes, and the limit is ${options.maxBytes}.`);
    }
    const key = `${options.assertFormats} ${text}`;
    let validator = interned.get(key)?.deref();
    if (!validator) {
      const budget = new Budget();
      validator = new SchemaValidator(compile(text, options.assertFormats, budget), budget);
      interned.set(key, new WeakRef(validator));
      collected.register(validator, key);
    }
    return validator;
  } catch (error) {
    if (error instanceof ReflexError) throw error;
    if (error instanceof RangeError) {
      throw new ReflexError(
        'TOO_LARGE',
        'The schema is too deep or too wide to compile, or a $ref leads only to itself.',
      );
    }
    throw new ReflexError('INVALID_ARGUMENT', `The schema is invalid: ${messageOf(error)}`, { cause: error });
  }
}

class SchemaValidator implements Validator {
  constructor(
    private readonly validate: ValidateFunction,
    private readonly budget: Budget,
  ) {}

  check(value: unknown, label: string): string | undefined {
    const { validate } = this;
    this.budget.refill();
    try {
      if (validate(value)) return undefined;
    } catch (error) {
      return `${label} cannot be checked: ${error instanceof RangeError ? 'it or its schema nests too deeply' : messageOf(error)}`;
    }
    // Checking stops at the first fault. Errors before the last are the failed branches of a choice.
    const error = validate.errors!.at(-1)!;
    validate.errors = null;
    return explain(error, value, label);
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
