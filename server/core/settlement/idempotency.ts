import { fromSystemTime, now, toSystemTime } from '../../../sdk/base/time.js';
import { Span } from '../../../sdk/protocol/bytes.js';
import type { Failure } from '../../../sdk/protocol/errors.js';
import { pack, unpack } from '../../../sdk/protocol/frames.js';
import type { Outcome } from '../../../sdk/protocol/operations.js';
import { merged } from '../../base/merged.js';
import { Slices } from '../../base/slices.js';
import type { Committer } from '../../store/committer.js';
import { datedKey, nameIn } from '../../store/dated-keys.js';
import { groupOf } from '../model/forward.js';
import type { IdempotencyEntry, IdempotencyRecord } from '../model/idempotency-record.js';
import { type Message, NO_REPLY, sendIdOf } from '../model/message.js';
import type { Runtime } from '../model/runtime.js';
import { type Parenthood, stopKeyOf } from '../model/step.js';
import type { DamagedRows } from '../persistence/damage.js';
import { type Lanes, REPLY_NOT_STORED } from '../persistence/lanes.js';
import type { Capacity } from '../queues/capacity.js';
import { StepRecords } from './step-records.js';

const RECORD_BYTES = 256;
const STEP_BYTES = 768;
/** A step's record expires at this plus its run, so that `migrate` takes the latest of several. */
const NEVER = 2 ** 48;

interface Deps extends Runtime {
  readonly capacity: Capacity;
  readonly committer: Committer;
  readonly damaged: DamagedRows;
  readonly lanes: Lanes;
}

/** Remembers what became of each `idempotencyKey`. A key's record is committed with its message. */
export class Idempotency {
  bytes = 0;
  readonly steps = new StepRecords();
  /** All others, in the order that they expire. */
  readonly #records = new Map<string, IdempotencyEntry>();
  /** Those with repeats, by their first send. One may expire while that is paged out. */
  readonly #awaited = new Map<string, IdempotencyEntry>();

  constructor(readonly deps: Deps) {}

  find(key: string): IdempotencyEntry | undefined {
    const record = this.#get(key);
    if (record === undefined || record.expiresAt > now()) return record;
    this.delete(record);
    return undefined;
  }

  /** The record that a new message repeats. After a redrive of its parent, a step that has failed begins anew. */
  earlierOf({ more: { idempotencyKey, step } }: Message): IdempotencyEntry | undefined {
    const record = this.find(idempotencyKey!);
    if (record?.step === undefined || record.uncommitted || step!.run <= record.step.run) return record;
    if (record.end !== undefined && record.end !== true) {
      this.delete(record);
      return undefined;
    }
    Object.assign(record, { step: { ...record.step, run: step!.run }, expiresAt: NEVER + step!.run });
    this.steps.set(record);
    this.#save(record);
    return record;
  }

