import { Fifo } from '../../sdk/base/fifo.js';
import { now } from '../../sdk/base/time.js';
import { canonical, type Identity, matchesProfile, type ProfileFields } from '../../sdk/protocol/profile.js';
import { Bulletin } from './lineup.js';
import type { Copy, Held, Message } from './message.js';
import type { Will } from './orphans.js';
import { Queue } from './queue.js';
import { type Meter, NO_METERS, type Quotas } from './quotas.js';
import type { Registry } from './registry.js';
import { Rivals } from './rivals.js';
import type { Route } from './route.js';
import type { Validator } from './schemas.js';
import type { Consumer, Service } from './service.js';
import { TermsIndex } from './terms-index.js';

/** A profile and an event, with the consumers that match them now and the mail that waits for one of those. */
export class Address {
  /** Highest service priority first. Replaced, never changed. */
  consumers: Consumer[] = [];
  /** How much of a body their schemas need decoded. */
  reads: Validator['reads'] = 'outline';
  /** Those of them that take their mail with `get`, and those that stand by for a pool. */
  pulls: Consumer[] = [];
  standbys: Consumer[] = [];
  /** Once it has had several. */
  rivals: Rivals | undefined = undefined;
  readonly bulletin = new Bulletin(this);
  readonly main = new Queue(this);
  /** The main queue, then those of the others that are not empty. Kept by `Queue`. */
  readonly waiting = [this.main];
  open = 0;
  transient = 0;
  transientBytes = 0;
  requests = 0;
  /** Limited copies that are yet to be made. */
  unissued = 0;
  /** The quotas that its waiting mail counts against, and how much of its mail runs under each quota. */
  meters = NO_METERS;
  running: WeakMap<Meter, number> | undefined = undefined;
  /** Persistent messages to all, which each new consumer gets a copy of. */
  seeds: Set<Copy> | undefined = undefined;
  /** Messages whose senders wait for this address to drain. */
  paced: Fifo<Message> | undefined = undefined;
  /** The last copy that was given beyond its holder's `concurrency`, for as long as that may not have started it. */
  prefetched: Held | undefined = undefined;
  /** Left by the consumer that went last. */
  will: Will | undefined = undefined;
  /** Under which `Addresses` finds it for a service that may match. */
  term = '';
  retired = false;
  #present: Consumer[] | undefined = undefined;
  /** The queues that exclude someone, by whom. Each of a message's several copies may make one. */
  #exclusive: Map<string, Queue> | undefined = undefined;
  #pruneAt = 0;

  constructor(
    readonly key: string,
    readonly namespace: string,
    readonly profile: ProfileFields,
    readonly event: string,
    /** Its mail begins sticky sessions, so it is only for services that have room for another. */
    readonly opens: boolean,
  ) {}

