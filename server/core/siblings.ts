import type { Copy, Message } from './message.js';
import type { Partition } from './partition.js';
import { type Exclusion, isSchema, type Queue } from './queue.js';
import { isOneOfSeveral } from './records.js';
import type { Consumer } from './service.js';

/** Brings several limited copies to different services. Each is made once the one before it has a receiver. */
export class Siblings {
  /** The receivers that copies wait for, because a reflex has chosen them or is judging the delivery. */
  readonly #promised = new WeakMap<Copy, Consumer>();
  /** Those that a copy's queue excludes only because they are promised another. The rest have refused it or have one. */
  readonly #yielded = new WeakMap<Copy, readonly Exclusion[]>();
  /** The copy that `#issueAfter` is handing over. Its loop makes the next, since nesting would take stack for each. */
  #leaving: Copy | undefined;

  constructor(readonly core: Partition) {}

  taken(copy: Copy, taker: Consumer): void {
    const { message } = copy;
    message.details!.takenBy!.add(taker.service.id);
    this.#promised.delete(copy);
    if (copy !== this.#leaving) this.#issueAfter(copy);
  }

  /** The next copy must not wait along with this one, or later mail would reach its receiver first. */
  promise(copy: Copy, receiver: Consumer): void {
    if (!isOneOfSeveral(copy)) return;
    this.#promised.set(copy, receiver);
    if (copy.message.copy === copy && copy.message.details!.unissued > 0)
      this.#enqueue(this.#issue(copy.message), copy);
  }

  /** A service no longer has a copy, so any of them may go to it again. */
  untaken(message: Message, serviceId: string): void {
    message.details!.takenBy!.delete(serviceId);
    const isIt = (one: Exclusion) => !isSchema(one) && one.service.id === serviceId;
    // Together, or a copy that leaves meanwhile would pass the old exclusion on to the next.
    this.core.dispatcher.together(() => {
      for (const copy of message.copies())
        if ([...copy.queue.excluded].some(isIt)) this.#move(copy, copy.queue.address.main);
    });
  }

  /** For a copy that is to wait for whoever may have it, and no longer for the one that it was promised to. */
  queueFor(copy: Copy, refusers: readonly Exclusion[] = []): Queue {
    const { message, queue } = copy;
    if (!isOneOfSeveral(copy)) return queue.address.excluding([...queue.excluded, ...refusers]);
    this.#release(copy);
    const { services } = this.core.registry;
    const yielded = this.#yielded.get(copy);
    const barred = new Set([...queue.excluded].filter((one) => !yielded?.includes(one)).concat(refusers));
    for (const id of message.details!.takenBy!) for (const one of services.get(id)?.consumers ?? []) barred.add(one);
    const promised = message.copies().flatMap((other) => (other.waits && this.#promised.get(other)) || []);
    const yields = promised.filter((one) => !barred.has(one));
    if (yields.length > 0) this.#yielded.set(copy, yields);
    else this.#yielded.delete(copy);
    return queue.address.excluding([...barred, ...promised]);
  }

  /** The other copies may now go to the receiver that this one was promised to. */
  #release(copy: Copy): void {
    const receiver = this.#promised.get(copy);
    if (receiver === undefined) return;
    this.#promised.delete(copy);
    for (const other of copy.message.copies()) {
      if (other === copy || !this.#yielded.get(other)?.includes(receiver)) continue;
      const { address, excluded, chosen } = other.queue;
      const others = [...excluded].filter((one) => one !== receiver);
      this.#move(other, address.excluding(others, chosen));
    }
  }

  /** Most find room at once, and need no queue that excludes the takers. */
  #issueAfter(copy: Copy): void {
    const { message, queue } = copy;
    const details = message.details!;
    const mayGoAtOnce = queue.excluded.size === 0 && details.orderKey === undefined;
    // One that waits makes the next in its own turn.
    while (details.unissued > 0 && !message.copy!.waits) {
      const next = (this.#leaving = this.#issue(message));
      const wasOffered = mayGoAtOnce && this.core.dispatcher.sendAfter(next);
      this.#leaving = undefined;
      if (!wasOffered) return this.#enqueue(next, copy);
    }
  }

  #issue(message: Message): Copy {
    const { addresses, backlog, capacity, segments } = this.core;
    capacity.reserve(message, message.details!.unissued - 1);
    segments.touch(message);
    return backlog.create(message, addresses.of(message.route));
  }

  /** Whoever has refused the copy before it is not asked again. */
  #enqueue(next: Copy, before: Copy): void {
    const { backlog, segments } = this.core;
    const { address } = next.queue;
    const { queue } = before;
    if (this.#yielded.has(before)) this.#yielded.set(next, this.#yielded.get(before)!);
    backlog.move(next, queue.address === address && !queue.chosen ? queue : address.excluding([...queue.excluded]));
    backlog.enter(next);
    if (!next.queue.hasConsumers || next.queue.length > 1) segments.shelve(next.message);
  }

  #move(copy: Copy, queue: Queue): void {
    if (!copy.settled) this.core.backlog.transfer(copy, queue);
  }
}
