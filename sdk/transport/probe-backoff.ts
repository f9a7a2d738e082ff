import { backoffMs } from '../base/backoff.js';
import { now } from '../base/time.js';

const FIRST_DELAY_MS = 2000;
const MAX_DELAY_MS = 15_000;

/** Spaces out the probes of servers that a client can do without for now, further with each one that finds nothing. */
export class ProbeBackoff {
  readonly #byServer = new Map<string, { probes: number; until: number }>();

  isWaiting(key: string): boolean {
    return now() < (this.#byServer.get(key)?.until ?? 0);
  }

  extend(key: string): void {
    const probes = this.#byServer.get(key)?.probes ?? 0;
    const ms = backoffMs(probes, FIRST_DELAY_MS, MAX_DELAY_MS);
    this.#byServer.set(key, { probes: probes + 1, until: now() + (ms * (1 + Math.random())) / 2 });
  }

  end(key: string): void {
    this.#byServer.delete(key);
  }

  clear(): void {
    this.#byServer.clear();
  }
}
