import { Fifo } from '../../sdk/base/fifo.js';
import { afterTurn } from '../base/turn.js';
import type { Remainder } from './channel.js';

/** After this long at one peer's input, the others get a turn. */
const TURN_MS = 25;
/** A turn this long was of input that cannot be split, and its peer then waits for as long again. */
const LONG_MS = 100;
/** So that a process which was suspended in the middle of a turn does not take it out on the peer. */
const MAX_REST_MS = 10_000;

/** Node reads up to 2 MiB from one socket before it looks at the next, and all of that is one turn. */
let current: Share | undefined;
const endTurn = (): void => (current = undefined);

export interface Reading {
  receive(frame: Uint8Array): Remainder;
  /** Stops or starts taking bytes from the peer, as `resting` says. */
  restChanged(): void;
}

/** Keeps one peer's costly input to half of the event loop. Cheap input is never slowed, however much there is. */
export class Share {
  /** While it rests: what has been read from the socket and not handled. */
  #steps: Fifo<() => Remainder> | undefined;
  #startedAt = 0;

  constructor(readonly reading: Reading) {}

  get resting(): boolean {
    return this.#steps !== undefined;
  }

  get turnIsOver(): boolean {
    return performance.now() - this.#startedAt > TURN_MS;
  }

  receive(frame: Uint8Array): void {
    if (this.resting) return this.#keep(frame);
    if (current === undefined) afterTurn(endTurn);
    if (current !== this) this.#startedAt = performance.now();
    // oxlint-disable-next-line no-this-alias
    current = this;
    const remainder = this.reading.receive(frame);
    if (remainder !== undefined || this.turnIsOver) this.#rest(remainder);
  }

  /** Runs `step` behind all that has been read. */
  afterwards(step: () => Remainder): void {
    if (this.#steps === undefined) step();
    else this.#steps.push(step);
  }

  #keep(frame: Uint8Array): void {
    this.afterwards(() => this.reading.receive(frame));
  }

  #rest(remainder: Remainder): void {
    const tookMs = performance.now() - this.#startedAt;
    this.#steps ??= new Fifo();
    this.reading.restChanged();
    if (tookMs < LONG_MS) setImmediate(() => this.#goOn(remainder));
    else setTimeout(() => this.#goOn(remainder), Math.min(tookMs, MAX_REST_MS)).unref();
  }

  #goOn(remainder: Remainder): void {
    this.#startedAt = performance.now();
    for (let step; (step = remainder ?? this.#steps!.shift()) !== undefined;) {
      remainder = step();
      if (remainder !== undefined || this.turnIsOver) return this.#rest(remainder);
    }
    this.#steps = undefined;
    this.reading.restChanged();
  }
}
