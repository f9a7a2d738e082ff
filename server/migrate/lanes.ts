import { SequenceRanges } from '../core/model/sequence-ranges.js';
import { type LaneCheckpoint, mergeCheckpoints, originOf, partKey } from '../core/persistence/lane-checkpoints.js';
import { entryOf, type Letter, recordOf, rowOf } from './mail.js';
import type { Row } from './stored-partition.js';

/** Gathers the marks that the partitions have for each sender. */
export class LaneMerger {
  readonly #senders = new Map<string, { marks: Row[]; taken: SequenceRanges[]; stored: number[] }>();

  constructor(readonly sendWindow: number) {}

  addMark(row: Row): void {
    const sender = entryOf(this.#senders, originOf(row.key), () => ({ marks: [], taken: [], stored: [] }));
    // The numbers of stored mail are of no use beside a coded mark, which the server merges.
    const { taken, decided } = row.coding ? { decided: Infinity } : recordOf<LaneCheckpoint>(row);
    sender.marks.push(row);
    sender.taken.push(new SequenceRanges(taken ?? [decided]));
  }

  /** Follows all the marks. Its number is kept only if none of them has it. */
  addLetter({ route, seq }: Letter): void {
    const sender = this.#senders.get(route.origin);
    if (sender?.taken.every((taken) => !taken.has(seq))) sender.stored.push(seq);
  }

  *rows(): Generator<Row> {
    for (const [origin, { marks, stored }] of this.#senders) {
      if (marks.some(({ coding }) => coding)) yield* marks.map((row, at) => ({ ...row, key: partKey(origin, at) }));
      else yield rowOf(origin, mergeCheckpoints(marks.map(recordOf<LaneCheckpoint>), this.sendWindow, new Set(stored)));
    }
  }
}
