import { now } from '../../sdk/base/time.js';
import { Span } from '../../sdk/protocol/bytes.js';
import { failure, type Failure } from '../../sdk/protocol/errors.js';
import { pack, unpack } from '../../sdk/protocol/frames.js';
import { parseId } from '../../sdk/protocol/ids.js';
import type { Outcome } from '../../sdk/protocol/operations.js';
import type { Committer, Contributor } from '../store/committer.js';
import { BATCH_BYTES, type Change } from '../store/journal.js';
import { groupOf } from './forward.js';
import { Lane } from './lane.js';
import { mergeMarks, originOf } from './marks.js';
import type { Copy, Message } from './message.js';
import type { Partition } from './partition.js';
import { Taken, type TakenRecord } from './taken.js';

/** A lane on disk. It is committed with the messages that it covers, so a resend gets their first outcome. */
export interface Mark {
  namespace: string;
  user?: string;
  decided: number;
  taken?: TakenRecord;
  retentionMs: number;
  reports: [seq: number, outcome: Outcome | Uint8Array][];
}

const MISSED_END = failure('DISCONNECTED', 'the server restarted before the first send with this key ended', {
  outcome: 'unknown',
});

/** Stands on disk for a reply that a commit had no room for. Only a restart makes anybody see it. */
export const REPLY_NOT_STORED = failure(
  'STORE_FAILED',
  'the request was handled, but the server restarted before its store had room for the reply',
  { outcome: 'unknown', retryable: false },
);

/** Moves each sender's messages through their lane: decide, commit, release, confirm. */
export class Lanes implements Contributor {
  readonly byOrigin = new Map<string, Lane>();
  readonly retention = this.core.deadlines<Lane>((lane) => this.forget(lane));
  /** In the order they went. */
  readonly #absent = new Set<Lane>();
  #dirty = new Set<Lane>();
  #lastDirty: Lane | undefined;
  /** Those whose next send waits for a commit with room for it. */
  readonly #held = new Set<Lane>();

  constructor(
    readonly core: Partition,
    readonly committer: Committer,
  ) {}

  get hasMore(): boolean {
    return this.#dirty.size > 0;
  }

  get(origin: string, namespace: string, user: string | undefined): Lane {
    const lane = this.byOrigin.get(origin) ?? new Lane(origin, namespace, user, this.core.limits.socketBytes);
    this.byOrigin.set(origin, lane);
    return lane;
  }

  /** Those of the message with this id, and of any that it was forwarded with. */
  queuedCopies(id: string): Copy[] {
    const { origin, seq } = parseId(id);
    const lane = this.byOrigin.get(origin) ?? this.byOrigin.get(origin.replace(/-\d+$/, ''));
    const message = lane?.find(seq);
    return message === undefined
      ? []
      : groupOf(message).flatMap((one) => one.copies().filter(({ state }) => state === 'queued'));
  }

  /** Its sender is here. */
  claim(lane: Lane, retentionMs: number): Lane {
    this.byOrigin.set(lane.origin, lane);
    this.retention.cancel(lane.retention);
    this.#absent.delete(lane);
    if (lane.forgotten) lane.memory += '+';
    lane.forgotten = false;
    lane.retentionMs = retentionMs;
    return lane;
  }

