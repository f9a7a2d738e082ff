import type { Route } from '../core/model/route.js';
import type { Peer } from './types.js';
import { runTime } from './run-time.js';

const STRIKES = 3;
const REST_MS = 10_000;

/** Whom a call of a reflex is for. Where that is no peer, a text or a timer's callback tells one cause from another. */
export type Cause = (Pick<Peer, 'namespace' | 'user'> & Partial<Peer>) | string | ((...args: never[]) => unknown);

/** Mail that was stored before a restart has no peer until its sender returns. */
export const senderOf = ({ lane }: Route): Cause => (lane.peer as Peer | undefined) ?? lane;

function keyOf(cause: Cause): unknown {
  if (typeof cause !== 'object') return String(cause);
  // A connection has one `headers` object for as long as it lasts.
  return cause.user === undefined ? (cause.headers ?? cause) : JSON.stringify([cause.namespace, cause.user]);
}

/** Refuses whoever keeps running a reflex into its loop guard, since each such call blocks the whole server. */
export class Rests {
  /** When each cause's loops were stopped. It stays small, since every entry has cost the time that the guard allows. */
  readonly #strikes = new Map<unknown, number[]>();

  strike(cause: Cause): void {
    const [key, time] = [keyOf(cause), runTime()];
    const recent = (this.#strikes.get(key) ?? []).filter((at) => time - at < REST_MS);
    this.#strikes.delete(key);
    this.#strikes.set(key, [...recent, time]);
  }

  /** Throws while the reflex rests for this cause. */
  check(cause: Cause): void {
    if (this.has(cause))
      throw new Error(`it rests for ${REST_MS} ms for this caller, after ${STRIKES} loops that had to be stopped`);
  }

  has(cause: Cause): boolean {
    if (this.#strikes.size === 0) return false;
    const time = runTime();
    for (const [key, strikes] of this.#strikes) {
      if (time - strikes.at(-1)! < REST_MS) break;
      this.#strikes.delete(key);
    }
    return (this.#strikes.get(keyOf(cause))?.length ?? 0) >= STRIKES;
  }
}
