import { backoffMs } from '../base/backoff.js';
import { now } from '../base/time.js';

const FIRST_REST_MS = 2000;
const MAX_REST_MS = 15_000;

/** Spaces out the looks at servers that a client can do without for now, further with each one that finds nothing. */
export class Rests {
  readonly #byServer = new Map<string, { probes: number; until: number }>();

  has(key: string): boolean {
    return now() < (this.#byServer.get(key)?.until ?? 0);
  }

  extend(key: string): void {
    const probes = this.#byServer.get(key)?.probes ?? 0;
    const ms = backoffMs(probes, FIRST_REST_MS, MAX_REST_MS);
    this.#byServer.set(key, { probes: probes + 1, until: now() + (ms * (1 + Math.random())) / 2 });
  }

  end(key: string): void {
    this.#byServer.delete(key);
  }

  clear(): void {
    this.#byServer.clear();
  }
}
