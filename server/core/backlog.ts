import { type Deadline, Deadlines } from '../../sdk/base/deadlines.js';
import { now } from '../../sdk/base/time.js';
import type { Address } from './address.js';
import { Gates } from './gates.js';
import { Copy, type Message } from './message.js';
import type { Partition } from './partition.js';
import type { Queue } from './queue.js';
import { isSeed } from './records.js';
import type { Consumer } from './service.js';

/** Takes each copy to its queue, by way of whatever it must wait for first: its time, or its turn. */
export class Backlog {
  readonly delays = this.core.deadlines<Copy>((copy) => this.#due(copy));
  readonly backoffs = this.core.deadlines<Copy>((copy) => this.#backedOff(copy));
  /** The place of each copy in one of the two, so that it can be taken out. */
  readonly timed = new Map<Copy, [Deadlines<Copy>, Deadline<Copy>]>();
  readonly gates = new Gates();

  constructor(readonly core: Partition) {}

  create(message: Message, address: Address): Copy {
    const copy = new Copy(message, address.main);
    this.keep(message);
    this.core.capacity.count(copy, 1);
    return copy;
  }

  /** Counts one more copy, open or dead, as a reason to keep the message. */
  keep(message: Message): void {
    if (message.kept++ > 0) return;
    message.route.lane.list(message);
    this.core.capacity.countKept(message, 1);
  }

  /** Starts a new copy on its way. */
  enter(copy: Copy): void {
    const { details } = copy.message;
    if (details === undefined) return this.core.dispatcher.place(copy);
    if (isSeed(copy)) return this.#sow(copy);
    copy.state = 'aside';
    const { dueAt, orderKey, session } = details;
    // An `orderKey` holds for the addressee that the sender named, and not for a session's instance.
    if (session !== undefined && orderKey !== undefined)
      this.move(copy, this.core.addresses.of(copy.message.route).main);
    const delayed = dueAt !== 0 && dueAt > now();
    if (!delayed && dueAt !== 0)
      this.#endDelay(
        copy.message,
        copy.message.copies().some((one) => this.timed.has(one)),
      );
    const hasTurn = !delayed && (orderKey === undefined || this.gates.enter(copy, orderKey));
    if (session !== undefined && !this.core.sessions.enter(copy, session)) return;
    if (delayed) this.#time(copy, this.delays, dueAt);
    else if (hasTurn) this.requeue(copy);
  }

  /** Puts a copy that has been away in its place in the queue, unless its time has run out meanwhile. */
  requeue(copy: Copy): void {
    copy.state = 'aside';
    if (!this.core.outcomes.expireIfDue(copy)) this.core.dispatcher.place(copy);
  }

  retryLater(copy: Copy, delayMs: number): void {
    copy.state = 'aside';
    if (delayMs === 0) return this.requeue(copy);
    this.core.segments.shelve(copy.message);
    this.#time(copy, this.backoffs, now() + delayMs);
  }

  /** Moves a copy that is in no queue's list. */
  move(copy: Copy, queue: Queue): void {
    if (queue.address === copy.queue.address) {
      copy.queue.open--;
      (copy.queue = queue).open++;
    } else {
      this.core.capacity.count(copy, -1);
      copy.queue = queue;
      this.core.capacity.count(copy, 1);
    }
  }

  /** Moves a copy that may be queued, and if so queues it again. */
  transfer(copy: Copy, queue: Queue): void {
    const wasQueued = copy.state === 'queued';
    if (wasQueued) copy.queue.remove(copy);
    this.move(copy, queue);
    if (wasQueued) this.core.dispatcher.place(copy);
  }

  /** Takes a copy that is being settled out of wherever it waits. */
  leave(copy: Copy): void {
    if (copy.state === 'queued') copy.queue.remove(copy);
    else if (copy.state === 'seed') copy.queue.address.seeds!.delete(copy);
    else if (copy.state === 'aside') this.#stopTiming(copy);
  }

  /** Lets the next message with the same `orderKey` through. */
  settled(copy: Copy): void {
    const { dispatcher } = this.core;
    dispatcher.together(() => this.gates.leave(copy).forEach((next) => dispatcher.place(next)));
  }

  /** Gives each active consumer of the address a copy of every seed that it has not had. */
  plant(address: Address, consumers: readonly Consumer[], seeds: Iterable<Copy> = address.seeds ?? []): void {
    for (const { message } of seeds) {
      const takenBy = message.details!.takenBy!;
      for (const consumer of consumers) {
        const { id, active, standby } = consumer.service;
        if (!active || standby || takenBy.has(id) || message.route.excludes(id)) continue;
        takenBy.add(id);
        message.pruneCopies();
        this.core.segments.touch(message);
        const own = this.core.addresses.ownOf(consumer);
        const full = this.core.capacity.refusalAt(own, message);
        if (full === undefined) this.enter(this.create(message, own));
        else this.core.outcomes.fail(this.create(message, own), full);
      }
    }
  }

  /** Seeds need not remember a process that has gone for good, only that somebody had a copy. */
  unplant(address: Address, serviceId: string): void {
    for (const { message } of address.seeds ?? [])
      if (message.details!.takenBy!.delete(serviceId)) message.details!.takenBy!.add('');
  }

  #sow(seed: Copy): void {
    const { address } = seed.queue;
    seed.state = 'seed';
    (address.seeds ??= new Set()).add(seed);
    this.plant(address, address.consumers, [seed]);
  }

  #due(copy: Copy): void {
    this.timed.delete(copy);
    if (copy.message.details!.dueAt !== 0) this.#endDelay(copy.message, true);
    this.enter(copy);
  }

  /** One that has waited joins the end of its queues. That is settled before any copy is queued, as queues go by rank. */
  #endDelay(message: Message, hasWaited: boolean): void {
    if (hasWaited) message.rank = ++this.core.issuer.lastRank;
    message.details!.dueAt = 0;
  }

  #backedOff(copy: Copy): void {
    this.timed.delete(copy);
    this.requeue(copy);
  }

  #time(copy: Copy, deadlines: Deadlines<Copy>, at: number): void {
    this.timed.set(copy, [deadlines, deadlines.add(at, copy)]);
  }

  #stopTiming(copy: Copy): void {
    const [deadlines, deadline] = this.timed.get(copy) ?? [];
    deadlines?.cancel(deadline);
    this.timed.delete(copy);
  }
}
