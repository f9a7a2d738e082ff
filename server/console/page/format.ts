import type { Profile, ServiceName } from '../../../sdk/index.js';

const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });
const EXCERPT_CHARACTERS = 160;
const UNITS = [
  ['d', 86_400_000],
  ['h', 3_600_000],
  ['min', 60_000],
  ['s', 1000],
  ['ms', 1],
  ['µs', 0.001],
] as const;

export const count = (value: number): string => whole.format(value);
export const compact = (value: number): string => short.format(value);
export const clock = (at: number): string => new Date(at).toLocaleTimeString('en-GB');
/** Swedes write dates as ISO 8601 does. */
export const day = (at: number): string => new Date(at).toLocaleDateString('sv');
export const counted = (value: number, noun: string): string => `${count(value)} ${noun}${value === 1 ? '' : 's'}`;
export const nameOf = ({ name, id }: ServiceName): string => name ?? id;

export function duration(ms: number | undefined): string {
  if (ms === undefined) return '–';
  const [unit, size] = UNITS.find(([, size]) => ms >= size) ?? ['ms', Infinity];
  return `${Number((ms / size).toPrecision(ms / size < 100 ? 2 : 3))} ${unit}`;
}

/** Never rounded, so it is in the largest unit that it is a whole number of. */
export function exactDuration(ms: number): string {
  const [unit, size] = UNITS.find(([, size]) => ms % size === 0) ?? ['ms', 1];
  return `${count(ms / size)} ${unit}`;
}

export function bytes(size: number): string {
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), 3);
  return `${Number((size / 1024 ** power).toFixed(1))} ${['B', 'KiB', 'MiB', 'GiB'][power]}`;
}

/** The room that a message goes to, if it is a publication. */
export const roomOf = (to: Profile): string | undefined => (typeof to === 'string' ? undefined : to.room);

export function addressee(to: Profile): string {
  if (typeof to === 'string') return to;
  if (to.room !== undefined) return `room ${to.room}`;
  return Object.keys(to).join() === 'name' ? to.name! : JSON.stringify(to);
}

/** Bytes are written in hex, and no more than `maxBytes` of each array. */
export function json(value: unknown, maxBytes: number, indent = 2): string {
  const hex = (bytes: Uint8Array) =>
    Array.from(bytes.subarray(0, maxBytes), (byte) => byte.toString(16).padStart(2, '0')).join('');
  const shown = (_: string, one: unknown) =>
    one instanceof Uint8Array ? `(${counted(one.length, 'byte')}) ${hex(one)}` : one;
  return JSON.stringify(value, shown, indent) ?? '';
}

/** The start of a value, on one line. */
export function excerpt(value: unknown): string {
  const text = json(value, EXCERPT_CHARACTERS, 0);
  return text.length > EXCERPT_CHARACTERS ? `${text.slice(0, EXCERPT_CHARACTERS)}…` : text;
}

/** Refuses an integer that would be rounded, as the server does in JSON that it is sent. */
export function parseJson(text: string, what: string): unknown {
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch (error) {
    throw new Error(`${what} is not JSON: ${(error as Error).message}`, { cause: error });
  }
  const numbers = text
    .replace(/\\./g, '')
    .replace(/"[^"]*"/g, '')
    .match(/\d[\d.eE+-]*/g);
  const inexact = numbers?.find((number) => /^\d+(\.0+)?$/.test(number) && !Number.isSafeInteger(Number(number)));
  if (inexact === undefined) return value;
  throw new Error(`${what} has the number ${inexact}, which is too large to stay exact. Send it as a string.`);
}
