import type { Batch } from '../../../sdk/protocol/batch.js';
import type { Keep, Member, RoomInfo } from '../../../sdk/protocol/rooms.js';
import { Slices } from '../../base/slices.js';
import type { Committer } from '../../store/committer.js';
import { keyAfterAll, scanAll, Unreadable } from '../../store/journal.js';
import { placeIn, type RowPlace, rowRange } from '../../store/room-keys.js';
import type { DamagedRows } from '../persistence/damage.js';
import { decodeRecord, isInLog, namespaceKey, numberIn, type RoomRecord } from './record.js';
import type { Room } from './room.js';
import type { Rooms } from './rooms.js';
import { batchesIn, between, ROW_MESSAGES, sizeOf } from './rows.js';

export interface LogQuery {
  room: string;
  /** The page follows the message that is `back` before this position. Default: the head. */
  from?: string;
  back?: number;
  limit: number;
}

/** A stretch of a log. It may have fewer messages than were asked for, and some may have been cleared. */
export interface LogPage {
  /** The position that it follows. With `gap` that is a later one than was asked for. */
  start: string;
  gap: boolean;
  /** Nothing before it is kept. A gap does not say that, since it may be a damaged row. */
  isFirst: boolean;
  batches: Uint8Array[];
  /** Where the next page follows, and the end of the log. */
  end: string;
  head: string;
}

export interface RoomsQuery {
  search?: string;
  limit: number;
}

interface Deps {
  readonly committer: Committer;
  readonly damaged: DamagedRows;
  readonly rooms: Rooms;
}

interface Row extends RowPlace {
  /** None if it is damaged or missing. */
  batches: Batch[] | undefined;
}

/** Reads logs from the store. What a room no longer keeps is left out, whether or not it has been deleted yet. */
export class RoomReader {
  constructor(readonly deps: Deps) {}

  read(namespace: string, query: LogQuery): Promise<LogPage> {
    return this.deps.rooms.use(namespace, query.room, (room) => this.#read(room, query));
  }

  members(namespace: string, name: string): Member[] {
    return [...(this.deps.rooms.find(namespace, name)?.audience.members.values() ?? [])];
  }

  /** The first by name, and how many there are. It reads the record of every room of the namespace. */
  async list(namespace: string, { search = '', limit }: RoomsQuery): Promise<{ rooms: RoomInfo[]; total: number }> {
    const { committer, damaged, rooms } = this.deps;
    const [prefix, text, slices] = [namespaceKey(namespace), search.toLowerCase(), new Slices()];
    const inUse = new Map([...rooms.loaded].map((room) => [room.key, room]));
    let [found, total] = [[] as RoomInfo[], 0];
    const add = (record: RoomRecord | undefined, members = 0) => {
      if (record?.namespace !== namespace || !record.name.toLowerCase().includes(text)) return;
      if (members === 0 && record.head.number === record.trimmed.number) return;
      total++;
      if (found.push(infoOf(record, rooms.keepOf(record), members)) > 2 * limit) found = firstRooms(found, limit);
    };
    await slices.each(inUse.values(), ({ record, audience }) => add(record, audience.members.size));
    for await (const rows of scanAll(committer.journal, 'rooms', prefix, keyAfterAll(prefix)))
      await slices.each(
        rows,
        ({ key, value }) => inUse.has(key) || add(damaged.parse('rooms', key, value, decodeRecord)),
      );
    return { rooms: firstRooms(found, limit), total };
  }

  async #read(room: Room, { from, back = 0, limit }: LogQuery): Promise<LogPage> {
    const { rooms } = this.deps;
    // As it is now, since commits and trimming go on during the read.
    const record = { ...room.record };
    const { head, trimmed } = record;
    const keep = rooms.keepOf(record);
    const isKnown = from === undefined || isInLog(record, from, rooms.store);
    const asked = isKnown ? Math.max(0, (from === undefined ? head.number : numberIn(from)) - back) : -1;
    // Nothing is before a position of another log.
    const oldest = !isKnown && back > 0 ? head.number : Math.max(trimmed.number, head.number - keep.messages);
    let start = Math.max(asked, oldest);
    let end = start;
    let isFirst = start === oldest;
    const batches: Batch[] = [];
    while (end === start && end < head.number) {
      for (const row of await this.#rowsAfter(room, record, end, limit)) {
        if (end === start + limit) break;
        const expired = lastExpiredIn(row, record, keep);
        // A gap comes only at the start of a page.
        if (expired > end && end > start) break;
        if (row.batches !== undefined && expired > Math.max(end, row.after)) isFirst = true;
        if (expired > end) start = end = Math.min(expired, head.number);
        const last = Math.min(row.end.number, start + limit, head.number);
        batches.push(...(row.batches ?? []).flatMap((batch) => between(batch, end, last)));
        end = last;
      }
    }
    return {
      start: rooms.positionAt(record, start),
      gap: start > asked,
      isFirst,
      batches: batches.map(({ span }) => span.toBytes()),
      end: rooms.positionAt(record, end),
      head: rooms.positionAt(record, head.number),
    };
  }

  /** The rows from the one with the message behind `after`. There is always one, if only to stand for missing ones. */
  async #rowsAfter(room: Room, { log, head }: RoomRecord, after: number, limit: number): Promise<Row[]> {
    const { damaged } = this.deps;
    const range = rowRange(log, after + 1, after + limit + ROW_MESSAGES);
    const scanned = await damaged.scan('bodies', { ...range, limit }, batchesIn);
    const rows = scanned
      .map(({ key, record }): Row => ({ ...placeIn(key), batches: record }))
      .filter((row) => row.after < head.number);
    if ((rows[0]?.after ?? Infinity) > after && room.record.trimmed.number <= after)
      damaged.report('bodies', range.from, new Unreadable('is missing'));
    return rows.length > 0 ? rows : [{ after, end: { number: after + limit, bytes: 0 }, at: 0, batches: undefined }];
  }
}

/** The number up to which nothing can be had, going by this row. */
function lastExpiredIn({ after, end, at, batches }: Row, { head }: RoomRecord, keep: Keep): number {
  if (batches === undefined || at + keep.ms <= Date.now()) return end.number;
  let bytes = head.bytes - end.bytes;
  for (const batch of batches.toReversed()) {
    for (let number = batch.last; number > batch.heading.after; number--) {
      bytes += sizeOf(batch.publications[number - batch.heading.after - 1]!);
      if (bytes > keep.bytes && number < head.number) return number;
    }
  }
  return after;
}

function infoOf({ name, head, trimmed, newestAt }: RoomRecord, keep: Keep, members: number): RoomInfo {
  const [messages, bytes] = [Math.min(head.number - trimmed.number, keep.messages), head.bytes - trimmed.bytes];
  return { room: name, members, messages, bytes, publishedAt: newestAt || undefined, keep };
}

export function firstRooms(rooms: RoomInfo[], limit: number): RoomInfo[] {
  return rooms.sort((a, b) => (a.room < b.room ? -1 : 1)).slice(0, limit);
}
