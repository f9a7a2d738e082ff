import type { Consumer } from './service.js';
import { Standings } from './standings.js';

/** Finds the least loaded of some consumers that a reflex has listed, without looking at the busy ones. */
export class Shortlist {
  readonly #standings: Standings;
  #next = 0;

  /** At least one. */
  constructor(
    readonly consumers: readonly Consumer[],
    /** Only those with room for a session count as free. */
    readonly opens: boolean,
  ) {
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
        const { isFree, service, load } = this.consumers[seat]!;
        const standing = isFree && (!this.opens || service.takesSessions) ? load : Infinity;
        if (standing > recorded) {
          standings.demote(seat, standing);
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
