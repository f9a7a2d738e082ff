import type { Deadline } from '../../sdk/base/deadlines.js';
import type { Address } from './address.js';
import { Catalogs, SHORT } from './catalogs.js';
import { rouse } from './dormancy.js';
import type { Search } from './filters.js';
import type { Copy, Message } from './message.js';
import type { Validator } from './schemas.js';
import type { Consumer } from './service.js';

/** One consumer, or all that have a schema which has refused the mail. */
export type Exclusion = Consumer | Validator;

export const isSchema = (exclusion: Exclusion): exclusion is Validator => 'check' in exclusion;

/** The same text for the same ones, in any order. */
export function exclusionKey(excluded: readonly Exclusion[]): string {
  const serials = excluded.map((one) => (isSchema(one) ? -one.serial : one.serial));
  return serials.sort((a, b) => a - b).join();
}

/** Where the next search among equal consumers begins, so that they take turns. */
export interface Rotation {
  next: number;
}

const NOBODY: ReadonlySet<Exclusion> = new Set();

/** More than any rank. */
const PRIORITY_STEP = 2 ** 48;

/** Copies are delivered by their turn, lowest first. */
export function turnOf({ message }: Copy): number {
  return message.rank - message.route.priority * PRIORITY_STEP;
}

export function firstTurnOf(priority: number): number {
  return -priority * PRIORITY_STEP;
}

export function precedes(a: Copy, b: Copy): boolean {
  return turnOf(a) < turnOf(b);
}

export function earlierOf(a: Copy | undefined, b: Copy | undefined): Copy | undefined {
  return a === undefined || (b !== undefined && precedes(b, a)) ? b : a;
}

const READ_AHEAD_MESSAGES = 512;
const READ_AHEAD_BYTES = 1024 * 1024;
/** Bodies are read by the segment, which may be mostly other queues' mail. */
const READ_AHEAD_SEGMENTS = 32;

/** The message of `first` and of those behind it, as many as are worth reading from disk in one go. */
export function readAhead(first: Copy): Message[] {
  const messages: Message[] = [];
  let bytes = 0;
  let segments = 0;
  for (let copy: Copy | undefined = first; copy !== undefined && bytes < READ_AHEAD_BYTES; copy = copy.next) {
    if (copy.message.segment !== messages.at(-1)?.segment && ++segments > READ_AHEAD_SEGMENTS) break;
    bytes += copy.message.size;
    if (messages.push(copy.message) === READ_AHEAD_MESSAGES) break;
  }
  return messages;
}

/**
 * Copies that wait for the same consumers, highest priority first and then oldest first.
 *
 * A copy that one consumer cannot take moves to a queue that excludes that consumer. So the head of a queue is
 * always worth offering, and nobody scans past what they have refused.
 */
export class Queue {
  head: Copy | undefined = undefined;
  length = 0;
  /** Unsettled copies that belong here, including those that are leased or parked. */
  open = 0;
  /** Since when it has had no consumer, and no connected one; or 0. */
  orphanedSince = 0;
  unattendedSince = 0;
  review: Deadline<Queue> | undefined = undefined;
  /** The last copy of each priority. */
  readonly #tails: (Copy | undefined)[] = [];
  /** The copy that last came back out of turn. The next one mostly belongs right behind it. */
  #returned: Copy | undefined = undefined;
  #catalogs: Catalogs | undefined = undefined;

  constructor(
    readonly address: Address,
    readonly excluded = NOBODY,
    readonly chosen?: Consumer,
    /** Shared with the queues that exclude the same schemas. */
    readonly rotation: Rotation = { next: 0 },
  ) {}

  /** Whether the consumer that its copies were to wait for can no longer take them. */
  get forsaken(): boolean {
    return this.chosen !== undefined && !(this.chosen.addresses.has(this.address) && this.chosen.service.available);
  }

  get consumers(): Consumer[] {
    return this.address.consumers.filter((consumer) => this.isFor(consumer));
  }

  /** A warm one counts though its schema has refused the mail, since it may come back with another. */
  get hasConsumers(): boolean {
    if (this.chosen !== undefined) return this.chosen.addresses.has(this.address);
    const { samples, all } = this.address.crew;
    return samples.some((one) => this.isFor(one)) || all.some((one) => this.isFor(one) || this.#mayReturnFor(one));
  }

  get connected(): boolean {
    if (this.chosen !== undefined) return this.hasConsumers && this.chosen.service.present;
    return this.address.crew.present.some((consumer) => consumer.service.present && this.isFor(consumer));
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
    copy.state = 'queued';
    if (this.length++ === 0 && this !== this.address.main) this.address.filled(this);
    this.#catalogs?.inserted(copy);
    this.address.catalogs?.inserted(copy);
    rouse(this.address);
    this.address.bulletin.announce(turnOf(copy));
  }

  remove(copy: Copy): void {
    const { previous, next } = copy;
    const { priority } = copy.message.route;
    if (this.length === 1) this.#catalogs = undefined;
    this.#catalogs?.removing(copy);
    this.address.catalogs?.removing(copy);
    if (previous === undefined) this.head = next;
    else previous.next = next;
    if (next !== undefined) next.previous = previous;
    if (this.#tails[priority] === copy) {
      this.#tails[priority] = previous?.message.route.priority === priority ? previous : undefined;
    }
    if (this.#returned === copy) this.#returned = undefined;
    copy.previous = copy.next = undefined;
    copy.state = 'aside';
    if (--this.length === 0 && this !== this.address.main) this.address.emptied(this);
  }

  /** The first copy that matches, from a turn on. That turn comes right after `last`. */
  find({ matches, clue }: Search, from = -Infinity, last?: Copy): Copy | undefined {
    let copy = last === undefined ? this.head : last.next;
    if (copy !== undefined && clue !== undefined && this.length > SHORT) {
      if (this.#catalogs === undefined) (this.#catalogs = new Catalogs()).include(this);
      return this.#catalogs.findNarrowly(clue, matches, from);
    }
    while (copy !== undefined && (turnOf(copy) < from || !matches(copy))) copy = copy.next;
    return copy;
  }

  lastOf(priority: number): Copy | undefined {
    return this.#tails[priority];
  }

  *[Symbol.iterator](): Iterator<Copy> {
    for (let copy = this.head; copy !== undefined; copy = copy.next) yield copy;
  }

  #mayReturnFor(consumer: Consumer): boolean {
    return consumer.service.attachment === undefined && !this.excluded.has(consumer);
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
