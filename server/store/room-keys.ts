// The keys in `bodies` of the rows of a room's log. A key says all that trimming and a backup's check need.
import { keyAfterAll, sortable } from './journal.js';

/** A place in a room's log: how many messages and bytes it has had up to there. */
export interface Mark {
  number: number;
  bytes: number;
}

/** Of the keys of all rooms' rows. */
export const ROWS_PREFIX = 'room ';

export interface RowPlace {
  /** The number that its first message follows. */
  after: number;
  end: Mark;
  /** When it was written, in milliseconds since 1970. */
  at: number;
}

const prefixOf = (log: string) => `${ROWS_PREFIX}${log} `;

/** The keys of the rows that end with a number from `from` on and before `to`. */
export function rowRange(log: string, from = 0, to?: number): { from: string; to: string } {
  const prefix = prefixOf(log);
  return { from: prefix + sortable(from), to: to === undefined ? keyAfterAll(prefix) : prefix + sortable(to) };
}

export function rowKey(log: string, { after, end, at }: RowPlace): string {
  return `${prefixOf(log)}${sortable(end.number)} ${end.number - after} ${end.bytes} ${at}`;
}

export function placeIn(key: string): RowPlace {
  const [, , last, count, bytes, at] = key.split(' ');
  const number = parseInt(last!, 36);
  return { after: number - Number(count), end: { number, bytes: Number(bytes) }, at: Number(at) };
}
