import { backoffMs } from '../../sdk/base/backoff.js';
import { now } from '../../sdk/base/time.js';
import type { PoolInfo } from '../../sdk/protocol/pools.js';

const MAX_DELAY_MS = 30_000;

/** A pool's failures, and the wait that they impose before its next start. */
export class RestartBackoff {
  failures = 0;
  last: PoolInfo['lastFailure'];
  /** How many generations of workers have failed in a row. */
  round = 0;
  #until = 0;

  constructor(readonly firstMs: number) {}

  get remainingMs(): number {
    return Math.max(Math.ceil(this.#until - now()), 0);
  }

  /** Workers that were started in the same round, and fail together, double the wait once. */
  fail(worker: { id: string; round: number }, reason: string): void {
    this.failures++;
    this.last = { worker: worker.id, reason, at: Date.now() };
    this.round = Math.max(this.round, worker.round + 1);
    this.#until = now() + backoffMs(this.round - 1, this.firstMs, Math.max(this.firstMs, MAX_DELAY_MS));
  }

  reset(): void {
    this.round = this.#until = 0;
  }
}
