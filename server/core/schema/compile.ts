import { Ajv, type Options, type ValidateFunction } from 'ajv';
import { Ajv2020 } from 'ajv/dist/2020.js';
import formats from 'ajv-formats';
import { adaptKeywords, type Budget } from './keywords.js';
import { linearPatterns } from './patterns.js';

interface Dialect {
  Compiler: typeof Ajv | typeof Ajv2020;
  /** Checks schemas against the meta-schema, and keeps none of them. */
  checker?: Ajv | Ajv2020;
}

const defaultDialect = 'json-schema.org/draft/2020-12/schema';
const dialects = new Map<string, Dialect>([
  [defaultDialect, { Compiler: Ajv2020 }],
  ['json-schema.org/draft-07/schema', { Compiler: Ajv }],
]);

const settings: Options = {
  strict: false,
  logger: false,
  meta: false,
  validateSchema: false,
  // These keep the code in proportion to the schema.
  inlineRefs: false,
  loopEnum: 32,
  loopRequired: 32,
};

/** Only these names can be inherited by a body, so other schemas are spared ajv's slower own-property tests. */
const inherited = new RegExp(`"(${Object.getOwnPropertyNames(Object.prototype).join('|')})"`);

/** Compiles the JSON text of a schema, or throws the reason why not. */
export function compile(text: string, assertFormats: boolean, budget: Budget): ValidateFunction {
  const schema = parse(text);
  const { $schema = defaultDialect, ...rules } = schema;
  const dialect = typeof $schema === 'string' && dialects.get($schema.replace(/^https?:\/\/|#$/g, ''));
  if (!dialect) throw new Error(`$schema ${JSON.stringify($schema)} is not supported. Use draft 2020-12 or draft-07`);

  const checker = (dialect.checker ??= new dialect.Compiler({ validateFormats: false }));
  if (checker.validateSchema(rules) !== true) {
    throw new Error(checker.errorsText(checker.errors?.slice(0, 1), { dataVar: 'schema' }));
  }

  // An instance remembers all it compiles. With one each, schemas share no $id and are collected with their users.
  const ajv = new dialect.Compiler({
    ...settings,
    code: { regExp: linearPatterns(), optimize: false },
    validateFormats: assertFormats,
    ownProperties: inherited.test(text),
  });
  if (assertFormats) {
    formats.default(ajv, { keywords: false });
    // The expression that ajv-formats has for this one backtracks.
    ajv.addFormat('url', (url) => /^(https?|ftp):\/\/\S+$/i.test(url) && URL.canParse(url));
  }
  adaptKeywords(ajv, text, budget);
  return ajv.compile(rules);
}

function parse(text: string): Record<string, unknown> {
  const schema: unknown = JSON.parse(text, (key, value: unknown) => {
    // ajv skips this name, which would leave its rule unenforced.
    if (key === '__proto__') throw new Error('a key named __proto__ is not supported');
    return value;
  });
  if (typeof schema === 'boolean') return { allOf: [schema] };
  if (typeof schema !== 'object' || !schema || Array.isArray(schema))
    throw new Error('it must be an object or a boolean');
  if ('$async' in schema) throw new Error('$async is not supported');
  return schema as Record<string, unknown>;
}
