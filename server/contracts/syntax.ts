// Pieces of TypeScript. Users' text enters only as a quoted literal, inside a comment, or stripped to letters.
import { printable } from '../base/printable.js';

export interface Type {
  text: string;
  /** The operator at its top, which may need parentheses. */
  operator?: '|' | '&';
}

export const UNKNOWN: Type = { text: 'unknown' };
export const NEVER: Type = { text: 'never' };

/** JSON is a type too: that of exactly this value. */
export const literal = (value: unknown): Type => ({ text: printable(JSON.stringify(value)) });

export const operand = ({ text, operator }: Type): string => (operator ? `(${text})` : text);

export const union = (types: Type[]): Type => join(types, '|', NEVER, UNKNOWN);
export const intersection = (types: Type[]): Type => join(types, '&', UNKNOWN, NEVER);

function join(types: Type[], operator: '|' | '&', neutral: Type, absorbing: Type): Type {
  if (types.includes(absorbing)) return absorbing;
  const parts = [...new Map(types.filter((type) => type !== neutral).map((type) => [type.text, type])).values()];
  if (parts.length < 2) return parts[0] ?? neutral;
  const texts = parts.map((part) => (part.operator === operator ? part.text : operand(part)));
  return { text: texts.join(` ${operator} `), operator };
}

export function member(key: string, type: Type, { optional = false, comment = '' } = {}): string {
  return `${comment}${/^[A-Za-z_$][\w$]*$/.test(key) ? key : literal(key).text}${optional ? '?' : ''}: ${type.text};`;
}

/** A member for every key that fits `pattern`, in which `*` stands for any text. */
export function patternMember(pattern: string, type: Type): string {
  if (!pattern.includes('*')) return member(pattern, type);
  const parts = pattern.split(/\*+/).map((part) => literal(part).text.slice(1, -1).replace(/[`$]/g, '\\$&'));
  return `[name: \`${parts.join('${string}')}\`]: ${type.text};`;
}

export function block(members: string[]): Type {
  return { text: `{\n${members.join('\n').replace(/^/gm, '  ')}\n}` };
}

/** Ends with a line break, unless it is empty. An `@` is escaped, or the compiler would obey `@ts-expect-error`. */
export function commentOf(description: string, tags: string[] = []): string {
  const safe = description
    .trim()
    .replaceAll('*/', '*\\/')
    .replace(/(?<!\w)@/g, '\\@');
  const lines = [...(safe === '' ? [] : safe.split(/\r\n?|\n/).map(printable)), ...tags];
  if (lines.length < 2) return lines.map((line) => `/** ${line} */\n`).join('');
  return `/**\n${lines.map((line) => ` * ${line}`.trimEnd()).join('\n')}\n */\n`;
}

export function identifierOf(...names: string[]): string {
  const words = names.flatMap((name) => name.slice(0, 40).match(/[A-Za-z0-9]+/g) ?? []);
  return words
    .map((word) => word[0]!.toUpperCase() + word.slice(1))
    .join('')
    .replace(/^\d/, '_$&');
}
