import { Batch, type Publication } from '../../../sdk/protocol/batch.js';
import { formatPosition, type Keep } from '../../../sdk/protocol/rooms.js';
import type { Change } from '../../store/journal.js';
import { rowKey } from '../../store/room-keys.js';
import type { Route } from '../model/route.js';
import { Audience } from './audience.js';
import { bytesOf, encodeRecord, type RoomRecord } from './record.js';
import { ROW_BYTES, ROW_MESSAGES, rowOf, sizeOf } from './rows.js';

/** Publications that are to be one batch. */
interface Draft {
  route: Route;
  publications: Publication[];
  bytes: number;
}

/** Names the stretches of logs that one owner of a partition writes. */
export interface Terms {
  isOwn(term: string): boolean;
  next(): string;
}

/** One room while it is in use. Its messages leave for its followers in the order that they were accepted. */
export class Room {
  readonly audience = new Audience();
  /** How many calls are at work on it, and whether anything has used it since the last sweep. */
  users = 0;
  isRecent = true;
  /** The deleting or rewriting of rows that is under way. */
  upkeep: Promise<unknown> | undefined = undefined;
  /** What it counts for in the total that is on disk. */
  savedBytes: number;
  readonly #waiting: Draft[] = [];
  /** Stored messages that are accepted, and not yet on disk. */
  #unsaved = 0;
  #isWriting = false;

  constructor(
    readonly key: string,
    /** Its head is the last message on disk. */
    public record: RoomRecord,
  ) {
    this.savedBytes = bytesOf(record);
  }

  /** Whether a message would have to wait for a commit. */
  get isWriting(): boolean {
    return this.#isWriting || this.#unsaved > 0;
  }

  get isIdle(): boolean {
    return this.users === 0 && this.audience.isEmpty && !this.isWriting;
  }

  /** Takes a stored message, and gives the position that it will have if its commit succeeds. */
  append(route: Route, publication: Publication, terms: Terms): string {
    const { record } = this;
    const after = record.head.number + this.#unsaved++;
    if (record.terms.length === 0 || !terms.isOwn(record.terms.at(-1)![0])) record.terms.push([terms.next(), after]);
    const [term] = record.terms.at(-1)!;
    if (after === 0) Object.assign(record, { log: term, createdAt: Date.now() });
    this.#add(route, publication);
    return formatPosition(term, after + 1);
  }

  /** Takes a transient message. What one task publishes leaves together. */
  pass(route: Route, publication: Publication): void {
    if (this.#waiting.length === 0 && !this.isWriting) queueMicrotask(() => this.#deliverTransient());
    this.#add(route, publication);
  }

  /** Adds its record and what waits to a commit. Returns the record, and what to call once that has ended. */
  write(changes: Change[], keep: Keep): [RoomRecord, (isSaved: boolean) => void] {
    const { log, head: start, trimmed, oldestAt } = this.record;
    // Never back, so that what has expired is always the start of the log.
    const at = Math.max(Date.now(), this.record.newestAt);
    const batches: Batch[] = [];
    let [rowStart, head, row] = [start, start, [] as Batch[]];
    const endRow = () => {
      changes.push(rowOf(rowKey(log, { after: rowStart.number, end: head, at }), row));
      [rowStart, row] = [head, []];
    };
    for (const draft of this.#waiting.splice(0)) {
      const batch = this.#batchOf(draft, head.number, at);
      batches.push(batch);
      if (!draft.route.stored) continue;
      const isFull = batch.last - rowStart.number > ROW_MESSAGES || head.bytes - rowStart.bytes >= ROW_BYTES;
      if (isFull) endRow();
      row.push(batch);
      head = { number: batch.last, bytes: head.bytes + draft.bytes };
    }
    if (row.length > 0) endRow();

    const written = { ...this.record, keep };
    if (head !== start) Object.assign(written, { head, newestAt: at });
    written.oldestAt = start.number === trimmed.number ? at : oldestAt;
    changes.push({ table: 'rooms', key: this.key, value: head.number === 0 ? undefined : encodeRecord(written) });
    this.#isWriting = true;
    return [written, (isSaved) => this.#written(isSaved ? written : undefined, head.number - start.number, batches)];
  }

  /** Drops the stored messages that wait, since their senders are refused. */
  withdraw(): void {
    this.#waiting.push(...this.#waiting.splice(0).filter(({ route }) => !route.stored));
    this.#unsaved = 0;
    this.#deliverTransient();
  }

  #written(written: RoomRecord | undefined, count: number, batches: Batch[]): void {
    const { record } = this;
    this.#isWriting = false;
    this.#unsaved -= count;
    if (written !== undefined) {
      // Only these, since trimming may have changed the rest meanwhile.
      if (count > 0 && record.head.number === record.trimmed.number) record.oldestAt = written.newestAt;
      if (count > 0) Object.assign(record, { head: written.head, newestAt: written.newestAt });
      record.keep = written.keep;
      this.savedBytes = bytesOf(written);
      for (const batch of batches) this.audience.deliver(batch);
    }
    this.#deliverTransient();
  }

  #add(route: Route, publication: Publication): void {
    const last = this.#waiting.at(-1);
    const bytes = sizeOf(publication);
    if (last?.route !== route || last.publications.length === ROW_MESSAGES || last.bytes >= ROW_BYTES)
      return void this.#waiting.push({ route, publications: [publication], bytes });
    last.publications.push(publication);
    last.bytes += bytes;
  }

  /** Those that no stored message is ahead of. */
  #deliverTransient(): void {
    if (this.#isWriting) return;
    const stored = this.#waiting.findIndex(({ route }) => route.stored);
    for (const draft of this.#waiting.splice(0, stored < 0 ? Infinity : stored))
      this.audience.deliver(this.#batchOf(draft, this.record.head.number, Date.now()));
  }

  #batchOf({ route, publications }: Draft, after: number, at: number): Batch {
    const { ids, event, from, lane, stored, params } = route;
    const term = stored ? this.record.terms.at(-1)![0] : undefined;
    // Where nobody authenticates, a client may claim any user. That of a reflex would let it skip that reflex.
    const publisher = { id: from.id, name: from.name, user: from.user?.startsWith('reflex:') ? lane.user : from.user };
    return Batch.of(
      { origin: ids.origin, event, from: publisher, at, after, term, excludeSelf: params.excludeSelf },
      publications,
    );
  }
}
