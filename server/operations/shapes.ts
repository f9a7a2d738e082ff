import { Ajv, type ErrorObject, type ValidateFunction } from 'ajv';
import { ReflexError } from '../../sdk/protocol/errors.js';
import { MAX_CAUSES, MAX_ERROR_TEXT } from '../../sdk/protocol/operations.js';
import { MAX_NAME_LENGTH } from '../config/limits.js';
import { closest } from '../config/problems.js';

// The definitions are our own. Checking them against the meta-schema, or tidying their code, would slow every start.
const ajv = new Ajv({
  allowUnionTypes: true,
  strictTypes: false,
  verbose: true,
  meta: false,
  validateSchema: false,
  code: { optimize: false },
});

export const record = (properties: Record<string, object | boolean>, required: string[] = []) => ({
  type: 'object',
  properties,
  required,
  additionalProperties: false,
});
const table = (values: object) => ({ type: 'object', propertyNames: name, additionalProperties: values });
export const integer = (minimum: number, maximum = Number.MAX_SAFE_INTEGER) => ({ type: 'integer', minimum, maximum });
export const duration = (minimum = 0) => ({ type: 'number', minimum, maximum: 2 ** 48 });
export const flag = { type: 'boolean' };
export const name = { type: 'string', minLength: 1, maxLength: MAX_NAME_LENGTH };
export const text = (maxLength: number) => ({ type: 'string', maxLength });

const scalarTypes = ['string', 'number', 'boolean', 'null'];
const scalar = { type: scalarTypes, description: 'a string, number, boolean or null' };
const property = {
  type: [...scalarTypes, 'array'],
  items: scalar,
  maxItems: 4096,
  description: `${scalar.description}, or an array of up to 4096 of those`,
};
const properties = { ...table(property), maxProperties: 256 };
const headers = table(scalar);
const schema = { type: ['object', 'boolean'], description: 'a JSON Schema' };

export const profile = {
  ...record({
    id: name,
    name,
    user: name,
    machine: name,
    type: name,
    properties,
    names: { type: 'array', items: name, minItems: 1, maxItems: 256 },
  }),
  ...name,
  type: ['string', 'object'],
  description: 'a service name of 1 to 256 characters, or a profile',
};
export const room = { ...name, pattern: '^[^*]*$', description: 'a name of 1 to 256 characters, with no *' };
export const position = {
  ...name,
  pattern: '^[\\w-]+\\.\\d{1,15}$',
  description: 'a position that the server has given',
};
export const messageProfile = record({ id: name, event: name, from: profile, headers });
export const deadLetterProfile = record({ ...messageProfile.properties, to: profile });
export const traceProfile = record({
  ...messageProfile.properties,
  to: { ...profile, properties: { ...profile.properties, room: name } },
});
export const search = text(256);
export const deadLetterMatch = record({
  ...deadLetterProfile.properties,
  service: { ...name, type: ['string', 'null'] },
  search,
  asOf: duration(),
});
export const clearFilter = record({ to: profile, event: name, from: profile, headers }, ['to']);
export const disconnect = { enum: ['warm', 'failure', 'success'] };

const event = record({
  schema,
  reply: schema,
  assertFormats: flag,
  concurrency: integer(1, 16_384),
  retry: record({ attempts: integer(1), backoffMs: duration() }),
  timeoutMs: duration(1),
  exposeErrors: flag,
  pull: flag,
});
export const traits = {
  type: name,
  properties,
  status: { enum: ['active', 'inactive'] },
  priority: { type: 'number' },
  maxSessions: integer(0),
  events: table(event),
};
export const declaration = record({
  ...traits,
  name,
  user: name,
  machine: name,
  key: name,
  disconnect,
  reconnectTimeoutMs: duration(),
  sessionIdleMs: duration(1),
  standby: flag,
  directPort: integer(1, 65_535),
});

const errorText = text(MAX_ERROR_TEXT);
const errorFields = { code: errorText, stack: errorText };
export const refusalFields = {
  reason: errorText,
  ...errorFields,
  causes: { type: 'array', items: record({ message: errorText, ...errorFields }, ['message']), maxItems: MAX_CAUSES },
  retryable: flag,
  retryAfterMs: duration(),
  countsAsAttempt: flag,
  expose: flag,
  unrun: { enum: ['expired', 'handled', 'unseen'] },
};

export const routeFields = {
  to: profile,
  event: name,
  delivery: { enum: ['transient', 'guaranteed', 'persistent'] },
  copies: { ...integer(1), type: ['integer', 'string'], pattern: '^all$', description: "a whole number or 'all'" },
  until: { enum: ['accepted', 'delivered', 'processed'] },
  priority: integer(0, 9),
  excludeSelf: flag,
  aliveMs: integer(10, 3_600_000),
  keepMs: duration(1000),
  direct: flag,
};
export const publicationFields = { event: name, delivery: { enum: ['transient', 'guaranteed'] }, excludeSelf: flag };
const sticky = { ...name, type: ['string', 'boolean'], description: 'a key of 1 to 256 characters, or true' };
const step = record({ parent: name, key: name, run: integer(0, 2 ** 32), name }, ['parent', 'key', 'run', 'name']);
export const extraFields = { headers, delayMs: duration(), idempotencyKey: name, orderKey: name, sticky, step };

/** A check that throws INVALID_ARGUMENT. It is compiled when first used, which keeps start-up short. */
export function shape<T>(definition: object, label: string): (value: unknown) => T {
  let validate: ValidateFunction<T> | undefined;
  return (value) => {
    validate ??= ajv.compile<T>(definition);
    if (validate(value)) return value;
    throw new ReflexError('INVALID_ARGUMENT', `${label}: ${explain(validate.errors![0]!)}`);
  };
}

function explain({ instancePath, keyword, params, message, parentSchema, propertyName }: ErrorObject): string {
  const path = instancePath.slice(1, 200).replaceAll('/', '.');
  const subject = `${propertyName === undefined ? '' : 'a key in '}${path === '' ? 'it' : `"${path}"`}`;
  if (keyword === 'enum') return `${subject} must be one of ${(params.allowedValues as string[]).join(', ')}`;
  if (keyword === 'required') return `"${path && `${path}.`}${params.missingProperty as string}" is missing`;
  if (keyword === 'maxLength' && parentSchema?.minLength === 1)
    return `${subject} has more than ${MAX_NAME_LENGTH} characters (limits.nameLength at its most)`;
  if (keyword !== 'additionalProperties')
    return `${subject} ${parentSchema?.description ? `must be ${parentSchema.description as string}` : message}`;
  const unknown = (params.additionalProperty as string).slice(0, 64);
  const known = Object.keys(parentSchema!.properties as object);
  const guess = closest(unknown, known);
  return `"${path && `${path}.`}${unknown}" is unknown. ${guess ? `Did you mean "${guess}"?` : `Known: ${known.join(', ')}.`}`;
}
