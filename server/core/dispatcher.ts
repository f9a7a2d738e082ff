import { Fifo } from '../../sdk/base/fifo.js';
import { messageOf } from '../../sdk/protocol/errors.js';
import type { Copy } from './message.js';
import { bindMore } from './openers.js';
import { LIGHT_BYTES } from './outflow.js';
import type { Partition } from './partition.js';
import { precedes, Queue, readAhead } from './queue.js';
import type { Consumer, Service } from './service.js';

const READ_RETRY_MS = 1000;

/**
 * The one place where waiting copies meet consumers with room. Between calls nothing waits that a ready service
 * could take, so a new copy that finds room may go at once without overtaking anything.
 */
export class Dispatcher {
  /** Queues and services to look at. Work that turns up while dispatching goes here, not onto the stack. */
  readonly #agenda = new Fifo<Queue | Service>();
  #busy = false;
  /** Counts the occasions on which any consumer may have gained room. */
  gains = 0;

  constructor(readonly core: Partition) {}

  place(copy: Copy): void {
    if (copy.queue.forsaken) this.core.backlog.move(copy, copy.queue.address.excluding([...copy.queue.excluded]));
    const { queue } = copy;
    const consumer = this.#bestFor(queue, copy);
    if (
      consumer !== undefined &&
      !this.#busy &&
      consumer.lineup.isEmpty &&
      copy.message.body !== undefined &&
      this.#mayLeave(copy, consumer)
    ) {
      this.#busy = true;
      this.core.handover.offer(copy, consumer);
      return this.#work();
    }
    queue.insert(copy);
    if (consumer === undefined) return this.core.orphans.watch(queue, copy);
    this.wake(consumer.pull ? consumer.service : queue);
    // A `get` may want this copy and not the queue's head, and whoever was chosen may take another.
    for (const other of queue.consumers)
      if (other.pull && copy.state === 'queued' && other.hasRoomFor(copy, Infinity)) this.wake(other.service);
    if (consumer.pull) this.wake(queue);
  }

  /** Hands out what has become possible: a queue has new mail or consumers, or a service has new room. */
  wake(subject: Queue | Service): void {
    this.gains++;
    if (this.#agenda.at(this.#agenda.length - 1) !== subject) this.#agenda.push(subject);
    if (this.#busy) return;
    this.#busy = true;
    this.#work();
  }

  /** Like `wake`, for a caller that is in the middle of a change and wakes something itself afterwards. */
  wakeLater(subject: Queue | Service): void {
    this.gains++;
    this.#agenda.push(subject);
  }

  /** Frees the copies that wait for a chosen consumer. */
  chooseAgain(queue: Queue): void {
    while (queue.head !== undefined) {
      const copy = queue.head;
      queue.remove(copy);
      this.core.backlog.move(copy, queue.address.excluding([...queue.excluded]));
      this.place(copy);
    }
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

  #work(): void {
    try {
      for (let subject; (subject = this.#agenda.shift()) !== undefined;) {
        if (subject instanceof Queue) this.#drain(subject);
        else while (this.#step(subject));
      }
    } finally {
      this.#busy = false;
    }
  }

  #drain(queue: Queue): void {
    while (queue.head !== undefined) {
      const consumer = this.#bestFor(queue, queue.head);
      if (consumer === undefined || !this.#step(consumer.service)) return;
    }
  }

  /** A free handler before one that would only prefetch; then the highest priority; then the least loaded. */
  #bestFor(queue: Queue, copy: Copy): Consumer | undefined {
    const { consumers } = queue;
    const windowBytes = this.core.limits.receiveWindowBytes;
    if (!this.core.dispatches(queue)) return undefined;
    if (consumers.length === 1)
      return consumers[0]!.service.ready && consumers[0]!.hasRoomFor(copy, windowBytes) ? consumers[0] : undefined;
    return this.#bestOfRivals(queue, copy, windowBytes);
  }

  /** There may be thousands, so it stops at one that none can beat. */
  #bestOfRivals(queue: Queue, copy: Copy, windowBytes: number): Consumer | undefined {
    const { consumers } = queue;
    // Between gains loads only rise, so what one whole search finds bounds the next. Not so amid a change.
    let holdsForNext = !this.#busy;
    const lowestLoad = holdsForNext && queue.searchedAt === this.gains ? queue.lowestLoad : 0;
    if (lowestLoad === Infinity) return undefined;
    let best: Consumer | undefined;
    let hasRival = false;
    for (let left = consumers.length, index = queue.nextConsumer; left > 0; left--) {
      const consumer = consumers[index]!;
      if (++index === consumers.length) index = 0;
      // One that has a rival cannot prefetch.
      if (hasRival && consumer.held >= consumer.concurrency) continue;
      if (best !== undefined && !isBetter(consumer, best)) continue;
      hasRival ||= consumer.service.available;
      // A `get` may want the next copy and not this one, and a quota may gain room as mail is cleared.
      holdsForNext &&= !consumer.pull && consumer.meters.length === 0;
      if (!consumer.service.ready || !consumer.hasRoomFor(copy, windowBytes)) continue;
      best = consumer;
      queue.nextConsumer = index;
      if (loadOf(best) <= lowestLoad && best.service.priority === consumers[0]!.service.priority) return best;
    }
    queue.searchedAt = this.gains;
    queue.lowestLoad = !holdsForNext ? 0 : best === undefined ? Infinity : loadOf(best);
    return best;
  }

  /** Offers a service the first copy that it has room for, over all its events. Returns whether there was one. */
  #step(service: Service): boolean {
    if (!service.ready) return false;
    const windowBytes = this.core.limits.receiveWindowBytes;
    let first: Copy | undefined;
    let taker: Consumer | undefined;
    for (const consumer of service.consumers) {
      if (consumer.lineup.isEmpty) continue;
      const copy = this.#firstFor(consumer, windowBytes);
      if (copy !== undefined && (first === undefined || precedes(copy, first))) {
        first = copy;
        taker = consumer;
      }
    }
    if (first === undefined) return false;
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
  #mayLeave({ message: { size } }: Copy, { heldBytes, pull, service }: Consumer): boolean {
    // Small bodies are asked for by the block, since asking for each costs a twentieth of delivering it.
    if ((heldBytes & (LIGHT_BYTES - 1)) + size < LIGHT_BYTES || pull) return true;
    return this.core.outflow.admits(service, Math.max(size, LIGHT_BYTES));
  }

  #firstFor(consumer: Consumer, windowBytes: number): Copy | undefined {
    if (consumer.pull && consumer.service.pullers.length === 0) return undefined;
    const queue = consumer.lineup.first;
    if (queue === undefined) return undefined;
    const isNext = this.#serves(consumer, queue) && (!consumer.pull || consumer.hasRoomFor(queue.head!, windowBytes));
    const first = isNext ? queue.head : this.#firstBehind(consumer, windowBytes);
    if (first === undefined || consumer.hasRoomFor(first, windowBytes)) return first;
    return consumer.meters.length === 0 ? undefined : this.#firstWithinQuota(consumer, first, windowBytes);
  }

