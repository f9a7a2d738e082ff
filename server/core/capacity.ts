import { failure, type Failure } from '../../sdk/protocol/errors.js';
import { describeProfile } from '../../sdk/protocol/profile.js';
import type { Limits } from '../config/limits.js';
import type { Address } from './address.js';
import type { Addresses } from './addresses.js';
import type { Copy, Message } from './message.js';
import { NO_METERS, quotaRefusal } from './quotas.js';
import { OVERHEAD_BYTES } from './segments.js';

/** Counts what the server holds against its limits, and slows senders down before they reach one. */
export class Capacity {
  /** Those that are unsettled, and those that are dead letters. */
  copies = 0;
  dead = 0;
  memoryBytes = 0;
  storeBytes = 0;
  /** What the journal last said it had room for, less what has been accepted since. */
  diskRoom = Infinity;

  constructor(
    readonly limits: Limits,
    readonly addresses: Addresses,
  ) {}

  refusalFor(message: Message): Failure | undefined {
    const { limits } = this;
    if (this.copies + this.dead >= limits.messages) return this.#fullOfMail('the server', 'messages');
    const bytes = headerBytesOf(message) + (message.route.stored ? 0 : message.size);
    if (this.memoryBytes + bytes > limits.memoryBytes) return this.#fullOfMail('the server', 'memoryBytes');
    if (!message.route.stored) return undefined;
    if (this.storeBytes + message.size > limits.storeBytes) return this.#fullOfMail('the store', 'storeBytes');
    if (message.size <= this.diskRoom) return undefined;
    return failure('STORE_FAILED', "the server's disk is nearly full, and what is left is kept for acknowledgements");
  }

  refusalAt(address: Address, message: Message, copies = 1): Failure | undefined {
    const { limits } = this;
    const overQuota = address.meters.length > 0 ? quotaRefusal(address, copies) : undefined;
    if (overQuota !== undefined) return overQuota;
    if (address.open >= limits.queueMessages) return this.full(address, 'queueMessages');
    if (message.route.stored || address.transient === 0) return undefined;
    if (address.transient >= limits.queueTransientMessages) return this.full(address, 'queueTransientMessages');
    if (address.transientBytes + message.size > limits.queueTransientBytes)
      return this.full(address, 'queueTransientBytes');
    return undefined;
  }

  /** Counts a copy in (1) or out (-1), and a transient body with its first or last one. */
  count({ message, queue }: Copy, step: 1 | -1): void {
    const { address } = queue;
    const { route } = message;
    this.copies += step;
    queue.open += step;
    address.open += step;
    if (address.meters !== NO_METERS) for (const meter of address.meters) meter.count(0, step);
    if (route.request) address.requests += step;
    if (!route.stored) {
      address.transient += step;
      address.transientBytes += step * message.size;
      if (step < 0 && address.paced !== undefined) this.unpace(address, address.transient === 0 ? Infinity : 1);
    }
    message.open += step;
    if (!route.stored && message.open === (step > 0 ? 1 : 0)) this.memoryBytes += step * message.size;
  }

  /** Counts what a message holds for as long as it has any copy, open or dead. */
  countKept(message: Message, step: 1 | -1): void {
    this.memoryBytes += step * headerBytesOf(message);
    if (!message.route.stored) return;
    this.storeBytes += step * (message.size + OVERHEAD_BYTES);
    if (step > 0) this.diskRoom -= message.size + OVERHEAD_BYTES;
  }

  /** Sets how many limited copies of the message are yet to be made. Quotas count them as waiting. */
  reserve(message: Message, unissued: number): void {
    const step = unissued - (message.details?.unissued ?? 0);
    if (step === 0) return;
    const address = this.addresses.of(message.route);
    message.more.unissued = unissued;
    address.unissued += step;
    for (const meter of address.meters) meter.count(0, step);
  }

  /** Makes the sender of a transient message wait if all of its receivers are behind. One slow receiver does not. */
  pace(message: Message): void {
    let shortest: Address | undefined;
    for (let copy = message.copy; copy !== undefined; copy = copy.sibling) {
      const { address } = copy.queue;
      const behind = address.transient > this.limits.paceMessages || address.transientBytes > this.limits.paceBytes;
      if (!behind && address.attended) return;
      if (behind && address.transient < (shortest?.transient ?? Infinity) && address.attended) shortest = address;
    }
    if (shortest === undefined) return;
    message.route.lane.report(message.seq, { paced: true }, false);
    if (message.route.until === 'accepted') shortest.pace(message);
  }

  /** Lets `count` senders go on: one for each copy that leaves, so that the queue neither grows nor runs dry. */
  unpace(address: Address, count: number): void {
    const paced = address.paced!;
    for (; count > 0 && paced.length > 0; count--) {
      const { route, seq } = paced.shift()!;
      route.lane.report(seq, { done: true }, false);
    }
    if (paced.length === 0) address.paced = undefined;
  }

  full(what: string | Address, limit: keyof Limits): Failure {
    const subject =
      typeof what === 'string' ? what : `the queue of "${what.event}" for the service ${describeProfile(what.profile)}`;
    return failure('CAPACITY_EXCEEDED', `${subject} is full: limits.${limit} is ${this.limits[limit]}`);
  }

  #fullOfMail(what: string, limit: keyof Limits): Failure {
    const full = this.full(what, limit);
    if (this.dead > 0) full.message += `. It holds ${this.dead} dead letters, which redrive() or purge() would free`;
    return full;
  }
}

function headerBytesOf({ details }: Message): number {
  return details?.headers?.length ?? 0;
}
