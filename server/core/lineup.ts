import { Heap, type HeapEntry } from '../../sdk/base/heap.js';
import type { Address } from './address.js';
import type { Copy } from './message.js';
import { earlierOf, type Queue, turnOf } from './queue.js';

/** Before every turn, so that the lineup looks at the address again without being told more. */
const UNKNOWN = -Infinity;

/** A consumer, or a quota on behalf of its consumers. */
export interface Taker {
  readonly lineup: Lineup;
  /** Includes all that it takes from and that are not empty. */
  queuesAt(address: Address): readonly Queue[];
  takesFrom(queue: Queue): boolean;
}

/** One address in one lineup, at a turn that is no later than that of its first copy for the taker. */
class Place implements HeapEntry {
  at = Infinity;
  index = -1;
  nextListener: Place | undefined = undefined;

  constructor(
    readonly bulletin: Bulletin,
    readonly heap: Heap<Place>,
  ) {}
}

/**
 * Tells the lineups of an address's takers that mail waits. There may be thousands, so each is told little: the turn
 * of the first copy, and then `UNKNOWN` if an earlier one comes, after which it stops listening until it has looked.
 * That mail has gone, each finds out when it next looks.
 */
export class Bulletin {
  /** No lineup has the address at a later turn. Infinity if one may not have it at all. */
  latestKnown = Infinity;
  /** Made at the first use, since most addresses never have mail waiting. */
  #places: Place[] | undefined = undefined;
  #listener: Place | undefined = undefined;

  constructor(readonly address: Address) {}

  /** A copy with this turn has been queued. */
  announce(turn: number): void {
    if (turn >= this.latestKnown) return;
    this.latestKnown = turn;
    this.#places ??= this.#takePlaces();
    let place = this.#listener;
    this.#listener = undefined;
    for (let next; place !== undefined; place = next) {
      next = place.nextListener;
      const isNews = place.index < 0;
      if (isNews) this.listen(place);
      place.heap.move(place, isNews ? turn : UNKNOWN);
    }
  }

  listen(place: Place): void {
    place.nextListener = this.#listener;
    this.#listener = place;
  }

  /** The address's consumers, or their quotas, have changed. */
  renew(): void {
    for (const place of this.#places ?? []) place.heap.delete(place);
    this.#places = this.#listener = undefined;
    this.latestKnown = Infinity;
    for (const { head } of this.address.waiting) if (head !== undefined) this.announce(turnOf(head));
  }

  #takePlaces(): Place[] {
    const { consumers } = this.address;
    const takers: Taker[] = [...consumers, ...new Set(consumers.flatMap(({ meters }) => meters))];
    const places = takers.map(({ lineup }) => new Place(this, lineup.heapFor(this.address)));
    for (const place of places) this.listen(place);
    return places;
  }
}

/** The addresses that may have something for one taker, by whose turn it is. */
export class Lineup {
  readonly #plain = new Heap<Place>();
  /** Those whose mail begins sessions are apart, since a taker with no room for one passes over them all. */
  #opening: Heap<Place> | undefined = undefined;

  constructor(readonly taker: Taker) {}

  /** No fewer than the addresses that have mail. */
  get size(): number {
    return this.#plain.entries.length + (this.#opening?.entries.length ?? 0);
  }

  /** The head that comes before all the others. */
  get first(): Copy | undefined {
    return earlierOf(this.#firstIn(this.#plain), this.firstOpener);
  }

  get firstOpener(): Copy | undefined {
    return this.#opening && this.#firstIn(this.#opening);
  }

  /** Those that are not empty, in no order. */
  get queues(): Queue[] {
    return [...this.plainQueues, ...this.#queuesIn(this.#opening)];
  }

  /** Less those whose mail begins sessions. */
  get plainQueues(): Queue[] {
    return this.#queuesIn(this.#plain);
  }

  heapFor({ opens }: Address): Heap<Place> {
    return opens ? (this.#opening ??= new Heap()) : this.#plain;
  }

  /** The earliest of the copies that `pick` finds in the queues. It is not shown those that begin after one it found. */
  earliest(pick: (queue: Queue) => Copy | undefined, withOpeners = true): Copy | undefined {
    const first = this.#earliestIn(this.#plain, pick, undefined);
    return withOpeners && this.#opening !== undefined ? this.#earliestIn(this.#opening, pick, first) : first;
  }

  #firstIn(heap: Heap<Place>): Copy | undefined {
    for (let place; (place = heap.first) !== undefined;) {
      const head = this.#look(place);
      if (head !== undefined && place.index === 0) return head;
    }
    return undefined;
  }

  #queuesIn(heap: Heap<Place> | undefined): Queue[] {
    return (heap?.entries ?? [])
      .flatMap(({ bulletin }) => this.taker.queuesAt(bulletin.address))
      .filter((queue) => this.#hasMail(queue));
  }

  #earliestIn(
    { entries }: Heap<Place>,
    pick: (queue: Queue) => Copy | undefined,
    first: Copy | undefined,
  ): Copy | undefined {
    const seen: Place[] = [];
    for (let index, pending = [0]; (index = pending.pop()) !== undefined;) {
      const place = entries[index];
      if (place === undefined || (first !== undefined && place.at > turnOf(first))) continue;
      for (const queue of this.taker.queuesAt(place.bulletin.address))
        if (this.#hasMail(queue)) first = earlierOf(first, pick(queue));
      seen.push(place);
      pending.push(2 * index + 2, 2 * index + 1);
    }
    for (const place of seen) this.#look(place);
    return first;
  }

  /** Brings the place up to date, and returns its address's first copy for the taker. */
  #look(place: Place): Copy | undefined {
    const { bulletin } = place;
    let head: Copy | undefined;
    for (const queue of this.taker.queuesAt(bulletin.address))
      if (this.#hasMail(queue)) head = earlierOf(head, queue.head);
    const at = head === undefined ? Infinity : turnOf(head);
    if (at === place.at) return head;
    if (place.at === UNKNOWN) bulletin.listen(place);
    bulletin.latestKnown = Math.max(bulletin.latestKnown, at);
    if (head === undefined) place.heap.delete(place);
    else place.heap.move(place, at);
    return head;
  }

  #hasMail(queue: Queue): boolean {
    return queue.head !== undefined && this.taker.takesFrom(queue);
  }
}
