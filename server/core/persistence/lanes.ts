import { now } from '../../../sdk/base/time.js';
import { Span } from '../../../sdk/protocol/bytes.js';
import { failure, type Failure } from '../../../sdk/protocol/errors.js';
import { pack, unpack } from '../../../sdk/protocol/frames.js';
import { parseId } from '../../../sdk/protocol/ids.js';
import type { Outcome } from '../../../sdk/protocol/operations.js';
import type { Committer, Contributor } from '../../store/committer.js';
import { BATCH_BYTES, type Change } from '../../store/journal.js';
import type { Copy } from '../model/copy.js';
import { groupOf } from '../model/forward.js';
import { Lane } from '../model/lane.js';
import type { Runtime } from '../model/runtime.js';
import { SequenceRanges } from '../model/sequence-ranges.js';
import { checkpointOf, type LaneCheckpoint, mergeCheckpoints, originOf } from './lane-checkpoints.js';

/** Stands on disk for a reply that a commit had no room for. Only a restart makes anybody see it. */
export const REPLY_NOT_STORED = failure(
  'STORE_FAILED',
  'the request was handled, but the server restarted before its store had room for the reply',
  { outcome: 'unknown', retryable: false },
);

interface Deps extends Runtime {
  readonly committer: Committer;
  readonly sequencer: { committed(covered: readonly (readonly [Lane, number])[], error: Failure | undefined): void };
}

/** The senders' lanes: finds them, writes their checkpoints, and forgets those whose sender stays away. */
export class Lanes implements Contributor {
  readonly byOrigin = new Map<string, Lane>();
  readonly retention = this.deps.deadlines<Lane>((lane) => this.forget(lane));
  /** In the order they went. */
  readonly #absent = new Set<Lane>();
  #dirty = new Set<Lane>();
  #lastDirty: Lane | undefined;

  constructor(readonly deps: Deps) {}

  get hasMore(): boolean {
    return this.#dirty.size > 0;
  }

  get(origin: string, namespace: string, user: string | undefined): Lane {
    const lane = this.byOrigin.get(origin) ?? new Lane(origin, namespace, user, this.deps.limits.socketBytes);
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
    if (this.#absent.size > this.deps.limits.senders) this.forget(this.#absent.values().next().value!);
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

  /** Tells a sender how an accepted message ended. */
  report(lane: Lane, seq: number, outcome: Outcome | Span, stored: boolean): void {
    // Until its failure is on disk, a crash would bring the message back.
    if (stored && 'error' in outcome) this.deps.committer.whenWritten(lane.withhold(seq, outcome));
    else lane.report(seq, outcome, stored);
    if (stored && lane.onDisk) this.touch(lane);
  }

  touch(lane: Lane): void {
    if (lane === this.#lastDirty) return;
    this.#dirty.add((this.#lastDirty = lane));
    this.deps.committer.request();
  }

  contribute(batch: Change[]): (error: Failure | undefined) => void {
    const covered = [...this.#dirty].map((lane) => [lane, lane.decided] as const);
    this.#dirty = new Set();
    this.#lastDirty = undefined;
    let room = this.deps.committer.withoutBodies ? 0 : BATCH_BYTES;
    for (const [lane] of covered) {
      lane.onDisk = !lane.forgotten;
      const mark = lane.forgotten ? undefined : checkpointOf(lane);
      let holdsBodies = mark?.reports.some(([, outcome]) => outcome instanceof Uint8Array);
      if (holdsBodies && room <= 0) {
        holdsBodies = false;
        for (const report of mark!.reports)
          if (report[1] instanceof Uint8Array) report[1] = { error: REPLY_NOT_STORED };
        if (!this.deps.committer.withoutBodies) this.#dirty.add(lane);
      }
      const value = mark && pack(mark).toBytes();
      if (holdsBodies) room -= value!.length;
      batch.push({ table: 'lanes', key: lane.origin, value, holdsBodies });
    }
    return (error) => {
      if (error !== undefined) for (const [lane] of covered) this.#dirty.add(lane);
      // Those that came during the failed commit would be in the next.
      if (this.deps.committer.withoutBodies) for (const lane of this.#dirty) covered.push([lane, lane.decided]);
      this.deps.sequencer.committed(covered, error);
    };
  }

  async restore(): Promise<void> {
    const parts = new Map<string, [key: string, mark: LaneCheckpoint][]>();
    await this.deps.committer.journal.load('lanes', (key, value) => {
      const [origin, mark] = [originOf(key), unpack(Span.of(value)) as LaneCheckpoint];
      if (origin === key) this.#restore(origin, mark);
      else parts.set(origin, [...(parts.get(origin) ?? []), [key, mark]]);
    });
    for (const [origin, rows] of parts) {
      const marks = rows.map(([, mark]) => mark);
      this.touch(this.#restore(origin, mergeCheckpoints(marks, this.deps.limits.sendWindow)));
      for (const [key] of rows) this.deps.committer.put('lanes', key, undefined);
    }
  }

  #restore(origin: string, mark: LaneCheckpoint): Lane {
    const lane = this.get(origin, mark.namespace, mark.user);
    lane.received = lane.decided = lane.confirmed = mark.decided;
    lane.retentionMs = mark.retentionMs;
    lane.taken = mark.taken && new SequenceRanges(mark.taken);
    lane.onDisk = true;
    for (const [seq, outcome] of mark.reports)
      lane.report(seq, outcome instanceof Uint8Array ? Span.of(outcome) : outcome, true);
    this.release(lane);
    return lane;
  }
}
