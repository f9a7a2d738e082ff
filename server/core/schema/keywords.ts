import { _, str, type Ajv, type CodeKeywordDefinition, type KeywordCxt } from 'ajv';
import type { Ajv2020 } from 'ajv/dist/2020.js';

type Compiler = Ajv | Ajv2020;

const misjudged = { $dynamicRef: '$ref', $recursiveRef: '$ref', unevaluatedItems: 'items' };
const maxReferences = 1_000_000;

/** Bounds one check. A few dozen definitions that each refer twice to the next would otherwise run for years. */
export class Budget {
  private left = 0;

  refill(): void {
    this.left = maxReferences;
  }

  spend(): void {
    if (--this.left < 0) throw new Error(`its schema follows more than ${maxReferences} $refs`);
  }
}

/** Adds `bytes`, and replaces or refuses the keywords that ajv judges wrongly or without bound. */
export function adaptKeywords(ajv: Compiler, text: string, budget: Budget): void {
  addBytes(ajv);

  before(ajv, '$ref', ({ gen }) => gen.code(_`${gen.scopeValue('obj', { ref: budget })}.spend()`));
  for (const [keyword, instead] of Object.entries(misjudged)) {
    before(ajv, keyword, () => {
      throw new Error(`${keyword} is not supported. Use ${instead}`);
    });
  }
  before(ajv, 'if', ({ parentSchema }) => {
    if (!('then' in parentSchema) && text.includes('"unevaluatedProperties":')) {
      throw new Error('unevaluatedProperties is not supported together with an if that has no then');
    }
  });

  // ajv's compares every pair of items.
  ajv.removeKeyword('uniqueItems').addKeyword({
    keyword: 'uniqueItems',
    type: 'array',
    error: { message: 'must NOT have duplicate items' },
    errors: false,
    validate: (unique: boolean, items: unknown[]) => !unique || new Set(items.map(canonical)).size === items.length,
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

const objectKeywords = [
  'properties',
  'required',
  'additionalProperties',
  'patternProperties',
  'unevaluatedProperties',
  'propertyNames',
  'minProperties',
  'maxProperties',
];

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

function before(ajv: Compiler, keyword: string, prologue: (context: KeywordCxt) => unknown): void {
  const definition = definitionOf(ajv, keyword);
  if (!definition) return;
  const { code } = definition;
  definition.code = (context, ruleType) => {
    prologue(context);
    code(context, ruleType);
  };
}

/** Each instance has its own copy of a definition. */
function definitionOf(ajv: Compiler, keyword: string): CodeKeywordDefinition | undefined {
  return (ajv.getKeyword(keyword) || undefined) as CodeKeywordDefinition | undefined;
}

/** Equal values, and only those, have the same text. */
function canonical(value: unknown): string {
  if (typeof value !== 'object' || value === null) return JSON.stringify(value);
  if (value instanceof Uint8Array) return `<${Buffer.from(value).toString('base64')}>`;
  if (Array.isArray(value)) return `[${value.map(canonical).join()}]`;
  const members = Object.entries(value).map(([key, member]) => `${JSON.stringify(key)}:${canonical(member)}`);
  return `{${members.sort().join()}}`;
}

function isMultiple(step: number, value: number): boolean {
  if (Number.isInteger(step)) return value % step === 0;
  const quotient = value / step;
  return Math.abs(quotient - Math.round(quotient)) <= Math.abs(quotient) * 2 * Number.EPSILON;
}
