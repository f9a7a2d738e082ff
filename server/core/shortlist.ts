import type { Consumer } from './service.js';
import { noteRoom, Standings } from './standings.js';

/** Finds the least loaded of some consumers that a reflex has listed, without looking at the busy ones. */
export class Shortlist {
  readonly #standings: Standings;
  #next = 0;

  /** At least one. */
  constructor(readonly consumers: readonly Consumer[]) {
    // Or one that stays busy would keep every earlier list from being collected.
    for (const { service } of consumers) noteRoom(service);
    this.#standings = new Standings(
      consumers,
      consumers.map(() => 0),
    );
  }

  /** The seat of a free one that passes the test. Equals take turns. */
  best(passes: (seat: number) => boolean): number | undefined {
    const standings = this.#standings;
    const failed: number[] = [];
    try {
      for (let recorded; (recorded = standings.lowest) < Infinity;) {
        const seat = standings.lowestFrom(this.#next);
        const { isFree, load } = this.consumers[seat]!;
        if (!isFree || load > recorded) {
          standings.demote(seat, isFree ? load : Infinity);
        } else if (passes(seat)) {
          this.#next = (seat + 1) % this.consumers.length;
          return seat;
        } else {
          failed.push(seat);
          standings.set(seat, Infinity);
        }
      }
      return undefined;
    } finally {
      // The test is a reflex's, and may throw.
      for (const seat of failed) standings.set(seat, 0);
    }
  }
}
