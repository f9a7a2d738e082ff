/** A map of at most `max` entries, which drops the one that has gone longest without a `get` or `set`. */
export class Lru<K, V> {
  /** Least recently used first. */
  readonly #entries = new Map<K, V>();

  constructor(readonly max: number) {}

  get size(): number {
    return this.#entries.size;
  }

  get(key: K): V | undefined {
    const value = this.#entries.get(key);
    if (value !== undefined) this.set(key, value);
    return value;
  }

  set(key: K, value: V): void {
    this.#entries.delete(key);
    this.#entries.set(key, value);
    if (this.#entries.size > this.max) this.evict();
  }

  delete(key: K): boolean {
    return this.#entries.delete(key);
  }

  /** Drops the least recently used entry, and returns its value. */
  evict(): V | undefined {
    const [oldest] = this.#entries;
    if (oldest !== undefined) this.#entries.delete(oldest[0]);
    return oldest?.[1];
  }
}
