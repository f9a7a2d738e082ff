import { Span } from '../../../sdk/protocol/bytes.js';
import { failure } from '../../../sdk/protocol/errors.js';
import type { Outcome } from '../../../sdk/protocol/operations.js';
import type { Lane } from '../model/lane.js';
import { type RangesRecord, SequenceRanges } from '../model/sequence-ranges.js';

/** A lane on disk. It is committed with the messages that it covers, so a resend gets their first outcome. */
export interface LaneCheckpoint {
  namespace: string;
  user?: string;
  decided: number;
  taken?: RangesRecord;
  retentionMs: number;
  reports: [seq: number, outcome: Outcome | Uint8Array][];
}

const MISSED_END = failure('DISCONNECTED', 'the server restarted before the first send with this key ended', {
  outcome: 'unknown',
});

const NOT_TAKEN = failure('DISCONNECTED', 'it was not stored before the store was moved. Send it again.');

/** The key of one of a sender's marks that a migration could not merge, for want of a codec. Recovery does that. */
export const partKey = (origin: string, number: number): string => `${origin}/${number}`;
export const originOf = (key: string): string => key.split('/')[0]!;

/**
 * Makes one mark of those that a cluster's partitions had for a sender. Every resend up to `decided` is confirmed, so
 * each number below that which no partition took gets a refusal.
 */
export function mergeCheckpoints(
  marks: LaneCheckpoint[],
  sendWindow: number,
  stored: ReadonlySet<number> = new Set(),
): LaneCheckpoint {
  const { namespace, user } = marks[0]!;
  const takens = marks.map(({ taken, decided }) => new SequenceRanges(taken ?? [decided]));
  const floor = Math.max(...takens.map((taken) => taken.floor));
  const decided = [...stored, ...marks.map((mark) => mark.decided)].reduce((a, b) => Math.max(a, b), floor);
  const reports = marks.flatMap((mark) => mark.reports);
  // A floor can be far behind, but a sender has had the confirmation of all but its last window.
  for (let seq = decided, room = sendWindow; seq > floor && room > 0; seq--) {
    if (stored.has(seq) || takens.some((taken) => taken.has(seq))) continue;
    reports.push([seq, { error: NOT_TAKEN }]);
    room--;
  }
  const retentionMs = Math.max(...marks.map((mark) => mark.retentionMs));
  return { namespace, user, decided, retentionMs, reports: reports.sort(([a], [b]) => a - b) };
}

export function checkpointOf(lane: Lane): LaneCheckpoint {
  const { namespace, user, decided, retentionMs } = lane;
  const reports: LaneCheckpoint['reports'] = [];
  for (const { seq, outcome, stored } of lane.reports) {
    if (stored) reports.push([seq, outcome instanceof Span ? outcome.toBytes() : outcome]);
  }
  for (const seq of lane.borrowed ?? []) reports.push([seq, { error: MISSED_END }]);
  return { namespace, user, decided, taken: lane.taken?.toRecord(decided), retentionMs, reports };
}
