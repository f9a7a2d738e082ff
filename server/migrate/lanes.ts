import { type LaneCheckpoint, mergeCheckpoints, originOf, partKey } from '../core/persistence/lane-checkpoints.js';
import { entryOf, type Letter, recordOf, rowOf } from './mail.js';
import type { Row } from './stored-partition.js';

/** Gathers the marks that the partitions have for each sender. */
export class LaneMerger {
  readonly #senders = new Map<string, { marks: Row[]; stored: number[] }>();

  constructor(readonly sendWindow: number) {}

  addMark(row: Row): void {
    entryOf(this.#senders, originOf(row.key), () => ({ marks: [], stored: [] })).marks.push(row);
  }

  /** Follows all the marks. */
  addLetter({ route, seq }: Letter): void {
    this.#senders.get(route.origin)?.stored.push(seq);
  }

  *rows(): Generator<Row> {
    for (const [origin, { marks, stored }] of this.#senders) {
      if (marks.some(({ coding }) => coding)) yield* marks.map((row, at) => ({ ...row, key: partKey(origin, at) }));
      else yield rowOf(origin, mergeCheckpoints(marks.map(recordOf<LaneCheckpoint>), this.sendWindow, new Set(stored)));
    }
  }
}
