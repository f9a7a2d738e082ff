import { Fifo } from '../../sdk/base/fifo.js';
import { messageOf } from '../../sdk/protocol/errors.js';
import { isAllowed } from './candidates.js';
import type { Crowd } from './crowd.js';
import { lullIfUnwanted, rouseFor } from './dormancy.js';
import { Copy } from './message.js';
import { nextCopyFor } from './next-copy.js';
import { bindMore } from './openers.js';
import { LIGHT_BYTES } from './outflow.js';
import type { Partition } from './partition.js';
import { precedes, Queue, readAhead, turnOf } from './queue.js';
import { enlist, isFull, Meter } from './quotas.js';
import { isOneOfSeveral } from './records.js';
import { type Consumer, Service } from './service.js';
import { noteRoom } from './standings.js';

const READ_RETRY_MS = 1000;

/** A copy that has been queued, a queue with new consumers, a service or quota with new room, or a crowd that may go on. */
type Subject = Copy | Queue | Service | Meter | Crowd;

/**
 * The one place where waiting copies meet consumers with room. Between calls nothing waits that a ready service
 * could take, so a new copy that finds room may go at once without overtaking anything.
 */
export class Dispatcher {
  /** What to look at. Work that turns up while dispatching goes here, not onto the stack. */
  readonly #agenda = new Fifo<Subject>();
  #busy = false;

  constructor(readonly core: Partition) {}

  place(copy: Copy): void {
    if (copy.queue.chosen === undefined ? isOneOfSeveral(copy) : copy.queue.forsaken)
      this.core.backlog.move(copy, this.core.siblings.queueFor(copy));
    const { queue } = copy;
    const consumer = this.#bestFor(copy);
    // Between dispatches this says as much as `admitsAtOnce`, for less.
    if (
      consumer !== undefined &&
      !this.#busy &&
      consumer.lineup.first === undefined &&
      copy.message.body !== undefined &&
      this.#mayLeave(copy, consumer)
    ) {
      this.#busy = true;
      this.#offerInTurn(copy, consumer);
      return this.#work();
    }
    queue.insert(copy);
    if (queue.chosen !== undefined) enlist(queue.chosen);
    if (consumer === undefined) this.core.orphans.watch(queue, copy);
    else this.wake(copy);
  }

  /**
   * Amid a dispatch: whether a copy that is in no queue may go to the consumer, as it has room and nothing earlier waits
   * for its service. If so, the caller is to hand it over.
   */
  admitsAtOnce(copy: Copy, consumer: Consumer): boolean {
    return (
      copy.message.body !== undefined &&
      this.core.dispatches(copy.queue) &&
      consumer.canTake(copy, this.core.limits.receiveWindowBytes) &&
      consumer.service.consumers.every(({ lineup: { first } }) => first === undefined || precedes(copy, first)) &&
      this.#mayLeave(copy, consumer)
    );
  }

  /** Amid a dispatch: hands over a further copy of the same message, if the best consumer of all may have it now. */
  sendAfter(copy: Copy): boolean {
    const consumer = this.#bestFor(copy);
    if (consumer === undefined || !isAllowed(copy.message, consumer) || !this.admitsAtOnce(copy, consumer))
      return false;
    this.#offerInTurn(copy, consumer);
    return true;
  }