  /** A step that has failed is redriven by itself, so its parent is to wait for that and submit no other. */
  reopen({ more: { remembered } }: Message): void {
    if (remembered === undefined || this.#get(remembered.key) !== remembered) return;
    remembered.end = undefined;
    this.#save(remembered);
  }

  /** Notes for `limits.idempotencyMs` that a parent has not succeeded, which its steps may ask after it is gone. */
  noteStop(parenthood: Parenthood): void {
    const key = stopKeyOf(parenthood);
    if (this.find(key) !== undefined) return;
    const expiresAt = now() + this.deps.limits.idempotencyMs;
    const record: IdempotencyEntry = { sent: {}, expiresAt, end: true, key, row: datedKey(key), uncommitted: false };
    this.#add(record);
    this.#save(record);
  }

  remember(message: Message, note: Outcome | undefined): void {
    const { more, route, id, acceptedAt } = message;
    const expiresAt = more.step ? NEVER + more.step.run : acceptedAt + this.deps.limits.idempotencyMs;
    const group = groupOf(message);
    const uncommitted = route.stored && group.some(({ kept }) => kept > 0);
    const key = more.idempotencyKey!;
    const row = route.stored ? datedKey(key) : undefined;
    const record: IdempotencyEntry = { sent: merged(note, { id }), expiresAt, end: undefined, key, row, uncommitted };
    if (more.step !== undefined) record.step = { ...more.step, namespace: route.lane.namespace };
    // A reflex is down whenever its server is, so it cannot have repeated a job during an outage, however long.
    else if (route.submit && route.from.user?.startsWith('reflex:')) record.renews = true;
    // Any of a forward's messages may be the only one that is stored, or that is left after a restart.
    for (const one of group) {
      one.more.idempotencyKey = key;
      one.more.step = more.step;
      one.more.remembered = record;
    }
    this.#add(record);
    this.#save(record);
  }

  /** Joins a message that has been read from disk with the record of its key. */
  relink(message: Message): void {
    const id = sendIdOf(message);
    const record = this.#awaited.get(id) ?? this.find(message.more.idempotencyKey!);
    if (record?.sent.id === id) message.more.remembered = record;
  }

  /** Gives `message` the outcome of the first send with its key, and makes no copy of it. */
  repeat(record: IdempotencyEntry, message: Message): Failure | undefined {
    if (record.damage !== undefined) return record.damage;
    const { lane, until } = message.route;
    const waits = until !== 'accepted' && record.end === undefined;
    if (waits && this.bytes >= this.deps.limits.idempotencyBytes)
      return this.deps.capacity.full('the server', 'idempotencyBytes');
    lane.report(message.seq, record.sent, true);
    if (waits) {
      message.body = message.details = undefined;
      this.bytes += RECORD_BYTES;
      (record.repeats ??= []).push(message);
      this.#awaited.set(record.sent.id!, record);
      (lane.borrowed ??= new Set()).add(message.seq);
    } else if (until !== 'accepted') {
      this.#answer(message, record.end!);
    }
    return undefined;
  }

  end(message: Message, end: Failure | Span | undefined): void {
    const record = message.details!.remembered!;
    if (record.end !== undefined) return;
    const current = this.#get(record.key) === record;
    if (current) this.bytes += end instanceof Span ? end.length : 0;
    record.end = end instanceof Span ? new Uint8Array(end.toBytes()) : (end ?? true);
    this.bytes -= RECORD_BYTES * (record.repeats?.length ?? 0);
    if (record.repeats !== undefined) this.#awaited.delete(record.sent.id!);
    for (const repeat of record.repeats?.splice(0) ?? []) this.#answer(repeat, record.end);
    // A request that never started has had no effect, so trying it again must be possible.
    const neverRan = message.route.request && end !== undefined && !(end instanceof Span) && end.outcome === 'refused';
    if (current && neverRan) this.delete(record);
    else if (current) this.#save(record);
  }

  forget({ details }: Message): void {
    const record = details?.remembered;
    if (record === undefined || this.#get(record.key) !== record) return;
    this.delete(record);
    // It was never written, and deletions would pile up for as long as the store refuses sends.
    if (record.uncommitted) this.deps.committer.cancel('idempotency', record.row!);
  }

  async restore(): Promise<void> {
    const records: IdempotencyEntry[] = [];
    const fullTime = now() + this.deps.limits.idempotencyMs;
    const add = (row: string, { sent, expiresAt, end, step, renews }: IdempotencyRecord, damage?: Failure) =>
      records.push({ sent, expiresAt, end, step, renews, key: nameIn(row), row, uncommitted: false, damage });
    await this.deps.damaged.load(
      'idempotency',
      (row, value) => {
        const record = unpack(Span.of(value)) as IdempotencyRecord;
        add(row, { ...record, expiresAt: record.renews ? fullTime : fromSystemTime(record.expiresAt) });
      },
      (row, reason) => add(row, { sent: {}, expiresAt: fullTime }, { ...reason, outcome: 'unknown' }),
    );
    const slices = new Slices();
    await slices.each(await slices.sorted(records, ({ expiresAt }) => expiresAt), (record) => this.#add(record));
  }

  sweep(): void {
    const time = now();
    for (const record of this.#records.values()) {
      if (record.expiresAt > time) return;
      this.delete(record);
    }
  }

  #answer({ route: { lane, request, stored }, seq }: Message, end: NonNullable<IdempotencyEntry['end']>): void {
    const reply = end instanceof Uint8Array ? Span.of(end) : NO_REPLY;
    const success = request ? reply : ({ done: true } as const);
    lane.borrowed?.delete(seq);
    this.deps.lanes.report(lane, seq, end === true || end instanceof Uint8Array ? success : { error: end }, stored);
  }

  #get(key: string): IdempotencyEntry | undefined {
    return this.#records.get(key) ?? this.steps.byKey.get(key);
  }

  #add(record: IdempotencyEntry): void {
    if (record.step === undefined) this.#records.set(record.key, record);
    else this.steps.set(record);
    this.bytes += sizeOf(record);
  }

  delete(record: IdempotencyEntry): void {
    if (this.#get(record.key) !== record) return;
    if (record.step === undefined) this.#records.delete(record.key);
    else this.steps.delete(record);
    this.bytes -= sizeOf(record);
    if (record.row !== undefined) this.deps.committer.put('idempotency', record.row, undefined);
  }

  #save({ row, sent, expiresAt, end, step, renews }: IdempotencyEntry): void {
    if (row === undefined) return;
    const { committer } = this.deps;
    const encode = (how: IdempotencyRecord['end']) =>
      pack({ sent, expiresAt: toSystemTime(expiresAt), end: how, step, renews } satisfies IdempotencyRecord).toBytes();
    if (!(end instanceof Uint8Array)) return committer.put('idempotency', row, encode(end));
    // That it has ended goes to disk with its acknowledgement, even if there is no room for the reply.
    committer.put('idempotency', row, encode(REPLY_NOT_STORED));
    committer.putWhenRoom('idempotency', row, {
      bytes: RECORD_BYTES + end.length,
      rows: () => [{ table: 'idempotency', key: row, value: encode(end), holdsBodies: true }],
    });
  }
}

function sizeOf({ end, step }: IdempotencyEntry): number {
  return (step ? STEP_BYTES + step.name.length : RECORD_BYTES) + (end instanceof Uint8Array ? end.length : 0);
}
