import { Ajv, type Options, type ValidateFunction } from 'ajv';
import { Ajv2020 } from 'ajv/dist/2020.js';
import { Budget, EXHAUSTED } from './budget.js';
import { formats } from './formats.js';
import { instrument } from './instrument.js';
import { adaptKeywords } from './keywords.js';
import { normalize } from './normalize.js';
import { loadRe2, Patterns } from './patterns.js';
import { TIMED_OUT, withinTime } from './time-limit.js';

export interface Compiled {
  validate: ValidateFunction;
  budget: Budget;
  patterns: Patterns;
}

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
  loopRequired: 32,
};

/** Only these names can be inherited by a body, so other schemas are spared ajv's slower own-property tests. */
const inherited = new RegExp(`"(${Object.getOwnPropertyNames(Object.prototype).join('|')})"`);

/** Compiles the JSON text of a schema, or throws the reason why not. */
export function compile(text: string, assertFormats: boolean, limitMs: number): Compiled | typeof TIMED_OUT {
  const { $schema = defaultDialect, ...written } = parse(text);
  const dialect = typeof $schema === 'string' && dialects.get($schema.replace(/^https?:\/\/|#$/g, ''));
  if (!dialect) throw new Error(`$schema ${JSON.stringify($schema)} is not supported. Use draft 2020-12 or draft-07`);
  const checker = (dialect.checker ??= createChecker(dialect));
  // Now, where no time limit can leave it half loaded.
  if (text.includes('"pattern')) loadRe2();

  return withinTime(limitMs, () => {
    const rules = normalize(written, dialect.Compiler === Ajv);
    if (checker.validateSchema(rules) !== true) {
      throw new Error(checker.errorsText(checker.errors?.slice(0, 1), { dataVar: 'schema' }));
    }
    const budget = new Budget();
    const patterns = new Patterns(budget);
    // An instance remembers all it compiles. With one each, schemas share no $id and are collected with their users.
    const ajv = new dialect.Compiler({
      ...settings,
      code: { regExp: patterns.engine, optimize: false },
      validateFormats: assertFormats,
      formats,
      ownProperties: inherited.test(text),
      ignoreKeywordsWithRef: dialect.Compiler === Ajv,
    });
    // Its constructor turns this on whatever it is given, and the bookkeeping grows with the square of a schema.
    ajv.opts.unevaluated &&= text.includes('"unevaluatedProperties":');
    adaptKeywords(ajv, budget);
    instrument(ajv, text, budget);
    const validate = ajv.compile(rules);
    for (const part of ajv.scope.get().validate as ValidateFunction[]) warmUp(part, budget);
    return { validate, budget, patterns };
  });
}

/** V8 compiles a function at its first call. That belongs to this time limit, and may overflow the stack. */
function warmUp(validate: ValidateFunction, budget: Budget): void {
  try {
    budget.left = 0;
    validate(null);
  } catch (error) {
    if (error !== EXHAUSTED) throw error;
  }
}

function createChecker({ Compiler }: Dialect): Ajv | Ajv2020 {
  const checker = new Compiler({ validateFormats: false });
  // Compiles the meta-schema now, where no time limit can leave it half done.
  void checker.validateSchema({});
  return checker;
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
