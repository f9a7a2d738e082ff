import type { Ajv, CodeKeywordDefinition, KeywordCxt } from 'ajv';
import type { Ajv2020 } from 'ajv/dist/2020.js';

export type Compiler = Ajv | Ajv2020;

/** Each instance has its own copy of a definition. */
export function definitionOf(ajv: Compiler, keyword: string): CodeKeywordDefinition | undefined {
  return (ajv.getKeyword(keyword) || undefined) as CodeKeywordDefinition | undefined;
}

/** Runs `prologue` wherever one of these keywords is compiled, if the draft has it. */
export function before(ajv: Compiler, keywords: string[], prologue: (context: KeywordCxt) => unknown): void {
  for (const keyword of keywords) {
    const definition = definitionOf(ajv, keyword);
    if (!definition) continue;
    const { code } = definition;
    definition.code = (context, ruleType) => {
      prologue(context);
      code(context, ruleType);
    };
  }
}
