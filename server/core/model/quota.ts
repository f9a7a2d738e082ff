import { Fifo } from '../../../sdk/base/fifo.js';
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
  /** At most `messages` are handed out in any span of `everyMs`. The rest wait. */
  startRate?: { messages: number; everyMs: number };
}

export const NO_QUOTAS: readonly QuotaCounter[] = [];

/** A span is this much longer than asked, so that its limit also holds for a worker whose mail was slow on its way. */
const MARGIN = 0.03;
const MAX_MARGIN_MS = 100;

export class QuotaCounter {
  /** The copies that have a place with a consumer which it covers. */
  running = 0;
  /** The other copies at the addresses where it covers every consumer. */
  waiting = 0;
  /** Among `running`, those that a reflex has yet to let through. Each may become a start. */
  reserved = 0;
  /** Under a `startRate`: when each recent start stops counting, on the steady clock. */
  readonly starts = new Fifo<number>();
  /** Nothing starts before this, on the steady clock. 0 if not set. */
  closedUntil = 0;
  readonly maxStarts: number;
  readonly spanMs: number;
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
    const { messages = Infinity, everyMs = 0 } = quota.startRate ?? {};
    this.maxStarts = messages;
    this.spanMs = everyMs + Math.min(everyMs * MARGIN, MAX_MARGIN_MS);
  }

  get free(): number {
    return this.capacity - this.running - this.waiting;
  }

  /** Quotas with the same key have counted the same starts. */
  get spanKey(): string {
    return JSON.stringify([this.quota.match?.service, this.quota.match?.event, this.spanMs]);
  }

  covers(name: string | undefined, event: string): boolean {
    return matchCovers(this.quota.match, name, event);
  }

  /** Mail that it counts as waiting takes no further place by starting. */
  hasRoomAt(address: Address): boolean {
    if (this.closedUntil !== 0 || this.starts.length + this.reserved >= this.maxStarts) return false;
    return this.running < this.concurrency && (this.free > 0 || address.quotas.includes(this));
  }
}
