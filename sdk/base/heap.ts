export interface HeapEntry {
  at: number;
  /** The place in the heap, or -1 once it has left. */
  index: number;
}

/** Gives the entry with the lowest `at`, and lets any be moved or removed. */
export class Heap<Entry extends HeapEntry> {
  readonly #entries: Entry[] = [];

  get first(): Entry | undefined {
    return this.#entries[0];
  }

  add(entry: Entry): void {
    entry.index = this.#entries.push(entry) - 1;
    this.#rise(entry);
  }

  delete(entry: Entry): void {
    const last = this.#entries.pop()!;
    if (last !== entry) {
      this.#place(last, entry.index);
      this.move(last, last.at);
    }
    entry.index = -1;
  }

  move(entry: Entry, at: number): void {
    entry.at = at;
    this.#sink(entry);
    this.#rise(entry);
  }

  #place(entry: Entry, index: number): void {
    this.#entries[index] = entry;
    entry.index = index;
  }

  #rise(entry: Entry): void {
    while (entry.index > 0) {
      const parent = this.#entries[(entry.index - 1) >> 1]!;
      if (parent.at <= entry.at) return;
      this.#swap(parent, entry);
    }
  }

  #sink(entry: Entry): void {
    const entries = this.#entries;
    for (let left = entry.index * 2 + 1; left < entries.length; left = entry.index * 2 + 1) {
      const child = entries[left + 1 < entries.length && entries[left + 1]!.at < entries[left]!.at ? left + 1 : left]!;
      if (entry.at <= child.at) return;
      this.#swap(child, entry);
    }
  }

  #swap(a: Entry, b: Entry): void {
    const index = a.index;
    this.#place(a, b.index);
    this.#place(b, index);
  }
}
