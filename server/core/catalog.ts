import { SortedIndex } from '../base/sorted-index.js';
import type { Clue } from './clues.js';
import type { Copy } from './message.js';
import { precedes, turnOf } from './queue.js';

/** The copies of one queue by their keys for one kind of clue. It fills as searches pass them, so each is passed once. */
export class Catalog {
  readonly #passed = new SortedIndex(turnOf);
  /** The first copy that no search has passed. */
  #frontier: Copy | undefined;

  constructor(
    head: Copy | undefined,
    readonly keyOf: Clue['keyOf'],
  ) {
    this.#frontier = head;
  }

  /** The copy has just taken its place in the queue. */
  inserted(copy: Copy): void {
    if (copy.next === this.#frontier) this.#frontier = copy;
    else if (this.#frontier === undefined || precedes(copy, this.#frontier)) this.#add(copy, this.keyOf(copy));
  }

  /** The copy is about to leave the queue. */
  removing(copy: Copy): void {
    if (copy === this.#frontier) return void (this.#frontier = copy.next);
    if (this.#frontier !== undefined && precedes(this.#frontier, copy)) return;
    const key = this.keyOf(copy);
    if (key !== undefined) this.#passed.delete(key, copy);
  }

  /** The first copy with this key that matches, of all or of those with a later turn than `after`. */
  find(wanted: number, matches: (copy: Copy) => boolean, after: Copy | undefined): Copy | undefined {
    const from = after === undefined ? -Infinity : turnOf(after) + 1;
    for (const copy of this.#passed.get(wanted, from)) if (matches(copy)) return copy;
    for (let copy; (copy = this.#frontier) !== undefined; this.#frontier = copy.next) {
      const key = this.keyOf(copy);
      if (key === wanted && turnOf(copy) >= from && matches(copy)) return copy;
      this.#add(copy, key);
    }
    return undefined;
  }

  #add(copy: Copy, key: number | undefined): void {
    if (key !== undefined) this.#passed.add(key, copy);
  }
}
