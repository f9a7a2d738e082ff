// Rewrites what TypeBox and OpenAPI 3.0 emit as JSON Schema proper, and drops what draft-07 ignores and ajv does not.
import { isDeepStrictEqual } from 'node:util';

type Schema = Record<string, unknown>;

/** Keywords whose value is data, and those whose value holds schemas by name. `schemas` is in OpenAPI's `components`. */
export const DATA = new Set(['const', 'enum', 'default', 'example', 'examples', 'dependentRequired', 'discriminator']);
export const BY_NAME = new Set([
  'properties',
  'patternProperties',
  'dependentSchemas',
  'dependencies',
  '$defs',
  'definitions',
  'schemas',
]);
/** Besides `type` and `enum`, only these can refuse null. */
const JUDGE_NULL = ['$ref', 'allOf', 'anyOf', 'oneOf', 'not', 'if', 'then', 'else', 'const', 'bytes'];
const BOUNDS = { exclusiveMinimum: 'minimum', exclusiveMaximum: 'maximum' };
const ROOT = 'schema:/';

const isSchema = (value: unknown): value is Schema =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

const mapValues = (object: Schema, map: (value: unknown, key: string) => unknown): Schema =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, map(value, key)]));

/** Returns a copy that judges values as the schema's author means it to. */
export function normalize(root: Schema, isDraft7: boolean): Schema {
  const byId = new Map<string, Schema>();
  const referredTo = new Set(JSON.stringify(root).match(/(?<="\$ref":")[^"#]*/g));

  function visit(node: unknown, base: string): unknown {
    if (Array.isArray(node)) return node.map((item) => visit(item, base));
    if (!isSchema(node)) return node;
    let schema = { ...node };
    if (isDraft7 && '$ref' in schema) {
      delete schema.type;
      if (node !== root) delete schema.$id;
    }
    if (typeof schema.$id === 'string') {
      const id = URL.parse(schema.$id, base)?.href ?? base + schema.$id;
      const first = byId.get(id);
      if (first === undefined) byId.set((base = id), node);
      else if (isDeepStrictEqual(first, node)) return { $ref: schema.$id };
      // Two that differ are left for ajv to refuse, if it matters which is meant.
      else if (!referredTo.has(schema.$id) && !JSON.stringify(node).includes('"$ref":"#')) delete schema.$id;
    }
    schema = mapValues(schema, (value, key) => {
      if (DATA.has(key)) return value;
      return BY_NAME.has(key) && isSchema(value) ? mapValues(value, (one) => visit(one, base)) : visit(value, base);
    });
    if (!isDraft7) rewriteTuple(schema);
    rewriteBounds(schema);
    if (schema.nullable === true) allowNull(schema);
    if (typeof schema.nullable === 'boolean') delete schema.nullable;
    return schema;
  }

  return visit(root, ROOT) as Schema;
}

function rewriteTuple(schema: Schema): void {
  if (!Array.isArray(schema.items) || 'prefixItems' in schema) return;
  if (schema.items.length > 0) schema.prefixItems = schema.items;
  schema.items = schema.additionalItems ?? true;
  delete schema.additionalItems;
}

/** In OpenAPI 3.0, `exclusiveMinimum` is a flag on `minimum`. */
function rewriteBounds(schema: Schema): void {
  for (const [exclusive, bound] of Object.entries(BOUNDS)) {
    if (schema[exclusive] === true && bound in schema) schema[exclusive] = schema[bound];
    else if (typeof schema[exclusive] === 'boolean') delete schema[exclusive];
  }
}

/** Also beside an `enum` or a `$ref`, as generators mean it. */
function allowNull(schema: Schema): void {
  if ('type' in schema) schema.type = [...new Set([schema.type, 'null'].flat())];
  if (Array.isArray(schema.enum) && !schema.enum.includes(null)) schema.enum = [...(schema.enum as unknown[]), null];
  const judges = Object.entries(schema).filter(([keyword]) => JUDGE_NULL.includes(keyword));
  if (judges.length === 0) return;
  // A lone `anyOf` keeps its members' places, to which a `$ref` may point.
  const choices: unknown[] =
    judges.length === 1 && Array.isArray(schema.anyOf) ? schema.anyOf : [Object.fromEntries(judges)];
  for (const [keyword] of judges) delete schema[keyword];
  schema.anyOf = [...choices, { type: 'null' }];
}
