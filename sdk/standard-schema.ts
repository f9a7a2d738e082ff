import { messageOf, ReflexError } from './protocol/errors.js';

export interface Issue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

type Result = { readonly value: unknown; readonly issues?: undefined } | { readonly issues: readonly Issue[] };

/** What is used here of a library's `~standard` property: https://standardschema.dev. */
export interface Standard {
  readonly validate: (value: unknown) => Result | Promise<Result>;
  readonly jsonSchema?: Record<Side, (options: { target: string; libraryOptions: object }) => object>;
}

type Side = 'input' | 'output';

/** What a library's schema takes or gives. What `z.toJSONSchema()` returns has its source's types, but is only JSON. */
export type Inferred<Schema, Of extends Side, Otherwise = unknown> = '$schema' extends keyof Schema
  ? Otherwise
  : Schema extends { readonly '~standard': { readonly types?: Record<Of, infer Value> | undefined } }
    ? Value
    : Otherwise;

/** Has zod, Valibot and ArkType leave out what JSON Schema cannot say, which their own check then sees to. */
const libraryOptions = { unrepresentable: 'any', errorMode: 'ignore', fallback: ({ base }: { base: object }) => base };

/** Nothing for a JSON Schema, even one that keeps its source in a hidden property, as that of zod does. */
export function standardOf(schema: unknown): Standard | undefined {
  const standard = (schema as { '~standard'?: Standard } | undefined)?.['~standard'];
  return standard && (!isJsonNode(schema) || Object.keys(schema!).includes('~standard')) ? standard : undefined;
}

/** The JSON Schema of one side of a library's schema, or else `schema` itself. Refuses what is not plain JSON. */
export function jsonSchemaOf<Schema>(schema: Schema, name: string, side: Side = 'input'): Schema | object {
  const standard = standardOf(schema);
  if (standard && !standard.jsonSchema)
    throw refusal(name, 'cannot give its JSON Schema. Use zod 4.2 or later, or wrap Valibot in toStandardJsonSchema()');
  let json;
  try {
    json = standard?.jsonSchema![side]({ target: 'draft-2020-12', libraryOptions }) ?? schema;
  } catch (error) {
    throw refusal(name, `cannot give its JSON Schema: ${messageOf(error)}`);
  }
  // Any other object would pass for a JSON Schema of unknown keywords, which checks nothing.
  const paths = new Map<unknown, string>([[json, name]]);
  for (const [value, path] of paths) {
    if (!isJsonNode(value)) throw refusal(path, "is not plain JSON. Use a JSON Schema, or a library's Standard Schema");
    if (typeof value === 'object') for (const key in value) paths.set(value[key as never], `${path}.${key}`);
  }
  return json;
}

/** What the library makes of a value, at once unless its check is async. Throws INVALID_BODY, which is not retried. */
export function parse(standard: Standard | undefined, value: unknown, label: 'body' | 'reply'): unknown {
  if (standard === undefined) return value;
  return after(standard.validate(value), (result) => {
    if (!result.issues) return result.value;
    const [issue] = result.issues;
    const message = `${[label, ...pathOf(issue!)].join('.')}: ${issue!.message}`;
    // A library may quote the value, and only a body is the sender's own.
    throw new ReflexError('INVALID_BODY', message, { expose: label === 'body' });
  });
}

export const pathOf = ({ path = [] }: Issue): string[] =>
  [...path].map((step) => String(typeof step === 'object' ? step.key : step));

/** Like `then`, but with no wait for a value that is already there. */
export function after<T>(value: T | PromiseLike<T>, next: (value: T) => unknown): unknown {
  const pending = value as PromiseLike<T> | undefined;
  return typeof pending?.then === 'function' ? pending.then(next) : next(value as T);
}

/** `undefined` passes as left out. A plain object may be another realm's, as it is under Jest. */
function isJsonNode(value: unknown): boolean {
  if (typeof (value as { toJSON?: unknown })?.toJSON === 'function') return false;
  if (typeof value !== 'object')
    return ['string', 'boolean', 'undefined'].includes(typeof value) || Number.isFinite(value);
  return !value || Array.isArray(value) || Object.getPrototypeOf(Object.getPrototypeOf(value) ?? value) === null;
}

const refusal = (path: string, problem: string) => new ReflexError('INVALID_ARGUMENT', `"${path}" ${problem}.`);
