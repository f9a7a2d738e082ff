export interface Kept {
  readonly key: string;
  forgotten?: true;
}

/** How many go at once, since finding the oldest entry of a churning Map is slow. */
const FORGOTTEN_AT_ONCE = 1024;

/** Entries by key. At its bound it forgets those that have gone unused the longest. */
export class Recent<Entry extends Kept> {
  readonly entries = new Map<string, Entry>();
  #newest: Entry | undefined;

  constructor(
    readonly bound: number,
    /** Returns false for an entry that has to stay. */
    readonly release: (entry: Entry) => boolean,
  ) {}

  /** Adds the entry if it is not there. */
  use(entry: Entry): Entry {
    if (entry === this.#newest) return entry;
    this.entries.delete(entry.key);
    if (this.entries.size >= this.bound) this.#trim();
    this.entries.set(entry.key, entry);
    return (this.#newest = entry);
  }

  #trim(): void {
    for (const entry of this.entries.values()) {
      if (this.entries.size < this.bound - FORGOTTEN_AT_ONCE) return;
      if (!this.release(entry)) continue;
      this.entries.delete(entry.key);
      entry.forgotten = true;
    }
  }
}
