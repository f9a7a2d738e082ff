import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Eventually } from '../core/model/policy.js';

const TURN_MS = 10;

/** Runs one connection's costly calls in order, and lets other connections go on between them. */
export class Turns {
  #spentMs = 0;
  #waiting = 0;
  #last: Promise<unknown> = Promise.resolve();

  /** Runs `work` at once if it can. Nothing starts until work that is `alone` has ended, for it may hold much memory. */
  take<T>(work: () => Eventually<T>, alone: boolean): Eventually<T> {
    if (this.#waiting === 0 && this.#spentMs < TURN_MS) {
      const result = this.#timed(work);
      if (alone && result instanceof Promise) this.#queueBehind(result);
      return result;
    }
    // In an array, so that starting is told apart from ending.
    const started = this.#last.then(async () => {
      await nextTurn();
      this.#spentMs = 0;
      return [this.#timed(work)] as const;
    });
    const result = started.then(([value]) => value);
    this.#queueBehind(alone ? result : started);
    return result;
  }

  #queueBehind(step: Promise<unknown>): void {
    const done = () => this.#waiting--;
    this.#waiting++;
    this.#last = step.then(done, done);
  }

  #timed<T>(work: () => T): T {
    const start = performance.now();
    try {
      return work();
    } finally {
      this.#spentMs += performance.now() - start;
    }
  }
}
