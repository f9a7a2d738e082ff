export interface HeapEntry {
  at: number;
  /** The place in the heap, or -1 while it is not there. */
  index: number;
}

/** Gives the entry with the lowest `at`, and lets any be moved or removed. */
export class Heap<Entry extends HeapEntry> {
  /** None has a lower `at` than its parent. The children of the one at n are at 2n + 1 and 2n + 2. */
  readonly entries: Entry[] = [];

  /** Each entry's `at` again, since comparing would otherwise fetch it from all over memory. */
  readonly #ats: number[] = [];

  get first(): Entry | undefined {
    return this.entries[0];
  }

  /** Adds the entry if it is not there. */
  move(entry: Entry, at: number): void {
    entry.at = at;
    if (entry.index < 0) this.#place(entry, at, this.entries.length);
    this.#settle(entry, at, entry.index);
  }

  delete(entry: Entry): void {
    if (entry.index < 0) return;
    const last = this.entries.pop()!;
    const at = this.#ats.pop()!;
    if (last !== entry) this.#settle(last, at, entry.index);
    entry.index = -1;
  }

  /** Puts the entry where it belongs, above or below the free place at `index`. */
  #settle(entry: Entry, at: number, index: number): void {
    const { entries } = this;
    const ats = this.#ats;
    for (let parent; index > 0 && at < ats[(parent = (index - 1) >> 1)]!; index = parent)
      this.#place(entries[parent]!, ats[parent]!, index);
    for (let child; (child = index * 2 + 1) < ats.length; index = child) {
      if (child + 1 < ats.length && ats[child + 1]! < ats[child]!) child++;
      if (at <= ats[child]!) break;
      this.#place(entries[child]!, ats[child]!, index);
    }
    this.#place(entry, at, index);
  }

  #place(entry: Entry, at: number, index: number): void {
    this.entries[index] = entry;
    this.#ats[index] = at;
    entry.index = index;
  }
}
