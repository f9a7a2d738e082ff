import { countLeading } from '../../../sdk/base/search.js';

export type RangesRecord = [floor: number, ...bounds: number[]];

/**
 * Which of a sender's numbers one partition of a cluster has had. It sees only some of them, so its highest number
 * does not tell a resend from a message that was lost on its way there or went elsewhere.
 */
export class SequenceRanges {
  /** The sender has seen the confirmation of all up to here, whichever partition had them. */
  floor: number;
  /** The first and last number of each run above the floor. */
  #bounds: number[];

  constructor([floor, ...bounds]: RangesRecord) {
    this.floor = floor;
    this.#bounds = bounds;
  }

  /** Numbers must rise. At twice `keepRuns` runs, the floor rises over the older half. */
  add(seq: number, keepRuns: number): void {
    const bounds = this.#bounds;
    if (bounds.length > 0 && bounds[bounds.length - 1] === seq - 1) bounds[bounds.length - 1] = seq;
    else if (bounds.push(seq, seq) >= 4 * keepRuns) this.raiseFloor(bounds[2 * keepRuns - 1]!);
  }

  has(seq: number): boolean {
    const run = this.#runFrom(seq);
    return seq <= this.floor || (run < this.#bounds.length && this.#bounds[run]! <= seq);
  }

  raiseFloor(floor: number): void {
    this.floor = Math.max(this.floor, floor);
    this.#bounds.splice(0, this.#runFrom(this.floor + 1));
  }

  /** Leaves out what is above `upTo`. */
  toRecord(upTo = Infinity): RangesRecord {
    const run = this.#runFrom(upTo);
    const cut = run < this.#bounds.length && this.#bounds[run]! <= upTo ? [this.#bounds[run]!, upTo] : [];
    return [this.floor, ...this.#bounds.slice(0, run), ...cut];
  }

  /** The place of the first run that ends at `seq` or later. */
  #runFrom(seq: number): number {
    return 2 * countLeading(this.#bounds.length / 2, (run) => this.#bounds[2 * run + 1]! < seq);
  }
}
