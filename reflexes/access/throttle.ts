import type { Rejection } from 'reflexmq/reflex';

const MAX_KEYS = 100_000;

export type Failures = Map<string, { guesses: Set<unknown>; until: number }>;

/** Counts different guesses in a window that starts with the first. */
export class Throttle {
  constructor(
    /** In the order that their windows end. */
    readonly failures: Failures,
    readonly windowMs: number,
  ) {}

  /** Refuses once `key` has made `limit` guesses, unless `guess` is one of them. */
  refusal(key: string, limit: number, guess?: string): Rejection | undefined {
    const record = this.failures.get(key);
    if (record === undefined || record.guesses.size < limit || record.guesses.has(guess)) return undefined;
    const retryAfterMs = Math.ceil(record.until - performance.now());
    return retryAfterMs > 0 ? { reject: 'too many logins have failed', retryAfterMs } : undefined;
  }

  /** Without a `guess`, each call counts. */
  count(key: string, guess: unknown = Symbol()): void {
    const now = performance.now();
    for (const [oldest, { until }] of this.failures) {
      if (until > now && this.failures.size < MAX_KEYS) break;
      this.failures.delete(oldest);
    }
    // After a reload that shortens the window, one that has ended can hide behind one that has not.
    if ((this.failures.get(key)?.until ?? now) <= now) this.failures.delete(key);
    const record = this.failures.get(key) ?? { guesses: new Set(), until: now + this.windowMs };
    record.guesses.add(guess);
    this.failures.set(key, record);
  }

  forgive(key: string, guess: string): void {
    const guesses = this.failures.get(key)?.guesses;
    if (guesses?.delete(guess) && guesses.size === 0) this.failures.delete(key);
  }
}
