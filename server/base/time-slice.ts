import { setImmediate, setTimeout } from 'node:timers/promises';

/** So that a process which was suspended in the middle of a slice does not make the work wait as long again. */
const MAX_PAUSE_MS = 10_000;

/** Bounds how long one party's work holds the event loop at a stretch. */
export class TimeSlice {
  #startedAt = 0;
  #next: Promise<void> | undefined;

  constructor(readonly lengthMs: number) {}

  start(): void {
    this.#startedAt = performance.now();
  }

  get elapsedMs(): number {
    return performance.now() - this.#startedAt;
  }

  get isOver(): boolean {
    return this.elapsedMs > this.lengthMs;
  }

  /**
   * Lets others run for one turn of the event loop, or for `pauseMs`, and then starts the next slice. Tasks that wait
   * together share that slice, or a turn would last for one slice each.
   */
  next(pauseMs = 0): Promise<void> {
    return (this.#next ??= this.#startAfter(pauseMs));
  }

  async #startAfter(pauseMs: number): Promise<void> {
    await (pauseMs < 1 ? setImmediate() : setTimeout(Math.min(pauseMs, MAX_PAUSE_MS), undefined, { ref: false }));
    this.#next = undefined;
    this.start();
  }
}
