// A room's row in the table `rooms`, and the positions that follow from it.
import { Span } from '../../../sdk/protocol/bytes.js';
import { pack, unpack } from '../../../sdk/protocol/frames.js';
import { formatPosition, type Keep } from '../../../sdk/protocol/rooms.js';
import { digest } from '../../base/digest.js';
import type { Mark } from '../../store/room-keys.js';

const DAY_MS = 24 * 3_600_000;

export const DEFAULT_KEEP: Keep = { messages: 1000, bytes: 32 * 1024 * 1024, ms: DAY_MS };

/** How long a record outlives its messages, so that a member who has had them all is not told of a gap. */
const REMEMBER_MS = 7 * DAY_MS;

/** What a record counts for against `limits.roomBytes`. */
const RECORD_BYTES = 512;

/** The key in `totals` of the bytes of all rooms. */
export const TOTAL_KEY = 'rooms';

export interface RoomRecord {
  namespace: string;
  name: string;
  keep: Keep;
  /** Names its rows. It is new when a room that was forgotten begins again. */
  log: string;
  /** A term names the messages that one owner of the partition has written. `after` is the number before its first. */
  terms: [term: string, after: number][];
  /** The end of the log, and the end of what has been deleted from its start. */
  head: Mark;
  trimmed: Mark;
  /** The times of its first message ever, of its oldest row and of its newest, in milliseconds since 1970. */
  createdAt: number;
  oldestAt: number;
  newestAt: number;
}

export function emptyRecord(namespace: string, name: string): RoomRecord {
  const start = { number: 0, bytes: 0 };
  const times = { createdAt: 0, oldestAt: 0, newestAt: 0 };
  return { namespace, name, keep: DEFAULT_KEEP, log: '', terms: [], head: start, trimmed: start, ...times };
}

export const namespaceKey = (namespace: string): string => digest(namespace).slice(0, 10);
export const recordKey = (namespace: string, name: string): string => namespaceKey(namespace) + digest(namespace, name);

export const encodeRecord = (record: RoomRecord): Uint8Array => pack(record).toBytes();
export const decodeRecord = (value: Uint8Array): RoomRecord => unpack(Span.of(value)) as RoomRecord;

export function bytesOf({ head, trimmed }: RoomRecord): number {
  return head.number === 0 ? 0 : head.bytes - trimmed.bytes + RECORD_BYTES;
}

/** When its oldest row is to be deleted, or with no rows left the record itself. */
export function dueAt({ head, trimmed, oldestAt, newestAt }: RoomRecord, keep: Keep): number {
  if (head.number === 0) return Infinity;
  return head.number === trimmed.number ? newestAt + keep.ms + REMEMBER_MS : oldestAt + keep.ms;
}

export const termIn = (position: string): string => position.slice(0, position.lastIndexOf('.'));
export const numberIn = (position: string): number => Number(position.slice(position.lastIndexOf('.') + 1));

const termOf = ({ terms }: RoomRecord, number: number) => terms.findLast(([, after]) => after < number)?.[0];
const beganAt = ({ head, createdAt }: RoomRecord) => (head.number === 0 ? Date.now() : createdAt);

/** Before a room's first message there is no term, so that position says in which store and when it was taken. */
export function positionAt(record: RoomRecord, number: number, store: string): string {
  return formatPosition(termOf(record, number) ?? `${store}-${beganAt(record).toString(36)}`, number);
}

/** Whether the position is one of this log, so that all that has followed it has a higher number here. */
export function isInLog(record: RoomRecord, position: string, store: string): boolean {
  const number = numberIn(position);
  const term = termIn(position);
  if (number > 0) return number <= record.head.number && termOf(record, number) === term;
  // It was taken in an empty room. Within `REMEMBER_MS`, no earlier log can have come and been forgotten since.
  return term.startsWith(`${store}-`) && beganAt(record) - parseInt(term.slice(store.length + 1), 36) < REMEMBER_MS;
}
