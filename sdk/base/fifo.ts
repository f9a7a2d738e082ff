/** A queue whose `shift` costs the same at any length. */
export class Fifo<T> {
  #items: (T | undefined)[] = [];
  #head = 0;
  #tail = 0;

  get length(): number {
    return this.#tail - this.#head;
  }

  at(index: number): T | undefined {
    return this.#items[this.#head + index];
  }

  push(item: T): void {
    this.#items[this.#tail++] = item;
  }

  shift(): T | undefined {
    const items = this.#items;
    if (this.#head === this.#tail) return undefined;
    const item = items[this.#head];
    items[this.#head++] = undefined;
    if (this.#head >= 256 && this.#head * 2 >= this.#tail) this.#restart(this.toArray());
    // One that is mostly empty keeps to its first places, and so neither grows nor leaves the cache.
    else if (this.#head === this.#tail) this.#head = this.#tail = 0;
    return item;
  }

  toArray(): T[] {
    return this.#items.slice(this.#head, this.#tail) as T[];
  }

  /** Empties the queue and returns what it held. */
  drain(): T[] {
    const items = this.toArray();
    this.#restart([]);
    return items;
  }

  #restart(items: T[]): void {
    this.#items = items;
    this.#head = 0;
    this.#tail = items.length;
  }
}
