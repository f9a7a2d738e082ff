import { _, Name, str, type KeywordCxt } from 'ajv';
import { evaluatedPropsToName } from 'ajv/dist/compile/util.js';
import type { Budget } from './budget.js';
import { areDistinct, memberOf } from './equality.js';
import { before, type Compiler, definitionOf } from './hooks.js';

const misjudged = { $dynamicRef: '$ref', $recursiveRef: '$ref', unevaluatedItems: 'items' };

/** Adds `bytes`, and replaces or refuses the keywords that ajv judges wrongly or without bound. */
export function adaptKeywords(ajv: Compiler, budget: Budget): void {
  addBytes(ajv);

  for (const [keyword, instead] of Object.entries(misjudged)) {
    before(ajv, [keyword], () => refuse(`${keyword} is not supported. Use ${instead}`));
  }
  // No draft has it, and ajv throws at it.
  ajv.removeKeyword('id');

  definitionOf(ajv, 'if')!.code = condition;
  // Left to ajv, the record of evaluated properties is made inside a branch, and is missing or stale if that fails.
  before(ajv, ['anyOf', 'oneOf', 'if', 'dependentSchemas', 'dependencies', '$ref'], ({ gen, it }) => {
    if (it.opts.unevaluated && it.props !== true && !(it.props instanceof Name))
      it.props = evaluatedPropsToName(gen, it.props);
  });

  // ajv's comparison trips over a key named constructor, and its enum may not be empty.
  for (const keyword of ['const', 'enum']) {
    definitionOf(ajv, keyword)!.code = (context) => {
      const allowed = (keyword === 'enum' ? context.schema : [context.schema]) as unknown[];
      context.pass(_`${context.gen.scopeValue('func', { ref: memberOf(allowed, budget) })}(${context.data})`);
    };
  }

  // ajv's compares every pair of items.
  ajv.removeKeyword('uniqueItems').addKeyword({
    keyword: 'uniqueItems',
    type: 'array',
    error: { message: 'must NOT have duplicate items' },
    errors: false,
    validate: (unique: boolean, items: unknown[]) => !unique || areDistinct(items, budget),
  });

  // ajv's finds that 19.99 is not a multiple of 0.01.
  ajv.removeKeyword('multipleOf').addKeyword({
    keyword: 'multipleOf',
    type: 'number',
    error: { message: ({ schemaCode }) => str`must be multiple of ${schemaCode}` },
    errors: false,
    validate: isMultiple,
  });
}

/** The keywords that go through all of an object's keys. */
export const overKeys = [
  'additionalProperties',
  'patternProperties',
  'unevaluatedProperties',
  'propertyNames',
  'minProperties',
  'maxProperties',
];
const objectKeywords = ['properties', 'required', ...overKeys];

/** `bytes: true` demands a Uint8Array. A schema that describes an object implies `bytes: false`. */
function addBytes(ajv: Compiler): void {
  ajv.addKeyword({
    keyword: 'bytes',
    schemaType: 'boolean',
    allowUndefined: true,
    error: { message: ({ schema }) => (schema ? 'must be bytes (a Uint8Array)' : 'must NOT be bytes') },
    code(context) {
      const { data, parentSchema, schema: wanted } = context;
      const describesObject =
        [parentSchema.type].flat().includes('object') || objectKeywords.some((keyword) => keyword in parentSchema);
      if (wanted && (describesObject || 'type' in parentSchema)) {
        throw new Error('bytes: true stands in place of a type. To allow bytes or something else, use anyOf');
      }
      if (wanted) context.pass(_`${data} instanceof Uint8Array`);
      else if (wanted === false || describesObject) context.fail(_`ArrayBuffer.isView(${data})`);
    },
  });
  // Makes it run wherever one of these appears. Set afterwards, or ajv would try to define them a second time.
  definitionOf(ajv, 'bytes')!.implements = ['type', ...objectKeywords];
}

/** ajv's own counts the properties of an `if` as evaluated when it fails, and not when it stands alone. */
function condition(context: KeywordCxt): void {
  const { gen, parentSchema } = context;
  const [holds, valid, clause] = [gen.name('holds'), gen.let('valid', true), gen.let('ifClause')];
  const test = context.subschema({ keyword: 'if', compositeRule: true, createErrors: false, allErrors: false }, holds);
  context.mergeValidEvaluated(test, holds);
  context.reset();
  const branch = (keyword: string) => () => {
    if (!(keyword in parentSchema)) return;
    const passes = gen.name('passes');
    context.mergeValidEvaluated(context.subschema({ keyword }, passes), passes);
    gen.assign(valid, passes).assign(clause, _`${keyword}`);
  };
  gen.if(holds, branch('then'), branch('else'));
  context.setParams({ ifClause: clause });
  context.pass(valid, () => context.error(true));
}

function refuse(reason: string): never {
  throw new Error(reason);
}

function isMultiple(step: number, value: number): boolean {
  if (Number.isInteger(step)) return value % step === 0;
  const quotient = value / step;
  return Math.abs(quotient - Math.round(quotient)) <= Math.abs(quotient) * 2 * Number.EPSILON;
}
