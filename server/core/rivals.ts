import type { Address } from './address.js';
import { FEW } from './cohort.js';
import type { Copy } from './message.js';
import type { Queue } from './queue.js';
import { Ranking } from './ranking.js';
import type { Consumer } from './service.js';
import { Sieve } from './sieve.js';

/** A ranking costs as much as several searches, and consumers that have just changed may change again. */
const SEARCHES_BEFORE_RANKING = 4;

/** Chooses among the consumers of one address: by highest priority, then least load, and equals take turns. */
export class Rivals {
  /** The position at which the last search ended. */
  #found = 0;
  #searches = 0;
  #ranking: Ranking | undefined = undefined;
  /** For when more crowds halt them than the ranking can keep apart. */
  #sieve: Sieve | undefined = undefined;
  #areMostHalted = false;

  constructor(readonly address: Address) {}

  /** Of those that can take the copy. Only one without a rival can prefetch, so a free handler always comes first. */
  best(copy: Copy, windowBytes: number): Consumer | undefined {
    const { crew, opens, prefetched } = this.address;
    const { working } = crew;
    const { next } = copy.queue.rotation;
    const start = next < working.length ? next : 0;
    // Other addresses may share the ranking, and do not wait for this one's prefetcher.
    if (working.length <= FEW || prefetched !== undefined || ++this.#searches <= SEARCHES_BEFORE_RANKING)
      return working[(this.#found = search(working, start, copy, windowBytes))];
    if (!this.#areMostHalted) {
      const ranking = (this.#ranking ??= Ranking.of(working, opens));
      const found = ranking.search(start, copy, windowBytes);
      if (found !== undefined) return ranking.consumers[(this.#found = found)];
    }
    return working[(this.#found = this.#searchUnhalted(working, start, copy, windowBytes))];
  }

  /** Puts the one that `best` has just given behind its equals. */
  rotate(queue: Queue): void {
    queue.rotation.next = this.#found + 1;
  }

  /** The address's consumers have changed. */
  renew(): void {
    this.#ranking?.release();
    this.#ranking = this.#sieve = undefined;
    this.#areMostHalted = false;
    this.#searches = 0;
  }

  #searchUnhalted(working: readonly Consumer[], start: number, copy: Copy, windowBytes: number): number {
    const positions = (this.#sieve ??= new Sieve(working)).unhalted(copy);
    this.#areMostHalted = positions.length < working.length / FEW;
    const unhalted = positions.map((position) => working[position]!);
    const firstInTurn = positions.findLastIndex((position) => position < start) + 1;
    return positions[search(unhalted, firstInTurn, copy, windowBytes)] ?? working.length;
  }
}

/** The position of the best, or one past the last. */
function search(consumers: readonly Consumer[], start: number, copy: Copy, windowBytes: number): number {
  let best: Consumer | undefined;
  let found = consumers.length;
  for (let left = consumers.length, position = start; left > 0; left--, position++) {
    if (position === consumers.length) position = 0;
    const consumer = consumers[position]!;
    if ((best !== undefined && !isBetter(consumer, best)) || !consumer.canTake(copy, windowBytes)) continue;
    best = consumer;
    found = position;
    if (best.held === 0 && best.service.priority === consumers[0]!.service.priority) break;
  }
  return found;
}

function isBetter(a: Consumer, b: Consumer): boolean {
  return a.service.priority === b.service.priority ? a.load < b.load : a.service.priority > b.service.priority;
}
