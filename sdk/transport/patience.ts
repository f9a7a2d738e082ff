import { MAX_TIMER_MS } from '../base/time.js';
import { MISSED_HEARTBEATS } from '../protocol/operations.js';

/** How long a session waits before it takes silence for failure. */
export interface Patience {
  openMs: number;
  heartbeats: number;
}

export const USUAL_PATIENCE: Patience = { openMs: 3000, heartbeats: MISSED_HEARTBEATS };
const SLOW_OPEN_MS = 15_000;
const MAX_HEARTBEATS = 48;

/** A short wait finds a dead link soon, and a long one lets a slow link work. This chooses between them. */
export class PatienceRule {
  /** The URLs whose last attempt had the short wait. */
  readonly #hurried = new Set<string>();
  #heartbeats = MISSED_HEARTBEATS;

  /** The waits to open take turns, unless there is nothing else to try or to use. */
  forAttempt(url: string, isLastHope: boolean, connectTimeoutMs = 0): Patience {
    const isPatient = this.#hurried.delete(url) || isLastHope;
    if (!isPatient) this.#hurried.add(url);
    const slowMs = Math.min(Math.max(SLOW_OPEN_MS, connectTimeoutMs), MAX_TIMER_MS);
    return { openMs: isPatient ? slowMs : USUAL_PATIENCE.openMs, heartbeats: this.#heartbeats };
  }

  reached(urls: readonly string[]): void {
    for (const url of urls) this.#hurried.delete(url);
  }

  /** A page cannot see a frame until it is whole, and the frame that it gave up on will come again. */
  ended(mayBeSlow: boolean): void {
    this.#heartbeats = mayBeSlow ? Math.min(this.#heartbeats * 4, MAX_HEARTBEATS) : MISSED_HEARTBEATS;
  }
}
