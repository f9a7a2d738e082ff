import { TimeSlice } from './time-slice.js';

/** Short, since a server may be at such work for each of its partitions in one turn. */
const SLICE_MS = 5;
/** So many items are sorted or merged between two looks at the clock. */
const BLOCK = 4096;

/** Goes through long lists, and lets the event loop turn meanwhile. */
export class Slices {
  readonly #slice = new TimeSlice(SLICE_MS);

  /** `onResume` is called after each pause, and throws to give the work up. */
  constructor(readonly onResume = (): void => {}) {
    this.#slice.start();
  }

  async each<T>(items: Iterable<T>, visit: (item: T) => void): Promise<void> {
    for (const item of items) {
      visit(item);
      if (this.#slice.isOver) await this.#pause();
    }
  }

  /** A stable merge sort, lowest first. */
  async sorted<T>(items: readonly T[], orderOf: (item: T) => number): Promise<T[]> {
    if (this.#slice.isOver) await this.#pause();
    if (items.length <= BLOCK) return items.toSorted((a, b) => orderOf(a) - orderOf(b));
    const half = items.length >> 1;
    const left = await this.sorted(items.slice(0, half), orderOf);
    const right = await this.sorted(items.slice(half), orderOf);
    if (orderOf(left.at(-1)!) <= orderOf(right[0]!)) return left.concat(right);
    const merged: T[] = [];
    let [l, r] = [0, 0];
    while (l < left.length && r < right.length) {
      merged.push(orderOf(left[l]!) <= orderOf(right[r]!) ? left[l++]! : right[r++]!);
      if (merged.length % BLOCK === 0 && this.#slice.isOver) await this.#pause();
    }
    return merged.concat(left.slice(l), right.slice(r));
  }

  async #pause(): Promise<void> {
    await this.#slice.next();
    this.onResume();
  }
}
