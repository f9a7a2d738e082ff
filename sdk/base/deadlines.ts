import { MAX_TIMER_MS, now } from './time.js';

export interface Deadline<T> {
  readonly at: number;
  readonly item: T;
  /** The place in the heap, or -1 once it has fired or been cancelled. */
  index: number;
}

/** Any number of deadlines on one timer, because a timer per message costs more than routing the message. */
export class Deadlines<T> {
  readonly #heap: Deadline<T>[] = [];
  readonly #onDue: (item: T) => void;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #timerAt = Infinity;
  #stopped = false;

  constructor(onDue: (item: T) => void) {
    this.#onDue = onDue;
  }

  add(at: number, item: T): Deadline<T> {
    const deadline = { at, item, index: this.#heap.length };
    this.#heap.push(deadline);
    this.#rise(deadline);
    if (at < this.#timerAt) this.#arm(at);
    return deadline;
  }

  cancel(deadline: Deadline<T> | undefined): void {
    if (deadline === undefined || deadline.index < 0) return;
    const last = this.#heap.pop()!;
    if (last !== deadline) {
      this.#place(last, deadline.index);
      this.#sink(last);
      this.#rise(last);
    }
    deadline.index = -1;
  }

  stop(): void {
    this.#stopped = true;
    clearTimeout(this.#timer);
  }

  #arm(at: number): void {
    if (this.#stopped) return;
    clearTimeout(this.#timer);
    this.#timerAt = at;
    this.#timer = setTimeout(() => this.#fire(), Math.min(Math.max(0, Math.ceil(at - now())), MAX_TIMER_MS));
  }

  #fire(): void {
    const time = now();
    // A bounded batch, so that a million deadlines at one instant leave the sockets their turn.
    for (let left = 4096; left > 0 && !this.#stopped; left--) {
      const first = this.#heap[0];
      if (first === undefined || first.at > time) break;
      this.cancel(first);
      this.#onDue(first.item);
    }
    this.#timerAt = Infinity;
    if (this.#heap.length > 0) this.#arm(this.#heap[0]!.at);
  }

  #place(deadline: Deadline<T>, index: number): void {
    this.#heap[index] = deadline;
    deadline.index = index;
  }

  #rise(deadline: Deadline<T>): void {
    while (deadline.index > 0) {
      const parent = this.#heap[(deadline.index - 1) >> 1]!;
      if (parent.at <= deadline.at) return;
      this.#swap(parent, deadline);
    }
  }

  #sink(deadline: Deadline<T>): void {
    const heap = this.#heap;
    for (let left = deadline.index * 2 + 1; left < heap.length; left = deadline.index * 2 + 1) {
      const child = heap[left + 1 < heap.length && heap[left + 1]!.at < heap[left]!.at ? left + 1 : left]!;
      if (deadline.at <= child.at) return;
      this.#swap(child, deadline);
    }
  }

  #swap(a: Deadline<T>, b: Deadline<T>): void {
    const index = a.index;
    this.#place(a, b.index);
    this.#place(b, index);
  }
}
