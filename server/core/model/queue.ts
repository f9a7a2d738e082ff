import type { Deadline } from '../../../sdk/base/deadlines.js';
import type { Validator } from '../../schema/validator.js';
import type { Address } from './address.js';
import type { Consumer } from './consumer.js';
import { type Copy, precedes } from './copy.js';
import type { Filter } from './filter.js';
import { Marker, type PagedRun } from './paged-run.js';

/** One consumer, or all that have a schema which has refused the mail. */
export type Exclusion = Consumer | Validator;

export const isSchema = (exclusion: Exclusion): exclusion is Validator => 'check' in exclusion;

/** The same text for the same ones, in any order. */
export function exclusionKey(excluded: readonly Exclusion[]): string {
  const serials = excluded.map((one) => (isSchema(one) ? -one.serial : one.serial));
  return serials.sort((a, b) => a - b).join();
}

const NO_RUNS: readonly PagedRun[] = [];
const NOBODY: ReadonlySet<Exclusion> = new Set();

let lastSerial = 0;

/** How many copies a search passes before it lets other work run. */
const SEARCH_SLICE = 4096;
/** Past so many, a queue forgets how far it was searched by filters that nobody waits with. */
const MAX_CURSORS = 64;

/**
 * Copies that wait for the same consumers, highest priority first and then oldest first.
 *
 * A copy that one consumer cannot take moves to a queue that excludes that consumer. So the head of a queue is
 * always worth offering, and nobody scans past what they have refused.
 */
export class Queue {
  readonly serial = ++lastSerial;
  head: Copy | undefined = undefined;
  /** Its copies in memory, markers included. */
  length = 0;
  /** Unsettled copies that belong here, in whatever state, and also on disk. */
  open = 0;
  /** Its mail that is only on disk. A main queue also has the delayed runs of its address. */
  runs = NO_RUNS;
  isOnAgenda = false;
  /** Since when it has had no consumer, and no connected one; or 0. */
  orphanedSince = 0;
  unattendedSince = 0;
  review: Deadline<Queue> | undefined = undefined;
  /** The last copy of each priority. */
  readonly #tails: (Copy | undefined)[] = [];
  /** The copy that last came back out of order. The next one mostly belongs right behind it. */
  #returned: Copy | undefined = undefined;
  /** For each filter, the copy up to which nothing matches it. */
  #cursors: Map<Filter, Copy> | undefined = undefined;

  constructor(
    readonly address: Address,
    readonly key = '',
    readonly excluded = NOBODY,
    /** The only consumer that it is for, if a reflex has chosen one. */
    readonly chosen?: Consumer,
  ) {}

  /** Its copies in memory and on disk. */
  get waiting(): number {
    return this.runs.reduce((sum, { record }) => sum + (record.kind === 'queued' ? record.copies - 1 : 0), this.length);
  }

  /** For each run that may hold a match of the filter, a marker where the search has got to. */
  unsearched(filter: Filter): Marker[] {
    return this.runs.flatMap((run) => {
      const cursor = run.record.kind === 'queued' ? run.unsearched(filter) : undefined;
      return cursor === undefined ? [] : new Marker(run, run.marker!.message.route, this, cursor);
    });
  }

  /** Whether the consumer that its copies were to wait for can no longer take them. */
  get hasLostChosen(): boolean {
    if (this.chosen === undefined) return false;
    const { addresses, service } = this.chosen;
    return !addresses.has(this.address) || !service.available || (this.address.opensSessions && !service.takesSessions);
  }

  get consumers(): Consumer[] {
    return this.address.consumers.filter((consumer) => this.isFor(consumer));
  }

  /** A warm one counts though its schema has refused the mail, since it may come back with another. */
  get hasConsumers(): boolean {
    const mayReturn = (one: Consumer) => one.service.attachment === undefined && !this.excluded.has(one);
    return this.address.consumers.some((one) => this.isFor(one) || mayReturn(one));
  }

  get connected(): boolean {
    if (this.chosen !== undefined) return this.chosen.service.present;
    return this.address.consumers.some((consumer) => consumer.service.present && this.isFor(consumer));
  }

