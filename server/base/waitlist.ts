import { Heap, type HeapEntry } from '../../sdk/base/heap.js';

/** A set whose items leave by their turns, lowest first. */
export class Waitlist<T> {
  readonly #heap = new Heap<HeapEntry & { item: T }>();
  readonly #entries = new Map<T, HeapEntry & { item: T }>();

  /** One that is there already keeps the earlier of its turns. */
  add(item: T, turn: number): void {
    let entry = this.#entries.get(item);
    if (entry === undefined) this.#entries.set(item, (entry = { item, at: Infinity, index: -1 }));
    if (turn < entry.at) this.#heap.move(entry, turn);
  }

  delete(item: T): void {
    const entry = this.#entries.get(item);
    if (entry === undefined) return;
    this.#entries.delete(item);
    this.#heap.delete(entry);
  }

  /** Takes the first out, unless its turn is after `latest`. */
  take(latest = Infinity): T | undefined {
    const { first } = this.#heap;
    if (first === undefined || first.at > latest) return undefined;
    this.delete(first.item);
    return first.item;
  }
}
