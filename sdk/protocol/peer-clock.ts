import { now } from '../base/time.js';

/** Readings count for up to two of these, so that clocks which drift apart are followed. */
const WINDOW_MS = 15_000;

/**
 * Says when the other end wrote what is being read, so that time spent in the network or in front of a paused
 * process counts against a message's time limit. The quickest reading is taken to have had no delay, so it errs late.
 */
export class PeerClock {
  /** By this end's clock, or undefined if the other end gives no readings. */
  writtenAt: number | undefined;
  #windowEnd = 0;
  #offset = Infinity;
  #earlierOffset = Infinity;

  read(peerTime: number): void {
    // By the peer's time, so that frames which have waited out a long pause stay in the window that they came from.
    if (peerTime >= this.#windowEnd) {
      this.#windowEnd = peerTime + WINDOW_MS;
      this.#earlierOffset = this.#offset;
      this.#offset = Infinity;
    }
    // By the steady clock, or a step of this end's clock would look like a delay.
    const offset = performance.now() - peerTime;
    this.#offset = Math.min(this.#offset, offset);
    this.writtenAt = now() - (offset - Math.min(this.#offset, this.#earlierOffset));
  }
}