  /** Of a consumer of its address. */
  isFor(consumer: Consumer): boolean {
    if (this.chosen !== undefined) return consumer === this.chosen;
    return this.excluded === NOBODY || !(this.excluded.has(consumer) || this.excluded.has(consumer.validator!));
  }

  insert(copy: Copy): void {
    const { priority } = copy.message.route;
    const previous = this.#placeFor(copy, priority);
    const next = previous === undefined ? this.head : previous.next;
    copy.previous = previous;
    copy.next = next;
    if (previous === undefined) this.head = copy;
    else previous.next = copy;
    if (next !== undefined) next.previous = copy;
    if (next?.message.route.priority !== priority) this.#tails[priority] = copy;
    if (this.length++ === 0) this.address.filled(this);
    if (this.#cursors === undefined) return;
    for (const [filter, last] of this.#cursors)
      if (precedes(copy, last) && filter.matches(copy)) this.#setCursor(filter, previous);
  }

  remove(copy: Copy): void {
    const { previous, next } = copy;
    const { priority } = copy.message.route;
    if (previous === undefined) this.head = next;
    else previous.next = next;
    if (next !== undefined) next.previous = previous;
    if (this.#tails[priority] === copy) {
      this.#tails[priority] = previous?.message.route.priority === priority ? previous : undefined;
    }
    if (this.#returned === copy) this.#returned = undefined;
    copy.previous = copy.next = undefined;
    if (--this.length === 0) this.address.emptied(this);
    if (this.#cursors === undefined) return;
    for (const [filter, last] of this.#cursors) if (last === copy) this.#setCursor(filter, previous);
  }

  /** The first match in memory. After a slice of misses it gives the copy that it has got to, and goes on there next time. */
  search(filter: Filter): Copy | undefined {
    const start = this.#cursors?.get(filter);
    let last = start;
    let copy = last === undefined ? this.head : last.next;
    for (let left = SEARCH_SLICE; copy !== undefined && left > 0 && !filter.matches(copy); left--)
      [last, copy] = [copy, copy.next];
    if (last === start) return copy;
    if (start === undefined && (this.#cursors?.size ?? 0) >= MAX_CURSORS)
      for (const other of this.#cursors!.keys()) if (other.waiters === 0) this.#cursors!.delete(other);
    this.#setCursor(filter, last);
    return copy;
  }

  /** Matches that include the `limit` oldest: the first so many of each priority. */
  oldest(filter: Filter, limit: number): Copy[] {
    const found: Copy[] = [];
    for (let copy = this.head; copy !== undefined; copy = copy.next) {
      if (!filter.matches(copy)) continue;
      const { priority } = copy.message.route;
      found.push(copy);
      if (found.at(-limit)?.message.route.priority === priority) copy = this.#tails[priority]!;
    }
    return found;
  }

  *[Symbol.iterator](): Iterator<Copy> {
    for (let copy = this.head; copy !== undefined; copy = copy.next) yield copy;
  }

  #setCursor(filter: Filter, last: Copy | undefined): void {
    if (last !== undefined) (this.#cursors ??= new Map()).set(filter, last);
    else this.#cursors?.delete(filter);
  }

  /** The copy to insert after. New mail belongs near the end and returned mail near the start, so it looks at both. */
  #placeFor(copy: Copy, priority: number): Copy | undefined {
    let back = this.#tails[priority];
    if (back !== undefined && !precedes(copy, back)) return back;
    let above: Copy | undefined;
    for (let higher = priority + 1; higher < this.#tails.length && above === undefined; higher++)
      above = this.#tails[higher];
    if (back === undefined) return above;
    const returned = this.#returned;
    this.#returned = copy;
    if (returned?.message.route.priority === priority && precedes(returned, copy)) above = returned;
    for (let front = above === undefined ? this.head! : above.next!; ; front = front.next!, back = back.previous!) {
      if (precedes(copy, front)) return front.previous;
      if (!precedes(copy, back)) return back;
    }
  }
}