  #serves({ service }: Consumer, queue: Queue): boolean {
    return (!queue.address.opens || service.takesSessions) && this.core.dispatches(queue);
  }

  /** Looks into every queue, for a consumer that is to pass over the copy whose turn it is. */
  #firstBehind(consumer: Consumer, windowBytes: number): Copy | undefined {
    let first: Copy | undefined;
    for (const queue of consumer.lineup) {
      if (!this.#serves(consumer, queue)) continue;
      const copy = consumer.pull ? this.#firstWanted(consumer, queue, windowBytes) : queue.head;
      if (copy !== undefined && (first === undefined || precedes(copy, first))) first = copy;
    }
    return first;
  }

  #firstWanted(consumer: Consumer, queue: Queue, windowBytes: number): Copy | undefined {
    const { pullers } = consumer.service;
    if (pullers.every(({ id }) => id !== undefined)) {
      const named = pullers.flatMap(({ id }) => this.core.lanes.queuedCopies(id!));
      return named.find((copy) => copy.queue === queue && consumer.hasRoomFor(copy, windowBytes));
    }
    let copy = queue.head;
    while (copy !== undefined && !consumer.hasRoomFor(copy, windowBytes)) copy = copy.next;
    return copy;
  }

  /** Shared mail that a full quota keeps out must not hold up the mail that fills it, or neither would ever move. */
  #firstWithinQuota(consumer: Consumer, blocked: Copy, windowBytes: number): Copy | undefined {
    const fits = (queue: Queue) =>
      this.#serves(consumer, queue) && consumer.meters.every((meter) => meter.admits(queue.address));
    if (consumer.held >= consumer.concurrency || fits(blocked.queue)) return undefined;
    let first: Copy | undefined;
    for (const queue of consumer.lineup)
      if ((first === undefined || precedes(queue.head!, first)) && fits(queue)) first = queue.head;
    return first !== undefined && consumer.hasRoomFor(first, windowBytes) ? first : undefined;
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

function isBetter(a: Consumer, b: Consumer): boolean {
  const free = a.held < a.concurrency;
  if (free !== b.held < b.concurrency) return free;
  if (a.service.priority !== b.service.priority) return a.service.priority > b.service.priority;
  return loadOf(a) < loadOf(b);
}

function loadOf({ held, concurrency }: Consumer): number {
  return held / concurrency;
}
