import type { Deadline, Deadlines } from '../../../sdk/base/deadlines.js';
import { Heap, type HeapEntry } from '../../../sdk/base/heap.js';
import { now } from '../../../sdk/base/time.js';
import { taskTime } from '../../base/clock.js';
import type { Address } from '../model/address.js';
import type { Consumer } from '../model/consumer.js';
import { type Copy, isOneOfSeveral } from '../model/copy.js';
import type { Message } from '../model/message.js';
import type { Exclusion } from '../model/queue.js';
import type { Runtime } from '../model/runtime.js';
import type { Segments } from '../persistence/segments.js';
import type { CopyStates } from './copy-states.js';
import type { OrderKeyLocks } from './order-keys.js';
import type { SeveralCopies } from './several-copies.js';

interface Deps extends Runtime {
  readonly copies: CopyStates;
  readonly orderKeys: OrderKeyLocks;
  readonly segments: Segments;
  readonly severalCopies: SeveralCopies;
}

interface Overdue extends HeapEntry {
  readonly copy: Copy;
  readonly at: number;
}

const isDueFirst = (a: Overdue, b: Overdue) =>
  a.at === b.at ? a.copy.message.rank < b.copy.message.rank : a.at < b.at;

/** Whether delayed mail on disk is due before the copy. */
function isBehindPage({ message, queue }: Copy): boolean {
  const { dueAt } = message.details!;
  return queue.address.main.runs.some(({ timer }) => timer !== undefined && timer.at <= dueAt);
}

/** Takes each copy to its queue, by way of whatever it must wait for first: its time, or its `orderKey`. */
export class Backlog {
  /** The place in time of the latest message. */
  lastRank = 0;
  /** When each copy that is delayed or in a backoff is due. */
  readonly timers = new Map<Copy, Deadline<Copy>>();
  readonly #deadlines: Deadlines<Copy>;
  /** Delayed copies that are due, and wait for earlier ones to be read from disk. */
  readonly #overdue = new Map<Address, Heap<Overdue>>();

  constructor(readonly deps: Deps) {
    this.#deadlines = deps.deadlines((copy) => this.#due(copy));
  }

  /** Whether a new copy may be queued now. If not, it is when its wait is over. */
  isReady(copy: Copy): boolean {
    const { message } = copy;
    if (message.details === undefined) return true;
    const { dueAt, orderKey, retryAt } = message.details;
    if (dueAt !== 0 && (dueAt > now() || isBehindPage(copy))) {
      this.#waitUntil(copy, 'delayed', dueAt);
      return false;
    }
    if (dueAt !== 0) this.#endDelay(message);
    if (orderKey !== undefined && !this.deps.orderKeys.acquire(copy, orderKey)) this.deps.copies.set(copy, 'locked');
    else if (retryAt !== 0 && retryAt > now()) this.#waitUntil(copy, 'backoff', retryAt);
    else return true;
    return false;
  }

  /** Puts a copy in its place, for any consumer that may have it. `refusers` no longer may. */
  enqueue(copy: Copy, refusers?: readonly Exclusion[]): void {
    const { copies, severalCopies } = this.deps;
    const { address, excluded, chosen } = copy.queue;
    if (isOneOfSeveral(copy)) severalCopies.unassign(copy, refusers);
    else if ((refusers ?? chosen) !== undefined)
      copies.move(copy, address.queueWithout([...excluded, ...(refusers ?? [])]));
    copies.set(copy, 'queued');
  }

  /** Has a copy wait for one consumer alone. */
  enqueueFor(copy: Copy, chosen: Consumer): void {
    const { copies, severalCopies } = this.deps;
    severalCopies.assign(copy, chosen);
    copies.move(copy, copy.queue.address.queueWithout(copy.queue.excluded, chosen));
    copies.set(copy, 'queued');
  }

  /** For a delayed copy that has been paged in. `releaseOverdue` is to follow. */
  resume(copy: Copy): void {
    const { dueAt } = copy.message.details!;
    this.#waitUntil(copy, 'delayed', dueAt);
    if (dueAt <= taskTime()) this.#holdOverdue(copy);
  }

  /** Queues the copies that are due and no longer behind a page. */
  releaseOverdue(address: Address): void {
    const overdue = this.#overdue.get(address);
    for (let first; (first = overdue?.first) !== undefined;) {
      const { copy } = first;
      if (copy.state === 'delayed' && isBehindPage(copy)) return;
      overdue!.delete(first);
      if (copy.state === 'delayed') this.#release(copy);
    }
    this.#overdue.delete(address);
  }

  retryLater(copy: Copy, delayMs: number): void {
    if (delayMs === 0) return this.enqueue(copy);
    if (isOneOfSeveral(copy)) this.deps.severalCopies.unassign(copy);
    this.deps.segments.cache.shelve(copy.message);
    this.#waitUntil(copy, 'backoff', now() + delayMs);
  }

  /** Like `retryLater`, and the wait of a message with one copy outlives a restart. */
  retryAsAsked(copy: Copy, delayMs: number): void {
    const { message } = copy;
    if (delayMs > 0 && message.route.copies === 1) {
      message.more.retryAt = now() + delayMs;
      this.deps.segments.touch(message);
    }
    this.retryLater(copy, delayMs);
  }

  /** The copy has been settled or paged out, so the next message with its `orderKey` may go. */
  settled(copy: Copy): void {
    if (this.timers.size > 0) this.#cancelTimer(copy);
    if (copy.message.details?.orderKey === undefined) return;
    for (const next of this.deps.orderKeys.release(copy)) this.enqueue(next);
  }

  #waitUntil(copy: Copy, state: 'delayed' | 'backoff', at: number): void {
    this.deps.copies.set(copy, state);
    this.timers.set(copy, this.#deadlines.add(at, copy));
  }

  #cancelTimer(copy: Copy): void {
    this.#deadlines.cancel(this.timers.get(copy));
    this.timers.delete(copy);
  }

  #due(copy: Copy): void {
    if (copy.state === 'delayed' && isBehindPage(copy)) this.#holdOverdue(copy);
    else this.#release(copy);
  }

  #holdOverdue(copy: Copy): void {
    const { address } = copy.queue;
    this.#deadlines.cancel(this.timers.get(copy));
    if (!this.#overdue.has(address)) this.#overdue.set(address, new Heap(isDueFirst));
    this.#overdue.get(address)!.update({ copy, at: this.timers.get(copy)!.at, index: -1 });
  }

  #release(copy: Copy): void {
    this.timers.delete(copy);
    if (copy.state === 'backoff' || this.isReady(copy)) this.enqueue(copy);
  }

  /** One that has waited joins the end of its queues. That is settled before any copy is queued, as queues go by rank. */
  #endDelay(message: Message): void {
    if (message.copies().some(({ state }) => state === 'delayed')) message.rank = ++this.lastRank;
    message.details!.dueAt = 0;
  }
}
