import { afterTurn } from '../base/turn.js';
import type { Partition } from './partition.js';
import type { Service } from './service.js';

/** A consumer that holds less than this, with its next body, never waits here. A power of two. */
export const LIGHT_BYTES = 16 * 1024;
const REVIEW_MS = 10;

/** What the transport knows of the output that peers have yet to take. */
export interface Unsent {
  /** May be too high, until `review`. */
  readonly total: number;
  /** Measures again, and drops the peers that have stopped reading. */
  review(): void;
}

/** Holds heavy deliveries back at half of `limits.outputBytes`, so that receivers who read never take it to the whole. */
export class Outflow {
  unsent: Unsent = { total: 0, review() {} };
  /** Handed over in this turn, and perhaps in no socket yet. */
  #fresh = 0;
  /** With the size that each waits to be sent, longest waiting first. */
  readonly #waiting = new Map<Service, number>();
  #timer: NodeJS.Timeout | undefined;

  constructor(readonly core: Partition) {}

  /** Counts a body as on its way to the service. If there is no room, stalls the service until there is. */
  admits(service: Service, size: number): boolean {
    if (this.#fits(size)) {
      if (this.#fresh === 0) afterTurn(this.#endTurn);
      this.#fresh += size;
      return true;
    }
    service.stalls++;
    this.#waiting.set(service, size);
    this.#timer ??= setTimeout(this.#review, REVIEW_MS).unref();
    return false;
  }

  #fits(size: number): boolean {
    const held = this.unsent.total + this.#fresh;
    return held === 0 || held + size <= this.core.limits.outputBytes / 2;
  }

  readonly #endTurn = (): void => void (this.#fresh = 0);

  readonly #review = (): void => {
    if (this.core.stopped) return;
    this.unsent.review();
    for (const [service, size] of Array.from(this.#waiting)) {
      if (service.attachment !== undefined && !this.#fits(size)) break;
      this.#waiting.delete(service);
      service.stalls--;
      this.core.dispatcher.wake(service);
    }
    this.#timer = this.#waiting.size > 0 ? this.#timer!.refresh() : undefined;
  };
}
