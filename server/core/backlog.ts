import { Deadlines } from '../../sdk/base/deadlines.js';
import { Fifo } from '../../sdk/base/fifo.js';
import { now } from '../../sdk/base/time.js';
import { isPattern } from '../../sdk/protocol/profile.js';
import type { Address } from './address.js';
import { Copy, type Message } from './message.js';
import type { Partition } from './partition.js';
import type { Queue } from './queue.js';
import { isSeed } from './records.js';
import type { Consumer } from './service.js';

/** The copies that share an `orderKey`: one is let through, and the rest wait for it to be settled. */
interface Gate {
  through: Copy;
  waiting: Fifo<Copy>;
}

/** Takes each copy to its queue, by way of whatever it must wait for first: its time, or its turn. */
export class Backlog {
  readonly delays = new Deadlines<Copy>((copy) => this.#due(copy));
  readonly backoffs = new Deadlines<Copy>((copy) => copy.state === 'aside' && this.requeue(copy));
  readonly #gates = new Map<string, Gate>();
  readonly #gateKeys = new Map<Copy, string>();

  constructor(readonly core: Partition) {}

  create(message: Message, address: Address): Copy {
    const copy = new Copy(message, address.main);
    this.keep(message);
    this.core.capacity.count(copy, 1);
    return copy;
  }

  /** Counts one more copy, open or dead, as a reason to keep the message. */
  keep(message: Message): void {
    if (message.kept++ === 0) message.route.lane.list(message);
  }

  /** Starts a new copy on its way. */
  enter(copy: Copy): void {
    const { details } = copy.message;
    if (details === undefined) return this.core.dispatcher.place(copy);
    if (isSeed(copy)) return this.#sow(copy);
    copy.state = 'aside';
    if (details.dueAt !== 0 && details.dueAt > now()) this.delays.add(details.dueAt, copy);
    else if (details.orderKey === undefined || this.#passesGate(copy, details.orderKey)) this.requeue(copy);
  }

  /** Puts a copy that has been away in its place in the queue, unless its time has run out meanwhile. */
  requeue(copy: Copy): void {
    copy.state = 'aside';
    if (!this.core.outcomes.expireIfDue(copy)) this.core.dispatcher.place(copy);
  }

  retryLater(copy: Copy, delayMs: number): void {
    copy.state = 'aside';
    if (delayMs === 0) this.requeue(copy);
    else this.backoffs.add(now() + delayMs, copy);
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

  /** Of several limited copies, makes the next one now that `taker` has one. */
  taken(copy: Copy, taker: Consumer): void {
    const { message } = copy;
    const details = message.details!;
    details.takenBy!.add(taker.service.id);
    if (details.unissued === 0) return;
    details.unissued--;
    const next = this.create(message, this.core.addresses.of(message.route));
    if (next.queue.address === copy.queue.address)
      this.move(next, copy.queue.address.excluding([...copy.queue.excluded, taker]));
    this.core.segments.touch(message);
    this.enter(next);
  }

  /** `taker` has given its copy back, so any of them may go to it again. */
  untaken({ message }: Copy, taker: Consumer): void {
    message.details!.takenBy!.delete(taker.service.id);
    for (const copy of message.copies()) {
      if (copy.state !== 'queued' || !copy.queue.excluded.includes(taker)) continue;
      copy.queue.remove(copy);
      this.move(copy, copy.queue.address.main);
      this.requeue(copy);
    }
  }

  /** Takes a copy that is being settled out of wherever it waits. Timers find it settled and leave it alone. */
  leave(copy: Copy): void {
    if (copy.state === 'queued') copy.queue.remove(copy);
    else if (copy.state === 'seed') copy.queue.address.seeds!.delete(copy);
  }

  /** Lets the next copy with the same `orderKey` through. */
  settled(copy: Copy): void {
    const key = this.#gateKeys.get(copy);
    if (key === undefined) return;
    this.#gateKeys.delete(copy);
    const gate = this.#gates.get(key)!;
    if (gate.through !== copy) return;
    let next = gate.waiting.shift();
    while (next !== undefined && !this.#gateKeys.has(next)) next = gate.waiting.shift();
    if (next === undefined) return void this.#gates.delete(key);
    gate.through = next;
    this.core.dispatcher.place(next);
  }

  /** Gives each active consumer of the address a copy of every seed that it has not had. */
  plant(address: Address, consumers: readonly Consumer[], seeds: Iterable<Copy> = address.seeds ?? []): void {
    for (const { message } of seeds) {
      const takenBy = message.details!.takenBy!;
      message.pruneCopies();
      for (const consumer of consumers) {
        const { id, active } = consumer.service;
        if (!active || takenBy.has(id) || message.route.excludes(id)) continue;
        takenBy.add(id);
        this.core.segments.touch(message);
        this.enter(this.create(message, this.core.addresses.ownOf(consumer)));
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

  /** A delayed message joins the end of its queue, as if it were sent now. */
  #due(copy: Copy): void {
    if (copy.state !== 'aside') return;
    const { message } = copy;
    if (message.details!.dueAt !== 0) message.rank = ++this.core.intake.lastRank;
    message.details!.dueAt = 0;
    this.enter(copy);
  }

  /** Keys are per addressee, or a handler that awaits another service under the same key would wait for itself. */
  #passesGate(copy: Copy, orderKey: string): boolean {
    const { namespace, profile } = copy.queue.address;
    const key = JSON.stringify([
      namespace,
      profile.name === undefined || isPattern(profile.name) ? profile : profile.name,
      orderKey,
    ]);
    const gate = this.#gates.get(key);
    this.#gateKeys.set(copy, key);
    if (gate === undefined) this.#gates.set(key, { through: copy, waiting: new Fifo() });
    else gate.waiting.push(copy);
    return gate === undefined;
  }
}
