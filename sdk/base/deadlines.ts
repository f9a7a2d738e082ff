import { Heap, type HeapEntry } from './heap.js';
import { now } from './time.js';

/** Timers stop while the machine sleeps, so the clock is read at least this often. */
const MAX_WAIT_MS = 1000;
const BATCH_MS = 10;

export interface Deadline<T> extends HeapEntry {
  readonly at: number;
  readonly item: T;
  /** Those for one time come due in the order that they were added. */
  readonly serial: number;
}

const isEarlier = (a: Deadline<unknown>, b: Deadline<unknown>) => (a.at - b.at || a.serial - b.serial) < 0;

/** Any number of deadlines on one timer, because a timer per message costs more than routing the message. */
export class Deadlines<T> {
  readonly #heap = new Heap<Deadline<T>>(isEarlier);
  readonly #onDue: (item: T) => void;
  readonly #now: () => number;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #timerAt = Infinity;
  #added = 0;
  #stopped = false;

  constructor(onDue: (item: T) => void, clock = now) {
    this.#onDue = onDue;
    this.#now = clock;
  }

  add(at: number, item: T): Deadline<T> {
    const deadline = { at, item, serial: this.#added++, index: -1 };
    this.#heap.update(deadline);
    if (at < this.#timerAt) this.#arm(at);
    return deadline;
  }

  cancel(deadline: Deadline<T> | undefined): void {
    if (deadline !== undefined) this.#heap.delete(deadline);
  }

  /** Undoes `stop`. */
  start(): void {
    this.#stopped = false;
    this.#arm(0);
  }

  stop(): void {
    this.#stopped = true;
    clearTimeout(this.#timer);
  }

  #arm(at: number): void {
    if (this.#stopped) return;
    clearTimeout(this.#timer);
    this.#timerAt = at;
    this.#timer = setTimeout(() => this.#fire(), Math.min(Math.max(0, Math.ceil(at - this.#now())), MAX_WAIT_MS));
  }

  #fire(): void {
    const time = this.#now();
    // A bounded batch, so that a million deadlines at one instant leave the sockets their turn.
    while (!this.#stopped && this.#now() < time + BATCH_MS) {
      const { first } = this.#heap;
      if (first === undefined || first.at > time) break;
      this.cancel(first);
      this.#onDue(first.item);
    }
    this.#timerAt = Infinity;
    if (this.#heap.first !== undefined) this.#arm(this.#heap.first.at);
  }
}
