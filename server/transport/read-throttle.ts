import { Fifo } from '../../sdk/base/fifo.js';
import { TimeSlice } from '../base/time-slice.js';
import { afterTurn } from '../base/turn.js';
import type { Remainder } from './channel.js';

/** After this long at one peer's input, the others are read. */
const SLICE_MS = 25;
/** A slice this long was of input that cannot be split, and its peer then waits for as long again. */
const LONG_MS = 100;

/** Node reads up to 2 MiB from one socket before it looks at the next, and all of that is one slice. */
let current: ReadThrottle | undefined;
const endSlice = (): void => (current = undefined);

export interface ThrottledReader {
  receive(frame: Uint8Array): Remainder;
  /** Stops or starts taking bytes from the peer, as `paused` says. */
  pauseChanged(): void;
}

/** Keeps one peer's costly input to half of the event loop. Cheap input is never slowed, however much there is. */
export class ReadThrottle {
  /** While it is paused: what has been read from the socket and not handled. */
  #steps: Fifo<() => Remainder> | undefined;
  readonly #slice = new TimeSlice(SLICE_MS);

  constructor(readonly reader: ThrottledReader) {}

  get paused(): boolean {
    return this.#steps !== undefined;
  }

  get sliceIsOver(): boolean {
    return this.#slice.isOver;
  }

  receive(frame: Uint8Array): void {
    if (this.paused) return this.#keep(frame);
    if (current === undefined) afterTurn(endSlice);
    if (current !== this) this.#slice.start();
    // oxlint-disable-next-line no-this-alias
    current = this;
    const remainder = this.reader.receive(frame);
    if (remainder !== undefined || this.sliceIsOver) this.#pause(remainder);
  }

  /** Runs `step` behind all that has been read. */
  afterwards(step: () => Remainder): void {
    if (this.#steps === undefined) step();
    else this.#steps.push(step);
  }

  #keep(frame: Uint8Array): void {
    this.afterwards(() => this.reader.receive(frame));
  }

  #pause(remainder: Remainder): void {
    const tookMs = this.#slice.elapsedMs;
    this.#steps ??= new Fifo();
    this.reader.pauseChanged();
    void this.#slice.next(tookMs < LONG_MS ? 0 : tookMs).then(() => this.#resume(remainder));
  }

  #resume(remainder: Remainder): void {
    for (let step; (step = remainder ?? this.#steps!.shift()) !== undefined;) {
      remainder = step();
      if (remainder !== undefined || this.sliceIsOver) return this.#pause(remainder);
    }
    this.#steps = undefined;
    this.reader.pauseChanged();
  }
}
