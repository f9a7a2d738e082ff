import { afterTurn } from '../base/turn.js';

/** How much of one turn of the event loop may go on bodies before costly checks wait for turns of their own. */
const TURN_MS = 20;

/** The time that slow work on bodies has taken. Ordinary arrivals never come here, and so cost no look at the clock. */
class Effort {
  ms = 0;
  /** What `ms` was before this turn's first work, if it has had any. */
  #turnBeganAt: number | undefined;

  get turnIsSpent(): boolean {
    return this.ms - (this.#turnBeganAt ?? this.ms) > TURN_MS;
  }

  readonly endTurn = (): void => (this.#turnBeganAt = undefined);

  /** Counts the time of `work`, and only once if some of it is measured by itself. */
  measure<T>(work: () => T): T {
    if (this.#turnBeganAt === undefined) afterTurn(this.endTurn);
    this.#turnBeganAt ??= this.ms;
    const before = this.ms;
    const start = performance.now();
    try {
      return work();
    } finally {
      this.ms = before + performance.now() - start;
    }
  }
}

/** For the whole process, as the event loop is. */
export const effort = new Effort();
