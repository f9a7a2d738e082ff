import { _, type KeywordCxt } from 'ajv';
import type { Budget } from './budget.js';
import { before, type Compiler } from './hooks.js';
import { overKeys } from './keywords.js';

const overItems = ['items', 'additionalItems', 'contains'];

/**
 * Makes each keyword that loops or recurses pay first. Code without either runs once, in a time that the size of the
 * schema bounds, so that size is the price of an iteration. Patterns and comparisons pay for themselves.
 */
export function instrument(ajv: Compiler, text: string, budget: Budget): void {
  const stepsEach = 20 + Math.ceil(text.length / 8);
  const account = ({ gen }: KeywordCxt) => gen.scopeValue('obj', { ref: budget });
  const charge = (keywords: string[], call: (context: KeywordCxt) => ReturnType<typeof _>) =>
    before(ajv, keywords, (context) => context.gen.code(_`${account(context)}.${call(context)}`));

  charge(['$ref'], () => _`spend(${stepsEach})`);
  charge(overItems, ({ data }) => _`spend(${data}.length * ${stepsEach})`);
  charge(overKeys, ({ data }) => _`spendOnKeys(${data}, ${stepsEach})`);
  charge(['minLength', 'maxLength'], ({ data }) => _`spend(${data}.length)`);
  // The expressions of some formats backtrack.
  charge(['format'], ({ data }) => _`spend(typeof ${data} == "string" ? ${data}.length ** 2 : 1)`);

  // ajv keeps the errors of every failed branch and item, and copies them all at each $ref. Only the last is shown.
  before(ajv, ['anyOf', 'oneOf', 'contains'], (context) => {
    const subschema = context.subschema.bind(context);
    context.subschema = (...parts) => {
      context.reset();
      return subschema(...parts);
    };
  });
}
