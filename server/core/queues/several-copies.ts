import type { Consumer } from '../model/consumer.js';
import { type Copy, isOneOfSeveral } from '../model/copy.js';
import type { Message } from '../model/message.js';
import type { Exclusion } from '../model/queue.js';
import type { Segments } from '../persistence/segments.js';
import type { Addresses } from '../registry/addresses.js';
import type { Registry } from '../registry/registry.js';
import type { CopyStates } from './copy-states.js';
import type { OrderKeyLocks } from './order-keys.js';

interface Deps {
  readonly addresses: Addresses;
  readonly copies: CopyStates;
  readonly orderKeys: OrderKeyLocks;
  readonly registry: Registry;
  readonly segments: Segments;
}

/**
 * Brings the limited copies of one message to different services. Each is made once the one before it is assigned to
 * a service, and waits in the queue that excludes those who have one or have refused one.
 */
export class SeveralCopies {
  constructor(readonly deps: Deps) {}

  /** The consumer has the copy, or a reflex has chosen it or is deciding on it. Any other copy is left alone. */
  assign(copy: Copy, { service }: Consumer): void {
    if (!isOneOfSeveral(copy)) return;
    const { message } = copy;
    const details = message.details!;
    if (details.assigned?.get(copy) === service.id) return;
    (details.assigned ??= new Map()).set(copy, service.id);
    details.takenBy!.add(service.id);
    const next = details.unissued > 0 && copy === message.copy ? this.#issue(message) : undefined;
    this.#requeueUnassigned(message);
    if (next !== undefined) this.deps.copies.set(next, 'queued');
  }

  /** The copy is to wait for anybody again, and its service may have any of them unless it is among `refusers`. */
  unassign(copy: Copy, refusers: readonly Exclusion[] = []): void {
    const details = copy.message.details!;
    const serviceId = details.assigned?.get(copy);
    if (serviceId !== undefined) details.takenBy!.delete(serviceId);
    details.assigned?.delete(copy);
    for (const refuser of refusers) (details.refusedBy ??= new Set()).add(refuser);
    this.#requeueUnassigned(copy.message);
  }

  #issue(message: Message): Copy {
    const { addresses, copies, orderKeys, segments } = this.deps;
    const { unissued, orderKey } = message.details!;
    copies.setUnissued(message, unissued - 1);
    const copy = copies.create(message, addresses.of(message.route));
    // Its message has the key already.
    if (orderKey !== undefined) orderKeys.acquire(copy, orderKey);
    segments.touch(message);
    return copy;
  }

  #requeueUnassigned(message: Message): void {
    const { copies, registry } = this.deps;
    const { takenBy, assigned, refusedBy = [] } = message.details!;
    const takers = [...takenBy!].flatMap((id) => registry.services.get(id)?.consumers ?? []);
    for (const copy of message.copies())
      if (!copy.settled && !assigned?.has(copy))
        copies.move(copy, copy.queue.address.queueWithout([...refusedBy, ...takers]));
  }
}
