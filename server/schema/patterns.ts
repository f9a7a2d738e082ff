import { createRequire } from 'node:module';
import type { RE2JS } from 're2js';
import { messageOf } from '../../sdk/protocol/errors.js';
import type { Budget } from './budget.js';

const require = createRequire(import.meta.url);

/** It is large, and few schemas have a pattern. */
export const loadRe2 = () => require('re2js') as typeof import('re2js');

/** For all the patterns of a schema. Matching costs up to this many steps for each character. */
const maxProgramSize = 10_000;
const STEPS_PER_INSTRUCTION = 4;

/** What `\s` and `\S` mean in JavaScript, as ranges. RE2's own are ASCII. */
const spaces = String.raw`\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff`;
const others = String.raw`\x00-\x08\x0e-\x1f!-\x9f\xa1-\u167f\u1681-\u1fff\u200b-\u2027\u202a-\u202e\u2030-\u205e\u2060-\u2fff\u3001-\ufefe\uff00-\u{10ffff}`;
const ranges: Record<string, string> = { '\\s': spaces, '\\S': others };

/** RE2 knows only the short names. */
const categories = new Map(
  Object.entries({ Letter: 'L', LaneCheckpoint: 'M', Number: 'N', Punctuation: 'P', Symbol: 'S', Separator: 'Z' }),
);

interface Pattern {
  test(text: string): boolean;
  /** ajv tells patterns apart by their strings. */
  toString(): string;
}

/** The patterns of one schema: JavaScript's syntax, matched in linear time. */
export class Patterns {
  readonly #compiled = new Map<string, RE2JS>();
  #programSize = 0;

  constructor(private readonly budget: Budget) {}

  /** For ajv's `code.regExp`. */
  readonly engine = Object.assign((source: string) => this.#add(source), { code: 'linearPatterns' });

  /** A match that was stopped halfway may have left its caches half written. */
  discardCaches(): void {
    this.#compiled.clear();
  }

  #add(source: string): Pattern {
    const isNew = !this.#compiled.has(source);
    const size = this.#get(source).programSize();
    if (isNew && (this.#programSize += size) > maxProgramSize)
      throw unsupported(source, "this schema's patterns are too large; limit lengths with maxLength");
    const test = (text: string) => {
      this.budget.spend((text.length + 1) * size * STEPS_PER_INSTRUCTION);
      return this.#get(source).test(text);
    };
    return { test, toString: () => source };
  }

  #get(source: string): RE2JS {
    let compiled = this.#compiled.get(source);
    if (!compiled) this.#compiled.set(source, (compiled = compile(source)));
    return compiled;
  }
}

function compile(source: string): RE2JS {
  const { RE2JS } = loadRe2();
  try {
    // Never run. It refuses syntax that only RE2 knows, which would mean something else to other validators.
    new RegExp(source, 'u');
    return RE2JS.compile(RE2JS.translateRegExp(spellOutClasses(shortenCategories(source))));
  } catch (error) {
    throw unsupported(source, `${messageOf(error)}. Patterns run in linear time, with no lookaround or backreferences`);
  }
}

function unsupported(source: string, reason: string): Error {
  return new Error(`the pattern ${JSON.stringify(source.slice(0, 100))} is not supported: ${reason}`);
}

function shortenCategories(pattern: string): string {
  return pattern.replace(/(\\[pP])\{(\w+)\}|\\./gs, (token, escape: string, name: string) =>
    categories.has(name) ? `${escape}{${categories.get(name)}}` : token,
  );
}

/** Rewrites the classes that RE2 reads differently, and refuses what it would take for plain text. */
function spellOutClasses(pattern: string): string {
  return pattern.replace(/\\.|\[(?:\\.|[^\\\]])*\]|\./gs, (token) => {
    if (/^\\[1-9k]/.test(token)) throw new Error(`${token} is a backreference`);
    if (token === '.') return String.raw`[^\n\r\u2028\u2029]`;
    if (token === '[^]') return `[${spaces}${others}]`;
    if (token === '[]') return `[^${spaces}${others}]`;
    if (token.startsWith('[')) return token.replace(/\\./gs, (escape) => ranges[escape] ?? escape);
    return token in ranges ? `[${ranges[token]}]` : token;
  });
}
