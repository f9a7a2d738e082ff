export interface HeapEntry {
  /** The place in the heap, or -1 while it is not there. */
  index: number;
}

/** Gives the entry that comes before all others, and lets any be changed or removed. */
export class Heap<Entry extends HeapEntry> {
  /** None comes before its parent. The children of the one at n are at 2n + 1 and 2n + 2. */
  readonly #entries: Entry[] = [];

  constructor(readonly isBefore: (a: Entry, b: Entry) => boolean) {}

  get first(): Entry | undefined {
    return this.#entries[0];
  }

  /** Adds the entry, or moves it to where it belongs now. */
  update(entry: Entry): void {
    if (entry.index < 0) this.#put(entry, this.#entries.length);
    this.#sift(entry, entry.index);
  }

  delete(entry: Entry): void {
    if (entry.index < 0) return;
    const last = this.#entries.pop()!;
    if (last !== entry) this.#sift(last, entry.index);
    entry.index = -1;
  }

  /** Puts the entry where it belongs, above or below the free place at `index`. */
  #sift(entry: Entry, index: number): void {
    const entries = this.#entries;
    for (let parent; index > 0 && this.isBefore(entry, entries[(parent = (index - 1) >> 1)]!); index = parent)
      this.#put(entries[parent]!, index);
    for (let child; (child = index * 2 + 1) < entries.length; index = child) {
      if (child + 1 < entries.length && this.isBefore(entries[child + 1]!, entries[child]!)) child++;
      if (!this.isBefore(entries[child]!, entry)) break;
      this.#put(entries[child]!, index);
    }
    this.#put(entry, index);
  }

  #put(entry: Entry, index: number): void {
    this.#entries[index] = entry;
    entry.index = index;
  }
}
