import { Lru } from '../../../sdk/base/lru.js';
import { failure } from '../../../sdk/protocol/errors.js';
import type { Address } from '../model/address.js';
import type { Consumer } from '../model/consumer.js';
import { boundTo, type Copy } from '../model/copy.js';
import type { Message } from '../model/message.js';
import type { Runtime } from '../model/runtime.js';
import type { Service } from '../model/service.js';
import type { Addresses } from '../registry/addresses.js';
import { UNCLAIMED } from './orphans.js';
import type { Outcomes } from './outcomes.js';

/** How far into a mailbox a broadcast is looked for, behind mail that was sent to the receiver's id. */
const SEARCH_DEPTH = 64;
/** About the most copies that are shed at a stretch, so that the turn stays short. */
const MAX_SHED = 32_768;

const MISSED = failure('MISSED', 'broadcasts were dropped while this client was away. With a "key", they are kept');

interface Deps extends Runtime {
  readonly addresses: Addresses;
  readonly outcomes: Outcomes;
  readonly presence: { save(service: Service): void };
}

/**
 * The one exception to keeping what was confirmed. A receiver with no key that has vanished is most likely a closed
 * tab, so only so many broadcasts wait for it, and they make way for any other mail.
 */
export class MissedBroadcasts {
  /** The vanished receivers that may have copies to shed. */
  readonly #holders = new Set<Service>();
  /** The ids of those that are yet to be told, which may be after their registration has ended. */
  readonly #untold: Lru<string, true>;

  constructor(readonly deps: Deps) {
    this.#untold = new Lru(deps.limits.services);
  }

  has(id: string): boolean {
    return this.#untold.get(id) === true;
  }

  /** The service has no connection. */
  watch(service: Service): void {
    if (service.hasVanished) this.#holders.add(service);
  }

  isFull(service: Service, mailbox: Address, { route }: Message): boolean {
    return service.hasVanished && !route.replies && mailbox.open >= this.deps.limits.absentCopies;
  }

  /** Whether the service is to get a copy of a new broadcast. If not, it has missed that. */
  admits(service: Service, mailbox: Address, message: Message): boolean {
    const isFull = this.isFull(service, mailbox, message);
    if (isFull) this.note(service);
    else this.watch(service);
    return !isFull;
  }

  shedWhile(isShort: () => boolean): void {
    for (let count = 0; count < MAX_SHED && this.#holders.size > 0 && isShort();) count += this.#shed();
  }

  /** Drops the first copy of every mailbox, since a message frees its room only with its last. Returns how many. */
  #shed(): number {
    let count = 0;
    for (const service of this.#holders) {
      const copies = service.hasVanished ? this.#firstCopiesOf(service) : [];
      if (copies.length === 0) this.#holders.delete(service);
      else this.note(service);
      for (const copy of copies) this.deps.outcomes.drop(copy, UNCLAIMED);
      count += copies.length;
    }
    return count;
  }

  /** Its registration is about to end, and its copies with that. */
  expire(service: Service): void {
    if (this.#holders.delete(service) && this.#firstCopiesOf(service).length > 0) this.#untold.set(service.id, true);
  }

  note(service: Service): void {
    if (this.has(service.id)) return;
    this.#untold.set(service.id, true);
    this.deps.presence.save(service);
  }

  /** The service has connected. */
  tell(service: Service): void {
    const { attachment, id } = service;
    this.#holders.delete(service);
    if (!this.has(id)) return;
    attachment?.link.notify('missed', MISSED, () => {
      if (service.attachment === attachment && this.#untold.delete(id)) this.deps.presence.save(service);
    });
  }

  #firstCopiesOf({ consumers }: Service): Copy[] {
    const queuesOf = (consumer: Consumer) => this.deps.addresses.ownOf(consumer).nonEmptyQueues;
    return consumers.flatMap(queuesOf).flatMap(({ head }) => firstBroadcastFrom(head) ?? []);
  }
}

/** A request or a job is never shed, since somebody is owed its result. */
function firstBroadcastFrom(copy: Copy | undefined): Copy | undefined {
  for (let left = SEARCH_DEPTH; copy !== undefined && left > 0; copy = copy.next, left--)
    if (boundTo(copy) !== undefined && !copy.message.route.replies) return copy;
  return undefined;
}
