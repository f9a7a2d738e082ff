import { type Match, matchCovers } from '../../config/match.js';
import type { Address } from './address.js';
import type { Queue } from './queue.js';

/** Holds over all the services and events that `match` names, together. */
export interface Quota {
  match?: Match;
  /** At most this many run at once. */
  concurrency?: number;
  /** At most this many run or wait. More get CAPACITY_EXCEEDED. */
  capacity?: number;
}

export const NO_QUOTAS: readonly QuotaCounter[] = [];

export class QuotaCounter {
  /** The copies that have a place with a consumer which it covers. */
  running = 0;
  /** The other copies at the addresses where it covers every consumer. */
  waiting = 0;
  readonly concurrency: number;
  readonly capacity: number;
  /** The queues whose mail it has kept from a consumer. They go first when it has room. */
  readonly blocked = new Set<Queue>();

  constructor(
    readonly quota: Quota,
    readonly serial: number,
  ) {
    this.concurrency = quota.concurrency ?? Infinity;
    this.capacity = quota.capacity ?? Infinity;
  }

  get free(): number {
    return this.capacity - this.running - this.waiting;
  }

  covers(name: string | undefined, event: string): boolean {
    return matchCovers(this.quota.match, name, event);
  }

  /** Mail that it counts as waiting takes no further place by starting. */
  hasRoomAt(address: Address): boolean {
    return this.running < this.concurrency && (this.free > 0 || address.quotas.includes(this));
  }
}
