import { setImmediate } from 'node:timers/promises';
import { messageOf } from '../../../sdk/protocol/errors.js';
import type { Keep } from '../../../sdk/protocol/rooms.js';
import type { Committer } from '../../store/committer.js';
import { keyAfter, keyAfterAll } from '../../store/journal.js';
import { placeIn, type RowPlace, rowRange } from '../../store/room-keys.js';
import type { Runtime } from '../model/runtime.js';
import type { DamagedRows } from '../persistence/damage.js';
import { decodeRecord, dueAt, emptyRecord, isInLog, numberIn, type RoomRecord } from './record.js';
import type { Room } from './room.js';
import type { Rooms } from './rooms.js';
import { batchesIn, between, ROW_BYTES, ROW_MESSAGES, rowOf } from './rows.js';

/** How many records one sweep reads, and how many rows one commit deletes. */
const STEP = 1000;
/** A log may grow this far past its `keep` before rows are deleted, so that each read of them finds several. */
const SLACK = 1 / 8;

interface Deps extends Runtime {
  readonly committer: Committer;
  readonly damaged: DamagedRows;
  readonly rooms: Rooms;
}

/** Deletes what rooms no longer keep. Readers leave that out by themselves, so there is no hurry. */
export class Trimmer {
  /** When the first room has something to delete, as far as is known. */
  #dueAt = 0;
  /** The key from which a pass over all records goes on. */
  #passAt: string | undefined;
  #isSweeping = false;

  constructor(readonly deps: Deps) {}

  /** Any room may have another `keep` now. */
  reconsider(): void {
    this.#dueAt = 0;
  }

  /** A commit has added to its log. */
  grown(room: Room): void {
    const { head, trimmed, keep } = room.record;
    const messages = keep.messages + Math.min(keep.messages * SLACK, STEP) + ROW_MESSAGES;
    const isOver =
      head.number - trimmed.number > messages || head.bytes - trimmed.bytes > keep.bytes * (1 + SLACK) + ROW_BYTES;
    this.#dueAt = Math.min(this.#dueAt, dueAt(room.record, keep));
    if (isOver && room.upkeep === undefined) this.#inTurn(room, () => this.#trim(room)).catch(this.#logFailure);
  }

  /** Takes a step of the pass over all records, which begins when a room is due. */
  sweep(): void {
    if (this.#passAt === undefined && this.#dueAt <= Date.now()) [this.#passAt, this.#dueAt] = ['', Infinity];
    if (this.#passAt === undefined || this.#isSweeping) return;
    this.#isSweeping = true;
    void this.#sweep(this.#passAt)
      .catch(this.#logFailure)
      .finally(() => (this.#isSweeping = false));
  }

  /** Removes one message from its row. Resolves to whether it was there, once that is on disk. */
  clear(namespace: string, name: string, position: string): Promise<boolean> {
    const { committer, damaged, rooms } = this.deps;
    const number = numberIn(position);
    const clear = async ({ record }: Room) => {
      if (number <= record.trimmed.number || !isInLog(record, position, rooms.store)) return false;
      const [row] = await damaged.scan('bodies', { ...rowRange(record.log, number), limit: 1 }, batchesIn);
      if (!row?.record?.some(({ heading, last }) => heading.after < number && number <= last)) return false;
      const rest = row.record.flatMap((batch) => [
        ...between(batch, 0, number - 1),
        ...between(batch, number, Infinity),
      ]);
      const change = rowOf(row.key, rest);
      committer.putWhenRoom('bodies', row.key, { bytes: change.value!.length, rows: () => [change] });
      await committer.durable();
      return true;
    };
    return rooms.use(namespace, name, (room) => this.#inTurn(room, () => clear(room)));
  }

  async #sweep(from: string): Promise<void> {
    const { damaged, rooms } = this.deps;
    const rows = await damaged.scan('rooms', { from, to: keyAfterAll(''), limit: STEP }, decodeRecord);
    for (const { record } of rows) {
      if (record === undefined || this.deps.stopped) continue;
      const keep = rooms.keepOf(record);
      const due = dueAt(record, keep);
      const isChanged =
        keep.messages !== record.keep.messages || keep.bytes !== record.keep.bytes || keep.ms !== record.keep.ms;
      if (due > Date.now() && !isChanged) {
        this.#dueAt = Math.min(this.#dueAt, due);
        continue;
      }
      await rooms.use(record.namespace, record.name, (room) => this.#inTurn(room, () => this.#expire(room)));
      await setImmediate();
    }
    this.#passAt = rows.length === 0 ? undefined : keyAfter(rows.at(-1)!.key);
  }

  async #expire(room: Room): Promise<void> {
    const { rooms } = this.deps;
    await this.#trim(room);
    const { record } = room;
    const isDue = record.head.number === record.trimmed.number && dueAt(record, rooms.keepOf(record)) <= Date.now();
    if (isDue && room.audience.isEmpty && !room.isWriting) room.record = emptyRecord(record.namespace, record.name);
    // Its members' positions must stay good, so its time begins again.
    else if (isDue) record.newestAt = Date.now();
    rooms.touch(room);
  }

  async #trim(room: Room): Promise<void> {
    const { committer, rooms } = this.deps;
    const { record } = room;
    while (record.trimmed.number < record.head.number && !this.deps.stopped) {
      const keep = rooms.keepOf(record);
      const limit = Math.min(STEP, Math.max(ROW_MESSAGES, record.head.number - record.trimmed.number - keep.messages));
      const { head } = record;
      const rows = await committer.journal.scan('bodies', {
        ...rowRange(record.log, record.trimmed.number + 1, head.number + 1),
        limit,
      });
      const kept = rows.find(({ key }) => !hasExpired(placeIn(key), record, keep));
      const expired = kept === undefined ? rows : rows.slice(0, rows.indexOf(kept));
      for (const { key } of expired) committer.put('bodies', key, undefined);
      // With no row at all, the rest are missing.
      if (kept !== rows[0] || rows.length === 0)
        record.trimmed = rows.length === 0 ? head : placeIn(expired.at(-1)!.key).end;
      if (kept !== undefined) record.oldestAt = placeIn(kept.key).at;
      record.terms = record.terms.filter((_, at, terms) => (terms[at + 1]?.[1] ?? Infinity) >= record.trimmed.number);
      rooms.touch(room);
      if (kept !== undefined) return;
      await committer.durable();
    }
  }

  /** One at a time, since each reads rows and then changes them. */
  async #inTurn<T>(room: Room, work: () => Promise<T>): Promise<T> {
    const running = (room.upkeep = room.upkeep?.then(work, work) ?? work());
    room.users++;
    try {
      return await running;
    } finally {
      room.users--;
      if (room.upkeep === running) room.upkeep = undefined;
    }
  }

  readonly #logFailure = (error: unknown): void => {
    if (!this.deps.stopped) this.deps.log.error({ reason: messageOf(error) }, 'rooms cannot be trimmed');
  };
}

function hasExpired({ end, at }: RowPlace, { head }: RoomRecord, keep: Keep): boolean {
  const isPushedOut = head.number - end.number >= keep.messages || head.bytes - end.bytes >= keep.bytes;
  return isPushedOut || at + keep.ms <= Date.now();
}
