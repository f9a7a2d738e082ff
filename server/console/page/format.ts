import type { Profile, ServiceName } from '../../../sdk/index.js';

const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });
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

export function addressee(to: Profile): string {
  if (typeof to === 'string') return to;
  return Object.keys(to).join() === 'name' ? to.name! : JSON.stringify(to);
}

/** Bytes are written in hex, and no more than `maxBytes` of each array. */
export function json(value: unknown, maxBytes: number): string {
  const hex = (bytes: Uint8Array) =>
    Array.from(bytes.subarray(0, maxBytes), (byte) => byte.toString(16).padStart(2, '0')).join('');
  const shown = (_: string, one: unknown) =>
    one instanceof Uint8Array ? `(${counted(one.length, 'byte')}) ${hex(one)}` : one;
  return JSON.stringify(value, shown, 2) ?? '';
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
