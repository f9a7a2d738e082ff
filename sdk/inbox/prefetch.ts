/** How much work a quick handler keeps at hand. */
const AHEAD_MS = 5;
const QUICK_MS = 0.5;
const SLOW_MS = 20;
const SAMPLE = 16;
const MAX_PREFETCH = 1024;

/**
 * Decides how many messages to hold beyond an event's `concurrency`. A quick handler would otherwise spend its time
 * waiting for the network; a slow one holds none, so that its mail stays on the server for whoever is free first.
 */
export class Prefetch {
  count = 0;
  #runs = 0;
  #totalMs = 0;
  #untimed = 0;

  /** Whether to time the next run. Where many run at once a few stand for all, since the clock is slow to read. */
  times(concurrency: number): boolean {
    if (++this.#untimed * SAMPLE < concurrency) return false;
    this.#untimed = 0;
    return true;
  }

  /** Takes the duration of one run, and says what the server should now be told. */
  observe(ms: number, concurrency: number): 'nothing' | 'count' | 'recall' {
    if (ms > SLOW_MS && this.count > 0) return 'recall';
    this.#totalMs += ms;
    if (++this.#runs < SAMPLE) return 'nothing';
    const averageMs = this.#totalMs / this.#runs;
    this.#runs = this.#totalMs = 0;
    const wanted = Math.min(MAX_PREFETCH, Math.floor((AHEAD_MS * concurrency) / averageMs));
    if (this.count > 0 && averageMs > AHEAD_MS) return 'recall';
    if (averageMs > QUICK_MS || wanted <= this.count * 1.5) return 'nothing';
    this.count = wanted;
    return 'count';
  }

  reset(): void {
    this.count = this.#runs = this.#totalMs = 0;
  }
}

/** A message that has waited here this long goes back to the server. */
export const RECALL_MS = SLOW_MS;
