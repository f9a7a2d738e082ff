import type { Metrics } from './api.js';

const MAX_METRICS = 256;
/** A call is timed for about this much time in hooks, so slow hooks are timed always and quick ones seldom. */
const TIMED_EVERY_MS = 0.2;
const MAX_UNTIMED_CALLS = 64;

/** What one entry keeps from version to version. */
export class ReflexStats {
  readonly state: Record<string, unknown> = {};
  calls = 0;
  refusals = 0;
  failures = 0;
  timeMs = 0;
  /** Hook calls to go until one is timed, and how many that one stands for. */
  untimed = 0;
  #weight = 1;
  readonly values = new Map<string, number>();

  readonly metrics: Metrics = {
    count: (name, by = 1) => this.metrics.set(name, (this.values.get(name) ?? 0) + by),
    set: (name, value) => {
      if (!this.values.has(name) && (this.values.size >= MAX_METRICS || !/^[a-z_]\w{0,63}$/i.test(name))) {
        throw new Error(`a reflex has at most ${MAX_METRICS} metrics, named with letters, digits and "_"`);
      }
      this.values.set(name, value);
    },
  };

  /** Starts timing the next call. Returns what ends that. */
  time(): () => void {
    const weight = this.#weight;
    const startedAt = performance.now();
    this.untimed = 0;
    this.#weight = 1;
    return () => {
      const tookMs = performance.now() - startedAt;
      this.timeMs += tookMs * weight;
      if (this.#weight > 1) return;
      // At random, or hooks that alternate would always have the same one timed.
      this.untimed = Math.floor(Math.random() * Math.min(TIMED_EVERY_MS / tookMs, MAX_UNTIMED_CALLS));
      this.#weight = this.untimed + 1;
    };
  }
}
