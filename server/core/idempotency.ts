import { fromSystemTime, now, toSystemTime } from '../../sdk/base/time.js';
import { Span } from '../../sdk/protocol/bytes.js';
import type { Failure } from '../../sdk/protocol/errors.js';
import { pack, unpack } from '../../sdk/protocol/frames.js';
import type { Outcome } from '../../sdk/protocol/operations.js';
import { merged } from '../base/merged.js';
import { datedKey, nameIn } from '../store/dated-keys.js';
import { groupOf } from './forward.js';
import { type Message, NO_REPLY } from './message.js';
import type { Partition } from './partition.js';

interface IdempotencyRecord {
  /** The first send's id and copies. */
  sent: Outcome;
  expiresAt: number;
  /** How it ended, once it has: a failure, a reply, or plain success. */
  end?: Failure | Uint8Array | true;
}

export interface Remembered extends IdempotencyRecord {
  key: string;
  /** Its key in the store, if its message is stored. */
  row: string | undefined;
  /** Until it is on disk the first send may still be refused. */
  uncommitted: boolean;
  /** Repeats that wait for the end. */
  repeats?: Message[];
}

const RECORD_BYTES = 256;

/** Remembers what became of each `idempotencyKey`. A key's record is committed with its message. */
export class Idempotency {
  bytes = 0;
  /** In the order that they expire. */
  readonly #records = new Map<string, Remembered>();

  constructor(readonly core: Partition) {}

  find(key: string): Remembered | undefined {
    const record = this.#records.get(key);
    if (record === undefined || record.expiresAt > now()) return record;
    this.#delete(record);
    return undefined;
  }

  remember(message: Message, note: Outcome | undefined): void {
    const { more, route, id, acceptedAt } = message;
    const expiresAt = acceptedAt + this.core.limits.idempotencyMs;
    const group = groupOf(message);
    const uncommitted = route.stored && group.some(({ kept }) => kept > 0);
    const key = more.idempotencyKey!;
    const row = route.stored ? datedKey(key) : undefined;
    const record: Remembered = { sent: merged(note, { id }), expiresAt, end: undefined, key, row, uncommitted };
    // Any of a forward's messages may be the only one that is stored, or that is left after a restart.
    for (const one of group) {
      one.more.idempotencyKey = key;
      one.more.remembered = record;
    }
    this.#add(record);
    this.#save(record);
  }

  /** Gives `message` the outcome of the first send with its key, and makes no copy of it. */
  repeat(record: Remembered, message: Message): Failure | undefined {
    const { lane, until } = message.route;
    const waits = until !== 'accepted' && record.end === undefined;
    if (waits && this.bytes >= this.core.limits.idempotencyBytes)
      return this.core.capacity.full('the server', 'idempotencyBytes');
    lane.report(message.seq, record.sent, true);
    if (waits) {
      message.body = message.details = undefined;
      this.bytes += RECORD_BYTES;
      (record.repeats ??= []).push(message);
      (lane.borrowed ??= new Set()).add(message.seq);
    } else if (until !== 'accepted') {
      this.#answer(message, record.end!);
    }
    return undefined;
  }

  end(message: Message, end: Failure | Span | undefined): void {
    const record = message.details!.remembered!;
    if (record.end !== undefined) return;
    const current = this.#records.get(record.key) === record;
    if (current) this.bytes += end instanceof Span ? end.length : 0;
    record.end = end instanceof Span ? new Uint8Array(end.toBytes()) : (end ?? true);
    this.bytes -= RECORD_BYTES * (record.repeats?.length ?? 0);
    for (const repeat of record.repeats?.splice(0) ?? []) this.#answer(repeat, record.end);
    // A request that never started has had no effect, so trying it again must be possible.
    const neverRan = message.route.request && end !== undefined && !(end instanceof Span) && end.outcome === 'refused';
    if (current && neverRan) this.#delete(record);
    else if (current) this.#save(record);
  }

  forget({ details }: Message): void {
    if (details?.remembered !== undefined) this.#delete(details.remembered);
  }

  async restore(): Promise<void> {
    const records: Remembered[] = [];
    await this.core.committer.journal.load('idempotency', (row, value) => {
      const { sent, expiresAt, end } = unpack(Span.of(value)) as IdempotencyRecord;
      records.push({ sent, expiresAt: fromSystemTime(expiresAt), end, key: nameIn(row), row, uncommitted: false });
    });
    for (const record of records.sort((a, b) => a.expiresAt - b.expiresAt)) this.#add(record);
  }

  sweep(): void {
    const time = now();
    for (const record of this.#records.values()) {
      if (record.expiresAt > time) return;
      this.#delete(record);
    }
  }

  #answer({ route: { lane, request, stored }, seq }: Message, end: NonNullable<Remembered['end']>): void {
    const reply = end instanceof Uint8Array ? Span.of(end) : NO_REPLY;
    const success = request ? reply : ({ done: true } as const);
    lane.borrowed?.delete(seq);
    this.core.lanes.report(lane, seq, end === true || end instanceof Uint8Array ? success : { error: end }, stored);
  }

  #add(record: Remembered): void {
    this.#records.set(record.key, record);
    this.bytes += sizeOf(record);
  }

  #delete(record: Remembered): void {
    if (this.#records.get(record.key) !== record) return;
    this.#records.delete(record.key);
    this.bytes -= sizeOf(record);
    if (record.row !== undefined) this.core.committer.put('idempotency', record.row, undefined);
  }

  #save({ row, sent, expiresAt, end }: Remembered): void {
    const record: IdempotencyRecord = { sent, expiresAt: toSystemTime(expiresAt), end };
    if (row !== undefined)
      this.core.committer.put('idempotency', row, pack(record).toBytes(), end instanceof Uint8Array);
  }
}

function sizeOf({ end }: Remembered): number {
  return RECORD_BYTES + (end instanceof Uint8Array ? end.length : 0);
}
