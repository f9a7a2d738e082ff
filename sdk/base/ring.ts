/**
 * Items by number, where numbers rise and most items leave soon. A Map under that churn keeps its outgrown tables
 * reachable, and with them everything that has passed through, which made collecting garbage the largest cost.
 */
export class Ring<T> {
  size = 0;
  #items: (T | undefined)[] = [undefined, undefined];
  /** Those that were still here when the ring came round to their place. */
  #stragglers: Map<number, T> | undefined;

  constructor(readonly numberOf: (item: T) => number) {}

  get(number: number): T | undefined {
    const item = this.#items[number & (this.#items.length - 1)];
    return item !== undefined && this.numberOf(item) === number ? item : this.#stragglers?.get(number);
  }

  add(item: T): void {
    if (++this.size * 2 > this.#items.length) this.#grow();
    const place = this.numberOf(item) & (this.#items.length - 1);
    const straggler = this.#items[place];
    if (straggler !== undefined) (this.#stragglers ??= new Map()).set(this.numberOf(straggler), straggler);
    this.#items[place] = item;
  }

  delete(item: T): boolean {
    const number = this.numberOf(item);
    const place = number & (this.#items.length - 1);
    if (this.#items[place] === item) this.#items[place] = undefined;
    else if (this.#stragglers?.get(number) === item) this.#stragglers.delete(number);
    else return false;
    this.size--;
    return true;
  }

  /** Lowest number first. */
  all(): T[] {
    const items = [...(this.#stragglers?.values() ?? []), ...this.#items.filter((item) => item !== undefined)];
    return items.sort((a, b) => this.numberOf(a) - this.numberOf(b));
  }

  #grow(): void {
    const items = Array.from<T | undefined>({ length: this.#items.length * 2 });
    for (const item of this.#items) if (item !== undefined) items[this.numberOf(item) & (items.length - 1)] = item;
    this.#items = items;
  }
}

export const seqOf = ({ seq }: { seq: number }): number => seq;
