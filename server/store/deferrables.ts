import { BATCH_BYTES, type Change } from './journal.js';

/** Rows that may be large, and that other changes can go to disk without. They are written together. */
export interface DeferrableWrite {
  bytes: number;
  /** Called for each commit that tries them. */
  rows(): Change[];
  onSaved?(): void;
}

interface Entry {
  name: string;
  write: DeferrableWrite;
  number: number;
  taken: boolean;
}

/** The deferrable writes that are not on disk yet, and which of them each commit takes. */
export class Deferrables {
  bytes = 0;
  /** In the order that they came. */
  readonly #untried = new Map<string, Entry>();
  readonly #refused = new Map<string, Entry>();
  #taken: Entry[] = [];
  #count = 0;
  /** How much of what was refused the next try takes. It starts again from one write at each failure. */
  #retryBytes = 0;

  get hasRefused(): boolean {
    return this.#refused.size > 0;
  }

  /** Writes are numbered from 1. */
  get firstUntried(): number {
    return this.#untried.values().next().value?.number ?? Infinity;
  }

  get lastUntried(): number {
    return this.#untried.size > 0 ? this.#count : 0;
  }

  /** Right after `take`. */
  get leavesAny(): boolean {
    return this.#untried.size + this.#refused.size > this.#taken.length;
  }

  leaves(name: string): boolean {
    return this.#find(name)?.taken === false;
  }

  set(name: string, write: DeferrableWrite): void {
    this.delete(name);
    this.#untried.set(name, { name, write, number: ++this.#count, taken: false });
    this.bytes += write.bytes;
  }

  delete(name: string): void {
    const entry = this.#find(name);
    if (entry === undefined) return;
    this.bytes -= entry.write.bytes;
    if (!this.#untried.delete(name)) this.#refused.delete(name);
  }

  /** The rows for one commit. Of those that were refused the smallest go first, since they may fit. */
  take(which: 'untried' | 'refused' | 'none'): Change[] {
    if (which === 'none') return [];
    const entries = which === 'untried' ? this.#untried.values() : [...this.#refused.values()].sort(bySize);
    let room = which === 'untried' ? BATCH_BYTES : this.#retryBytes;
    for (const entry of entries) {
      if ((room -= entry.write.bytes) < 0 && this.#taken.length > 0) break;
      entry.taken = true;
      this.#taken.push(entry);
    }
    if (which === 'refused')
      this.#retryBytes = Math.min(BATCH_BYTES, 2 * this.#taken.reduce((sum, { write }) => sum + write.bytes, 0));
    return this.#taken.flatMap(({ write }) => write.rows());
  }

  /** Says what became of the rows that were taken last. */
  settle(saved: boolean): void {
    if (!saved) this.#retryBytes = 0;
    for (const entry of this.#taken.splice(0)) {
      if (this.#find(entry.name) !== entry) continue;
      entry.taken = false;
      if (saved) {
        this.delete(entry.name);
        entry.write.onSaved?.();
      } else {
        this.#untried.delete(entry.name);
        this.#refused.set(entry.name, entry);
      }
    }
  }

  #find(name: string): Entry | undefined {
    return this.#untried.get(name) ?? this.#refused.get(name);
  }
}

const bySize = (a: Entry, b: Entry) => a.write.bytes - b.write.bytes;
