import { Heap, type HeapEntry } from '../../sdk/base/heap.js';
import { SortedIndex } from '../base/sorted-index.js';
import type { Clue } from './clues.js';
import type { Copy } from './message.js';
import { precedes, type Queue, turnOf } from './queue.js';

export type Test = (copy: Copy) => boolean;

/** The first copy of a queue that no search has passed. */
interface Frontier extends HeapEntry {
  copy: Copy;
}

/** The copies of some queues by their keys for one kind of clue. It fills as searches pass them, so each is passed once. */
export class Catalog {
  readonly #passed = new SortedIndex(turnOf);
  /** A queue that has been passed to its end has none. */
  readonly #frontiers = new Map<Queue, Frontier>();
  readonly #frontiersByTurn = new Heap<Frontier>();

  constructor(
    readonly keyOf: Clue['keyOf'],
    queues: Iterable<Queue>,
  ) {
    for (const queue of queues) this.include(queue);
  }

  include(queue: Queue): void {
    this.#setFrontier(queue, queue.head);
  }

  /** The copy has just taken its place in its queue. */
  inserted(copy: Copy): void {
    const frontier = this.#frontiers.get(copy.queue)?.copy;
    if (copy.next === frontier) this.#setFrontier(copy.queue, copy);
    else if (frontier === undefined || precedes(copy, frontier)) this.#add(copy, this.keyOf(copy));
  }

  /** The copy is about to leave its queue. */
  removing(copy: Copy): void {
    const frontier = this.#frontiers.get(copy.queue)?.copy;
    if (copy === frontier) return this.#setFrontier(copy.queue, copy.next);
    if (frontier !== undefined && precedes(frontier, copy)) return;
    const key = this.keyOf(copy);
    if (key !== undefined) this.#passed.delete(key, copy);
  }

  /** The first copy with this key that matches, from a turn on. It finds none if `endsAt` holds for one that it passes. */
  find(wanted: number, matches: Test, from: number, endsAt?: Test): Copy | undefined {
    const known = this.#passed.find(wanted, matches, from);
    const latest = known === undefined ? Infinity : turnOf(known);
    for (let frontier; (frontier = this.#frontiersByTurn.first) !== undefined && frontier.at < latest;) {
      const { copy, at } = frontier;
      const key = this.keyOf(copy);
      if (key === wanted && at >= from && matches(copy)) return copy;
      this.#add(copy, key);
      this.#setFrontier(copy.queue, copy.next);
      if (endsAt?.(copy)) return undefined;
    }
    return known;
  }

  #add(copy: Copy, key: number | undefined): void {
    if (key !== undefined) this.#passed.add(key, copy);
  }

  #setFrontier(queue: Queue, copy: Copy | undefined): void {
    let frontier = this.#frontiers.get(queue);
    if (copy === undefined) {
      if (this.#frontiers.delete(queue)) this.#frontiersByTurn.delete(frontier!);
      return;
    }
    if (frontier === undefined) this.#frontiers.set(queue, (frontier = { copy, at: Infinity, index: -1 }));
    frontier.copy = copy;
    this.#frontiersByTurn.move(frontier, turnOf(copy));
  }
}
