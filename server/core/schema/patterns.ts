import { RE2JS } from 're2js';
import { messageOf } from '../../../sdk/protocol/errors.js';

/** For all the patterns of a schema. Matching costs up to this many steps for each character. */
const maxProgramSize = 10_000;

/** What `\s` and `\S` mean in JavaScript, as ranges. RE2's own are ASCII. */
const spaces = String.raw`\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff`;
const others = String.raw`\x00-\x08\x0e-\x1f!-\x9f\xa1-\u167f\u1681-\u1fff\u200b-\u2027\u202a-\u202e\u2030-\u205e\u2060-\u2fff\u3001-\ufefe\uff00-\u{10ffff}`;
const ranges: Record<string, string> = { '\\s': spaces, '\\S': others };

interface Pattern {
  test(text: string): boolean;
  /** ajv tells patterns apart by their strings. */
  toString(): string;
}

/** ajv's regular expression engine for one schema: JavaScript's syntax, matched in linear time. */
export function linearPatterns(): ((source: string) => Pattern) & { code: string } {
  const patterns = new Map<string, Pattern>();
  let programSize = 0;

  function engine(source: string): Pattern {
    if (!patterns.has(source)) {
      const compiled = compile(source);
      programSize += compiled.programSize();
      if (programSize > maxProgramSize)
        throw unsupported(source, "this schema's patterns are too large; limit lengths with maxLength");
      patterns.set(source, { test: (text) => compiled.test(text), toString: () => source });
    }
    return patterns.get(source)!;
  }
  return Object.assign(engine, { code: 'linearPatterns' });
}

function compile(source: string): RE2JS {
  try {
    // Never run. It refuses syntax that only RE2 knows, which would mean something else to other validators.
    new RegExp(source, 'u');
    return RE2JS.compile(RE2JS.translateRegExp(spellOutClasses(source)));
  } catch (error) {
    throw unsupported(source, `${messageOf(error)}. Patterns run in linear time, with no lookaround or backreferences`);
  }
}

function unsupported(source: string, reason: string): Error {
  return new Error(`the pattern ${JSON.stringify(source.slice(0, 100))} is not supported: ${reason}`);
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