  /** Hands out what has become possible. */
  wake(subject: Subject): void {
    this.wakeLater(subject);
    if (this.#busy) return;
    this.#busy = true;
    this.#work();
  }

  /** Like `wake`, for a caller that is in the middle of a change and wakes something itself afterwards. */
  wakeLater(subject: Subject): void {
    if (subject instanceof Service) {
      noteRoom(subject);
      for (const consumer of subject.consumers) {
        rouseFor(consumer);
        enlist(consumer);
      }
    }
    if (this.#agenda.at(this.#agenda.length - 1) !== subject) this.#agenda.push(subject);
  }

  /** Frees the copies that wait for a chosen consumer. */
  chooseAgain(queue: Queue): void {
    this.together(() => {
      while (queue.head !== undefined)
        this.core.backlog.transfer(queue.head, queue.address.excluding([...queue.excluded]));
    });
  }

  /** Holds dispatch back until `change` has put all of its copies in place, so that they leave in order. */
  together(change: () => void): void {
    if (this.#busy) return change();
    this.#busy = true;
    try {
      change();
    } finally {
      this.#work();
    }
  }

  /** To the one that `#bestFor` has just given. */
  #offerInTurn(copy: Copy, consumer: Consumer): void {
    copy.queue.address.rivals?.rotate(copy.queue);
    this.core.handover.offer(copy, consumer);
  }

  #work(): void {
    try {
      for (let subject; (subject = this.#agenda.shift()) !== undefined;) {
        if (subject instanceof Service) while (this.#step(subject));
        else if (subject instanceof Copy) while (subject.state === 'queued' && this.#advance(subject));
        else if (subject instanceof Queue) this.#drain(subject);
        else if (subject instanceof Meter) this.#refill(subject);
        else this.#resume(subject);
      }
    } finally {
      this.#busy = false;
    }
  }

  #drain(queue: Queue): void {
    while (queue.head !== undefined && this.#advance(queue.head));
  }

  #resume(crowd: Crowd): void {
    for (let queue; (queue = crowd.nextQueue()) !== undefined;) {
      this.#drain(queue);
      if (queue.head === undefined) continue;
      if (queue.chosen !== undefined) enlist(queue.chosen);
      if (!crowd.holdsUp(queue.head)) for (const service of gettersAt(queue)) while (this.#step(service));
    }
  }

  /** Gives the best consumer for a queued copy its next one, which may come before this. Returns whether it took one. */
  #advance(copy: Copy): boolean {
    const { queue } = copy;
    const consumer = this.#bestFor(copy);
    if (consumer === undefined) return false;
    queue.address.rivals?.rotate(queue);
    if (this.#step(consumer.service)) return true;
    this.#wakeGets(queue);
    return false;
  }

  /** A quota's room may go to any of its consumers, so their queues take turns, the oldest mail first. */
  #refill(meter: Meter): void {
    const stuck = new Set<Queue>();
    const movableHead = (queue: Queue) => {
      if (!stuck.has(queue) && this.#bestFor(queue.head!)) return queue.head;
      lullIfUnwanted(queue.address);
      return undefined;
    };
    // One that takes nothing is either busy, and is enlisted when it has room, or waits for the quotas that are full.
    const passed = new Map<Consumer, Meter[]>();
    while (meter.admits()) {
      const copy = meter.lineup.earliest(movableHead);
      const chosen = meter.chosen.take(copy && turnOf(copy));
      if (chosen !== undefined) {
        if (this.#step(chosen.service)) enlist(chosen);
        else passed.set(chosen, chosen.meters.filter(isFull));
      } else if (copy === undefined) {
        for (const queue of meter.lineup.queues) this.#wakeGets(queue);
        break;
      } else if (!this.#advance(copy)) {
        stuck.add(copy.queue);
      }
    }
    for (const [consumer, fullMeters] of passed) enlist(consumer, fullMeters);
  }

  /** For a queue whose head stays: a `get` may want what is behind it. */
  #wakeGets(queue: Queue): void {
    for (const service of gettersAt(queue)) this.wakeLater(service);
  }

  #bestFor(copy: Copy): Consumer | undefined {
    const { queue } = copy;
    const { consumers, rivals, crowd } = queue.address;
    const windowBytes = this.core.limits.receiveWindowBytes;
    if (!this.core.dispatches(queue) || queue.forsaken || crowd?.holdsUp(copy)) return undefined;
    const only = queue.chosen ?? (consumers.length === 1 ? consumers[0] : undefined);
    if (only === undefined) return rivals?.best(copy, windowBytes);
    return only.canTake(copy, windowBytes) ? only : undefined;
  }

  /** Offers a service the first copy that it has room for, over all its events. Returns whether there was one. */
  #step(service: Service): boolean {
    if (!service.ready) return false;
    let first: Copy | undefined;
    let taker: Consumer | undefined;
    for (const consumer of service.consumers) {
      const copy = nextCopyFor(this.core, consumer);
      if (copy !== undefined && (first === undefined || precedes(copy, first))) {
        first = copy;
        taker = consumer;
      }
    }
    if (first === undefined) return false;
    const crowd = service.haltFor(first);
    if (crowd !== undefined) {
      crowd.defer(service);
      return false;
    }
    if (first.message.body === undefined) {
      void this.#stallForBodies(service, first);
    } else if (this.#mayLeave(first, taker!)) {
      const { queue } = first;
      const { sessions } = service;
      queue.remove(first);
      this.core.handover.offer(first, taker!);
      if (service.sessions > sessions) bindMore(this.core, service, queue);
    }
    return true;
  }

  /** If not, the service is now stalled. A `get` is answered whatever the sockets hold, as any call is. */
  #mayLeave({ message: { size, route } }: Copy, { heldBytes, pull, service }: Consumer): boolean {
    if (route.replies && route.stored && !this.core.results.admits(service)) return false;
    // Small bodies are asked for by the block, since asking for each costs a twentieth of delivering it.
    if ((heldBytes & (LIGHT_BYTES - 1)) + size < LIGHT_BYTES || pull) return true;
    return this.core.outflow.admits(service, Math.max(size, LIGHT_BYTES));
  }

  async #stallForBodies(service: Service, first: Copy): Promise<void> {
    service.stalls++;
    try {
      await this.core.segments.load(readAhead(first));
    } catch (error) {
      if (!this.core.stopped) this.core.log.error({ reason: messageOf(error) }, 'stored mail cannot be read');
      await this.core.conditions.within(READ_RETRY_MS, () => this.core.stopped);
    }
    service.stalls--;
    this.wake(service);
  }
}

function gettersAt({ address }: Queue): Service[] {
  return address.crew.pulling.filter(({ service }) => service.pullers.length > 0).map(({ service }) => service);
}
