import { Deadlines } from '../../../sdk/base/deadlines.js';
import { Conditions } from '../../../sdk/base/time.js';
import type { Logger } from '../../base/log.js';
import type { Limits } from '../../config/limits.js';
import type { Policy } from './policy.js';

/** What every part of a partition shares: its settings, its reflexes, its timers, and whether it is stopping. */
export class Runtime {
  /** Set before recovery, and swapped while somebody traces. */
  policy!: Policy;
  /** Shutting down: what is under way may finish, and nothing new starts. */
  draining = false;
  stopped = false;
  /** Its memory is not whole yet, so no timer fires and no mail moves. */
  recovering = false;
  readonly conditions = new Conditions();
  readonly #deadlines: { start(): void; stop(): void }[] = [];

  constructor(
    readonly limits: Limits,
    readonly log: Logger,
  ) {}

  /** Deadlines that end with `stop`. */
  deadlines<T>(onDue: (item: T) => void, clock?: () => number): Deadlines<T> {
    const deadlines = new Deadlines(onDue, clock);
    this.#deadlines.push(deadlines);
    return deadlines;
  }

  async whileRecovering(recover: () => Promise<void>): Promise<void> {
    this.recovering = true;
    for (const deadlines of this.#deadlines) deadlines.stop();
    await recover();
    this.recovering = false;
    if (!this.stopped) for (const deadlines of this.#deadlines) deadlines.start();
  }

  /** Resolves after `ms`, or as soon as the partition has stopped. */
  sleep(ms: number): Promise<void> {
    return this.conditions.within(ms, () => this.stopped);
  }

  stop(): void {
    this.draining = this.stopped = true;
    for (const deadlines of this.#deadlines) deadlines.stop();
    this.conditions.check();
  }
}
