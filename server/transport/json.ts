import { isAscii } from 'node:buffer';
import { asBuffer } from '../../sdk/platform/node-bytes.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import { MAX_WRAPPED_DEPTH } from '../../sdk/protocol/tags.js';

/** Bytes travel as `{ "$bytes": "base64" }`. A user's object of that very form gets one more `$` on the wire. */
const RESERVED_KEY = /^\$+bytes$/;
/** V8 knows without looking that a string of one byte a character has none. */
const WIDE = /[\u0100-\uffff]/;
const [QUOTE, BACKSLASH] = Buffer.from('"\\');
/** By byte. Any other byte is part of a number, `true`, `false` or `null`. */
const PUNCTUATION = new Uint8Array(256);
const [OPENS, SEPARATES] = [1, 2];
for (const byte of Buffer.from('"[{')) PUNCTUATION[byte] = OPENS;
for (const byte of Buffer.from(']},: \t\r\n')) PUNCTUATION[byte] = SEPARATES;

/** As many digits as `Number.MAX_SAFE_INTEGER` has, and no fraction. */
const LONG_INTEGER = /(?<![.\d])\d{16}/;
const utf8 = new TextDecoder('utf-8', { fatal: true });

/** Drops a byte order mark, and throws for what is not UTF-8. */
export function fromUtf8(bytes: Uint8Array): string {
  return isAscii(bytes) ? asBuffer(bytes).toString('latin1') : utf8.decode(bytes);
}

export function toJson(value: unknown): string {
  return isPlain(value) ? JSON.stringify(value) : spell(value)!;
}

/** Not a replacer, after which `JSON.stringify` would search all the base64 for something to escape. */
function spell(value: unknown): string | undefined {
  if (value instanceof Uint8Array) return `{"$bytes":"${asBuffer(value).toString('base64')}"}`;
  if (typeof value !== 'object' || value === null) return JSON.stringify(value);
  const parts = value as Record<string, unknown>;
  if (typeof parts.toJSON === 'function') return spell(parts.toJSON());
  let text = '';
  if (Array.isArray(value)) {
    for (const part of value) text += `${text && ','}${spell(part) ?? 'null'}`;
    return `[${text}]`;
  }
  const keys = Object.keys(value);
  const escape = areReserved(keys) ? '$' : '';
  for (const key of keys) {
    const part = spell(parts[key]);
    if (part !== undefined) text += `${text && ','}${JSON.stringify(escape + key)}:${part}`;
  }
  return `{${text}}`;
}

function isPlain(value: unknown): boolean {
  if (typeof value !== 'object' || value === null) return true;
  if (Array.isArray(value)) return value.every(isPlain);
  if (Object.getPrototypeOf(value) !== Object.prototype) return false;
  for (const key in value) if (key[0] === '$' || !isPlain((value as Record<string, unknown>)[key])) return false;
  return true;
}

/** Whether JSON holds more than `max` values and keys. Looks only into a large text, and builds nothing. */
export function hasMoreJsonValues(json: Uint8Array, max: number): boolean {
  if (json.length <= max) return false;
  let count = 0;
  let inWord = false;
  for (let at = 0; at < json.length && count <= max; at++) {
    const byte = json[at]!;
    if (byte === QUOTE) for (at++; at < json.length && json[at] !== QUOTE;) at += json[at] === BACKSLASH ? 2 : 1;
    const word = PUNCTUATION[byte] === 0;
    if (PUNCTUATION[byte] === OPENS || (word && !inWord)) count++;
    inWord = word;
  }
  return count > max;
}

/** Parses what `toJson` writes. Throws for an integer that parsing would silently round. */
export function fromJson(text: string): unknown {
  const value: unknown = JSON.parse(text);
  if (LONG_INTEGER.test(text)) for (const [token] of inexactIntegersIn(text)) throw inexact(token.slice(0, 40));
  return text.includes('$') || text.includes('\\u0024') ? withBytes(value) : value;
}

/** Parses several calls at once. An integer that would be rounded becomes Infinity, so that only its call is refused. */
export function parseCalls(text: string): unknown {
  if (!LONG_INTEGER.test(text)) return JSON.parse(text);
  let marked = '';
  let at = 0;
  for (const { 0: token, index } of inexactIntegersIn(text)) {
    marked += `${text.slice(at, index)}1e999`;
    at = index + token.length;
  }
  return JSON.parse(marked + text.slice(at));
}

function inexact(number: string): ReflexError {
  return new ReflexError('INVALID_BODY', `${number} is too large to stay exact. Send it as a string.`);
}

function* inexactIntegersIn(json: string): Generator<RegExpExecArray> {
  let inString = false;
  for (const match of json.matchAll(/\\.|"|\d[\d.eE+-]{15}[\d.eE+-]*/g)) {
    const [token] = match;
    if (token === '"') inString = !inString;
    else if (!inString && /^[1-9]\d*(\.0+)?$/.test(token) && !Number.isSafeInteger(Number(token))) yield match;
  }
}

/** Undoes `toJson` on a parsed value, in place. What lies deeper than `depth` is left for `encode` to refuse. */
export function withBytes(value: unknown, depth = MAX_WRAPPED_DEPTH): unknown {
  if (value === Infinity || value === -Infinity) throw inexact('a number');
  if (typeof value !== 'object' || value === null || depth === 0) return value;
  if (Array.isArray(value)) {
    for (let index = 0; index < value.length; index++) value[index] = withBytes(value[index], depth - 1);
    return value;
  }
  const parts = value as Record<string, unknown>;
  let first = true;
  for (const key in parts) {
    const part = parts[key];
    if (first && key[0] === '$' && areReserved(Object.keys(parts)))
      return key === '$bytes' ? bytesOf(part) : { [key.slice(1)]: withBytes(part, depth - 1) };
    first = false;
    const restored = withBytes(part, depth - 1);
    if (restored !== part) parts[key] = restored;
  }
  return value;
}

function bytesOf(base64: unknown): Uint8Array {
  // A pattern would take longer than the decoding. Node takes "-" and "_" too, and of a wide character its low byte.
  if (typeof base64 === 'string' && !base64.includes('-') && !base64.includes('_') && !WIDE.test(base64)) {
    const bytes = Buffer.from(base64, 'base64');
    const padding = base64.endsWith('==') ? 2 : base64.endsWith('=') ? 1 : 0;
    // It skips whatever else is not base64, which leaves too few bytes.
    if (bytes.length === (base64.length / 4) * 3 - padding)
      return new Uint8Array(bytes.buffer, bytes.byteOffset, bytes.length);
  }
  throw new ReflexError('INVALID_ARGUMENT', '"$bytes" must hold base64. For a key of that name, write "$$bytes".');
}

function areReserved(keys: string[]): boolean {
  return keys.length === 1 && RESERVED_KEY.test(keys[0]!);
}