  /** Its sender has gone, and may come back. */
  release(lane: Lane): void {
    lane.attachment = undefined;
    if (lane.received === 0 || lane.retentionMs === 0) return this.forget(lane);
    this.retention.cancel(lane.retention);
    lane.retention = this.retention.add(now() + lane.retentionMs, lane);
    this.#absent.add(lane);
    if (this.#absent.size > this.core.limits.senders) this.forget(this.#absent.values().next().value!);
  }

  forget(lane: Lane): void {
    this.retention.cancel(lane.retention);
    this.#absent.delete(lane);
    lane.attachment = undefined;
    lane.forgotten = true;
    if (lane.onDisk) this.touch(lane);
    this.dropIfUnused(lane);
  }

  /** A forgotten lane stays while it has mail, which is found through it. */
  dropIfUnused(lane: Lane): void {
    if (lane.forgotten && !lane.hasMail && lane.undecided.length === 0 && !lane.deciding)
      this.byOrigin.delete(lane.origin);
  }

  submit(message: Message): void {
    const { lane } = message.route;
    lane.received = message.seq;
    if (!lane.deciding && lane.undecided.length === 0 && !this.core.draining && !this.#mustWait(message))
      return this.#decide(lane, message);
    lane.undecided.push(message);
    lane.pendingBytes += message.size;
    this.#resume(lane);
  }

  /** Tells a sender how an accepted message ended. */
  report(lane: Lane, seq: number, outcome: Outcome | Span, stored: boolean): void {
    // Until its failure is on disk, a crash would bring the message back.
    if (stored && 'error' in outcome) this.committer.whenWritten(lane.withhold(seq, outcome));
    else lane.report(seq, outcome, stored);
    if (stored && lane.onDisk) this.touch(lane);
  }

  touch(lane: Lane): void {
    if (lane === this.#lastDirty) return;
    this.#dirty.add((this.#lastDirty = lane));
    this.committer.request();
  }

  contribute(batch: Change[]): (error: Failure | undefined) => void {
    const covered = [...this.#dirty].map((lane) => [lane, lane.decided] as const);
    this.#dirty = new Set();
    this.#lastDirty = undefined;
    let room = this.committer.withoutBodies ? 0 : BATCH_BYTES;
    for (const [lane] of covered) {
      lane.onDisk = !lane.forgotten;
      const mark = lane.forgotten ? undefined : markOf(lane);
      let holdsBodies = mark?.reports.some(([, outcome]) => outcome instanceof Uint8Array);
      if (holdsBodies && room <= 0) {
        holdsBodies = false;
        for (const report of mark!.reports)
          if (report[1] instanceof Uint8Array) report[1] = { error: REPLY_NOT_STORED };
        if (!this.committer.withoutBodies) this.#dirty.add(lane);
      }
      const value = mark && pack(mark).toBytes();
      if (holdsBodies) room -= value!.length;
      batch.push({ table: 'lanes', key: lane.origin, value, holdsBodies });
    }
    return (error) => {
      for (const [lane, upTo] of covered) {
        if (error !== undefined) this.#dirty.add(lane);
        this.#releaseUpTo(lane, upTo, error);
      }
      // Those that came during the failed commit would be in the next.
      if (this.committer.withoutBodies) for (const lane of this.#dirty) this.#releaseUpTo(lane, lane.decided, error);
      // One that fills the next commit and must wait again goes to the back.
      for (const lane of this.#held) {
        if (!this.committer.takesSends) break;
        this.#held.delete(lane);
        this.#resume(lane);
      }
    };
  }

  async restore(): Promise<void> {
    const parts = new Map<string, [key: string, mark: Mark][]>();
    await this.committer.journal.load('lanes', (key, value) => {
      const [origin, mark] = [originOf(key), unpack(Span.of(value)) as Mark];
      if (origin === key) this.#restore(origin, mark);
      else parts.set(origin, [...(parts.get(origin) ?? []), [key, mark]]);
    });
    for (const [origin, rows] of parts) {
      const marks = rows.map(([, mark]) => mark);
      this.touch(this.#restore(origin, mergeMarks(marks, this.core.limits.sendWindow)));
      for (const [key] of rows) this.committer.put('lanes', key, undefined);
    }
  }

  #restore(origin: string, mark: Mark): Lane {
    const lane = this.get(origin, mark.namespace, mark.user);
    lane.received = lane.decided = lane.confirmed = mark.decided;
    lane.retentionMs = mark.retentionMs;
    lane.taken = mark.taken && new Taken(mark.taken);
    lane.onDisk = true;
    for (const [seq, outcome] of mark.reports)
      lane.report(seq, outcome instanceof Uint8Array ? Span.of(outcome) : outcome, true);
    this.release(lane);
    return lane;
  }

  #resume(lane: Lane): void {
    if (lane.resuming) return;
    lane.resuming = true;
    while (!lane.deciding && lane.undecided.length > 0 && this.core.admitsFrom(lane.undecided.at(0)!.route.from)) {
      if (this.#mustWait(lane.undecided.at(0)!)) {
        this.#held.add(lane);
        break;
      }
      const message = lane.undecided.shift()!;
      lane.pendingBytes -= message.size;
      this.#decide(lane, message);
    }
    lane.resuming = false;
    this.dropIfUnused(lane);
  }

  #mustWait({ route }: Message): boolean {
    return route.stored && !this.committer.takesSends;
  }

  #decide(lane: Lane, message: Message): void {
    lane.deciding = message;
    this.core.intake.admit(message);
  }

  /** Takes the verdict on the message whose turn it is, and starts on the next. */
  decided(message: Message, reason: Failure | undefined): void {
    const { lane } = message.route;
    lane.deciding = undefined;
    lane.screening = undefined;
    lane.decided = message.seq;
    if (reason !== undefined) this.#refuse(lane, message, reason);
    else if (message.details?.forward === undefined) this.#releaseInTurn(lane, message);
    else for (const one of groupOf(message)) this.#releaseInTurn(lane, one);
    // A request's confirmation can ride with its reply, which saves the caller a frame.
    lane.confirm(!message.route.request);
    if (lane.undecided.length > 0 || lane.forgotten) this.#resume(lane);
  }

  #refuse(lane: Lane, message: Message, reason: Failure): void {
    lane.report(message.seq, { error: reason }, true);
    this.core.policy.observers.refusedMessage(message, reason);
  }

  #releaseInTurn(lane: Lane, message: Message): void {
    // With no copies it is a broadcast to nobody, or, if it has no rank either, the repeat of an idempotent send.
    if (message.kept === 0) return message.rank === 0 ? undefined : this.core.policy.observers.accepted(message);
    if (!message.route.stored && lane.unreleased.length === 0) return this.core.intake.release(message);
    lane.unreleased.push(message);
    lane.pendingBytes += message.size;
    if (message.route.stored) this.touch(lane);
  }

  #releaseUpTo(lane: Lane, upTo: number, error: Failure | undefined): void {
    for (let message; (message = lane.unreleased.at(0)) !== undefined;) {
      if (message.route.stored && message.seq > upTo) break;
      lane.unreleased.shift();
      lane.pendingBytes -= message.size;
      if (error === undefined || !message.route.stored) {
        this.core.intake.release(message);
      } else {
        this.core.outcomes.withdraw(message);
        this.#refuse(lane, message, error);
      }
    }
    lane.confirm(true);
  }
}

function markOf(lane: Lane): Mark {
  const { namespace, user, decided, retentionMs } = lane;
  const reports: Mark['reports'] = [];
  for (const { seq, outcome, stored } of lane.reports) {
    if (stored) reports.push([seq, outcome instanceof Span ? outcome.toBytes() : outcome]);
  }
  for (const seq of lane.borrowed ?? []) reports.push([seq, { error: MISSED_END }]);
  return { namespace, user, decided, taken: lane.taken?.toRecord(decided), retentionMs, reports };
}