  get queues(): Queue[] {
    return [this.main, ...(this.#exclusive?.values() ?? [])];
  }

  /** Its consumers less those that were warm or inactive at the last change, of which there may be thousands. */
  get present(): readonly Consumer[] {
    return (this.#present ??= this.consumers.filter(({ service }) => service.present));
  }

  /** Whether a connected handler is working on its mail. */
  get attended(): boolean {
    return this.present.some(({ service, pull }) => !pull && service.present);
  }

  hasRivalOf(consumer: Consumer): boolean {
    return this.consumers.length > 1 && this.present.some((other) => other !== consumer && other.service.available);
  }

  /** A newcomer waits until what was prefetched before it came has started or come back, to keep the order. */
  awaitsPrefetcher(consumer: Consumer): boolean {
    return this.prefetched!.state.consumer !== consumer;
  }

  /** The queue for every consumer but the excluded, or for the one that a reflex has chosen among them. */
  excluding(excluded: readonly Consumer[], chosen?: Consumer): Queue {
    const current = new Set(excluded.filter((consumer) => consumer.addresses.has(this)));
    if (current.size === 0 && chosen === undefined) return this.main;
    const queues = (this.#exclusive ??= new Map<string, Queue>());
    const serials = Array.from(current, ({ serial }) => serial).sort((a, b) => a - b);
    const key = `${chosen?.serial} ${serials.join()}`;
    const known = queues.get(key);
    if (known !== undefined) return known;
    if (queues.size >= this.#pruneAt) {
      for (const [unused, { open }] of queues) if (open === 0) queues.delete(unused);
      this.#pruneAt = 2 * queues.size;
    }
    const queue = new Queue(this, current, chosen);
    queues.set(key, queue);
    return queue;
  }

  setConsumers(consumers: Consumer[]): void {
    this.consumers = consumers.sort((a, b) => b.service.priority - a.service.priority || a.serial - b.serial);
    this.reads = consumers.some(({ validator }) => validator?.reads === 'peek') ? 'peek' : 'outline';
    this.pulls = consumers.filter(({ pull }) => pull);
    this.standbys = consumers.filter(({ service }) => service.standby);
    if (consumers.length > 1) this.rivals ??= new Rivals(this);
    this.notePresence();
    this.bulletin.renew();
  }

  /** One of its consumers may have come or gone. */
  notePresence(): void {
    this.#present = undefined;
    this.rivals?.renew();
  }

  pace(message: Message): void {
    (this.paced ??= new Fifo()).push(message);
  }
}

const MIN_SWEEP_SIZE = 8192;
const DESERTED_SWEEP_MS = 30_000;

/** Keeps every address matched with its consumers, so that a send looks nothing up. */
export class Addresses {
  readonly #byKey = new Map<string, Address>();
  readonly #index = new TermsIndex<Address>();
  #sweepAt = MIN_SWEEP_SIZE;
  #desertedDueAt = now() + DESERTED_SWEEP_MS;

  constructor(
    readonly registry: Registry,
    readonly quotas: Quotas,
  ) {}

  all(): Iterable<Address> {
    return this.#byKey.values();
  }

  of(route: Route): Address {
    if (route.address?.retired === false) return route.address;
    return (route.address = this.get(route.lane.namespace, route.profile, route.event));
  }

  ownOf(consumer: Consumer): Address {
    if (consumer.own?.retired === false) return consumer.own;
    return (consumer.own = this.get(consumer.service.namespace, { id: consumer.service.id }, consumer.event));
  }

  get(namespace: string, profile: ProfileFields, event: string, opens = false): Address {
    const key = JSON.stringify([namespace, event, opens]) + canonical(profile);
    const known = this.#byKey.get(key);
    if (known !== undefined) return known;
    const address = new Address(key, namespace, profile, event, opens);
    const consumers = this.registry
      .find(namespace, profile)
      .flatMap((service) => service.consumers.filter((one) => one.event === event));
    for (const consumer of consumers) consumer.addresses.add(address);
    address.setConsumers(consumers);
    this.quotas.assign(address);
    this.#byKey.set(key, address);
    address.term = this.registry.terms.ofProfile(namespace, profile)[0] + event;
    this.#index.add(address.term, address);
    return address;
  }

  matching(namespace: string, identity: Identity, event: string): Address[] {
    const likely = this.registry.terms
      .ofIdentity(namespace, identity)
      .flatMap((term) => [...this.#index.get(term + event)]);
    return likely.filter((address) => matchesProfile(address.profile, identity));
  }

  /** Matches `service` anew in place of the consumers it had. Returns every address that it was or is part of. */
  rematch(service: Service, before: readonly Consumer[], registered: boolean): Set<Address> {
    const touched = new Set(before.flatMap((consumer) => [...consumer.addresses]));
    for (const consumer of before) consumer.addresses.clear();
    const joining = new Map<Address, Consumer>();
    for (const consumer of registered ? service.consumers : []) {
      this.quotas.enrol(consumer);
      for (const address of this.matching(service.namespace, service.identity, consumer.event)) {
        consumer.addresses.add(address);
        joining.set(address, consumer);
        touched.add(address);
      }
    }
    for (const address of touched) {
      const others = address.consumers.filter((consumer) => consumer.service !== service);
      address.setConsumers(joining.has(address) ? [...others, joining.get(address)!] : others);
      this.quotas.assign(address);
    }
    return touched;
  }

  /** Forgets the addresses that hold no mail, once there are many. Called where nobody is holding on to one. */
  sweep(): void {
    if (this.#byKey.size < this.#sweepAt) return;
    this.#forgetEmpty(this.#byKey.values());
    this.#sweepAt = MIN_SWEEP_SIZE + 2 * (this.#byKey.size + this.registry.services.size);
  }

  /** The same, from time to time, for those that no service matches, such as each closed tab leaves. */
  sweepDeserted(time: number): void {
    if (time < this.#desertedDueAt) return;
    this.#desertedDueAt = time + DESERTED_SWEEP_MS;
    this.#forgetEmpty([...this.#byKey.values()].filter(({ consumers }) => consumers.length === 0));
  }

  #forgetEmpty(addresses: Iterable<Address>): void {
    for (const address of addresses) {
      if (address.open > 0) continue;
      address.retired = true;
      for (const consumer of address.consumers) consumer.addresses.delete(address);
      address.setConsumers([]);
      this.#byKey.delete(address.key);
      this.#index.delete(address.term, address);
    }
  }
}
