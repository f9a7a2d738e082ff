import { Heap, type HeapEntry } from '../../sdk/base/heap.js';
import { type Queue, turnOf } from './queue.js';

interface Place extends HeapEntry {
  readonly queue: Queue;
}

/**
 * The queues that may have something for one consumer, by whose turn it is.
 *
 * A queue may have thousands of consumers, so it tells them only when it has a copy that is due sooner than any of
 * them thinks. That its head has gone, each finds out when it next looks.
 */
export class Lineup {
  isEmpty = true;
  /** Made at the first use, since most consumers never have mail waiting. */
  #places: Map<Queue, Place> | undefined = undefined;
  readonly #heap = new Heap<Place>();

  /** The queue whose head comes before all the others. */
  get first(): Queue | undefined {
    for (let place; (place = this.#heap.first) !== undefined;) {
      const { queue } = place;
      if (queue.head === undefined) {
        this.#dropEmpty(queue);
        continue;
      }
      const at = turnOf(queue.head);
      if (at === place.at) return queue;
      queue.latestKnown = Math.max(queue.latestKnown, at);
      this.#heap.move(place, at);
    }
    return undefined;
  }

  /** Notes that the queue has a copy with this turn. */
  add(queue: Queue, at: number): void {
    const known = this.#places?.get(queue);
    if (known !== undefined) return this.#heap.move(known, Math.min(at, known.at));
    const place = { at, index: -1, queue };
    (this.#places ??= new Map()).set(queue, place);
    this.#heap.add(place);
    this.isEmpty = false;
  }

  delete(queue: Queue): void {
    const place = this.#places?.get(queue);
    if (place === undefined) return;
    this.#places!.delete(queue);
    this.#heap.delete(place);
    this.isEmpty = this.#places!.size === 0;
  }

  /** Those that are not empty, in no order. */
  *[Symbol.iterator](): Iterator<Queue> {
    for (const queue of this.#places?.keys() ?? [])
      if (queue.head === undefined) this.#dropEmpty(queue);
      else yield queue;
  }

  #dropEmpty(queue: Queue): void {
    this.delete(queue);
    queue.latestKnown = Infinity;
  }
}
