import { TimeSlice } from '../base/time-slice.js';
import { afterTurn } from '../base/turn.js';
import type { Eventually } from '../core/model/policy.js';

const SLICE_MS = 10;

/** Runs one connection's costly calls in order, and lets other connections go on between them. */
export class ScanQueue {
  readonly #slice = new TimeSlice(SLICE_MS);
  #isSliceOpen = false;
  #waiting = 0;
  #last: Promise<unknown> = Promise.resolve();

  /** Runs `work` at once if it can. Nothing starts until work that is `alone` has ended, for it may hold much memory. */
  run<T>(work: () => Eventually<T>, alone: boolean): Eventually<T> {
    if (!this.#isSliceOpen) this.#openSlice();
    if (this.#waiting === 0 && !this.#slice.isOver) {
      const result = work();
      if (alone && result instanceof Promise) this.#queueBehind(result);
      return result;
    }
    // In an array, so that starting is told apart from ending.
    const started = this.#last.then(() => this.#slice.next()).then(() => [work()] as const);
    const result = started.then(([value]) => value);
    this.#queueBehind(alone ? result : started);
    return result;
  }

  /** The calls that come in one turn of the event loop share a slice. */
  #openSlice(): void {
    this.#isSliceOpen = true;
    this.#slice.start();
    afterTurn(() => (this.#isSliceOpen = false));
  }

  #queueBehind(step: Promise<unknown>): void {
    const done = () => this.#waiting--;
    this.#waiting++;
    this.#last = step.then(done, done);
  }
}
