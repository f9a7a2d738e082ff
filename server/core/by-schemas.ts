import { exclusionKey } from './queue.js';
import type { Validator } from './schemas.js';

/** Which schemas refuse a message is up to its sender, so the sets of them could be very many. */
const MAX_SETS = 64;

/** A small cache of what is kept for each set of schemas that has refused a message. */
export class BySchemas<T> {
  readonly #kept = new Map<string, T>();

  get(schemas: readonly Validator[], make: () => T): T {
    const key = exclusionKey(schemas);
    if (this.#kept.has(key)) return this.#kept.get(key)!;
    if (this.#kept.size === MAX_SETS) this.#kept.clear();
    return this.#kept.set(key, make()).get(key)!;
  }
}
