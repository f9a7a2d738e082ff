import { createRequire } from 'node:module';
import type { RE2JS } from 're2js';
import { messageOf } from '../../sdk/protocol/errors.js';
import { type Budget, EXHAUSTED } from './budget.js';
import { forRe2, parsePattern } from './pattern-syntax.js';

const require = createRequire(import.meta.url);

/** It is large, and few schemas have a pattern. */
export const loadRe2 = () => require('re2js') as typeof import('re2js');

/** For all the linear patterns of a schema. Matching costs up to this many steps for each character. */
const maxProgramSize = 10_000;
const STEPS_PER_INSTRUCTION = 4;

interface Pattern {
  test(text: string): boolean;
  /** ajv tells patterns apart by their strings. */
  toString(): string;
}

/** The patterns of one schema. RE2 matches those that it can in linear time, and JavaScript's engine the others. */
export class Patterns {
  /** Whether some pattern may take any time at all. */
  backtrack = false;
  readonly #patterns = new Map<string, Pattern>();
  readonly #compiled = new Map<RegExp, RE2JS>();
  #programSize = 0;

  constructor(private readonly budget: Budget) {}

  /** For ajv's `code.regExp`. */
  readonly engine = Object.assign((source: string) => this.#add(source), { code: 'boundedPatterns' });

  /** A match that was stopped halfway may have left its caches half written. */
  discardCaches(): void {
    this.#compiled.clear();
  }

  #add(source: string): Pattern {
    let pattern = this.#patterns.get(source);
    if (pattern !== undefined) return pattern;
    let expression;
    try {
      expression = parsePattern(source);
    } catch (error) {
      throw new Error(`the pattern ${JSON.stringify(source.slice(0, 100))} is not supported: ${messageOf(error)}`);
    }
    pattern = { test: this.#linear(expression) ?? this.#backtracking(expression), toString: () => source };
    this.#patterns.set(source, pattern);
    return pattern;
  }

  #linear(expression: RegExp): Pattern['test'] | undefined {
    if (expression.ignoreCase) return undefined;
    let size: number;
    try {
      size = this.#get(expression).programSize();
    } catch {
      // It has lookaround, a long repeat, or a Unicode property that RE2 does not know.
      return undefined;
    }
    if (this.#programSize + size > maxProgramSize) return void this.#compiled.delete(expression);
    this.#programSize += size;
    return (text) => {
      this.budget.spend((text.length + 1) * size * STEPS_PER_INSTRUCTION);
      return this.#get(expression).test(text);
    };
  }

  #backtracking(expression: RegExp): Pattern['test'] {
    this.backtrack = true;
    return (text) => {
      if (this.budget.left !== Infinity) throw EXHAUSTED;
      return expression.test(text);
    };
  }

  #get(expression: RegExp): RE2JS {
    const { RE2JS } = loadRe2();
    let compiled = this.#compiled.get(expression);
    if (!compiled)
      this.#compiled.set(expression, (compiled = RE2JS.compile(RE2JS.translateRegExp(forRe2(expression)))));
    return compiled;
  }
}
