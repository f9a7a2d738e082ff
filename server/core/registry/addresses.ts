import { now } from '../../../sdk/base/time.js';
import { canonical, type Identity, matchesProfile, type ProfileFields } from '../../../sdk/protocol/profile.js';
import { Address } from '../model/address.js';
import type { Consumer } from '../model/consumer.js';
import type { Route } from '../model/route.js';
import type { Service } from '../model/service.js';
import type { Quotas } from './quotas.js';
import type { Registry } from './registry.js';
import { SearchIndex } from './search-index.js';

const MIN_SWEEP_SIZE = 8192;
const UNMATCHED_SWEEP_MS = 30_000;

/** Keeps every address matched with its consumers, so that a send looks nothing up. */
export class Addresses {
  readonly #byKey = new Map<string, Address>();
  readonly #index = new SearchIndex<Address>();
  #sweepAt = MIN_SWEEP_SIZE;
  #unmatchedDueAt = now() + UNMATCHED_SWEEP_MS;

  constructor(
    readonly registry: Registry,
    readonly quotas: Quotas,
  ) {}

  get size(): number {
    return this.#byKey.size;
  }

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

  get(namespace: string, profile: ProfileFields, event: string, opensSessions = false): Address {
    const key = JSON.stringify([namespace, event, opensSessions]) + canonical(profile);
    const known = this.#byKey.get(key);
    if (known !== undefined) return known;
    const address = new Address(key, namespace, profile, event, opensSessions);
    const consumers = this.registry
      .find(namespace, profile)
      .flatMap((service) => service.consumers.filter((one) => one.event === event));
    for (const consumer of consumers) consumer.addresses.add(address);
    address.setConsumers(consumers);
    this.quotas.matchAddress(address);
    this.#byKey.set(key, address);
    address.indexKey = this.registry.indexKeys.ofProfile(namespace, profile)[0] + event;
    this.#index.add(address.indexKey, address);
    return address;
  }

  matching(namespace: string, identity: Identity, event: string): Address[] {
    const likely = this.registry.indexKeys
      .ofIdentity(namespace, identity)
      .flatMap((key) => [...this.#index.get(key + event)]);
    return likely.filter((address) => matchesProfile(address.profile, identity));
  }

  /** Matches `service` anew in place of the consumers it had. Returns every address that it was or is part of. */
  rematch(service: Service, before: readonly Consumer[], registered: boolean): Set<Address> {
    const touched = new Set(before.flatMap((consumer) => [...consumer.addresses]));
    for (const consumer of before) consumer.addresses.clear();
    const joining = new Map<Address, Consumer>();
    for (const consumer of registered ? service.consumers : []) {
      this.quotas.matchConsumer(consumer);
      for (const address of this.matching(service.namespace, service.identity, consumer.event)) {
        consumer.addresses.add(address);
        joining.set(address, consumer);
        touched.add(address);
      }
    }
    for (const address of touched) {
      const others = address.consumers.filter((consumer) => consumer.service !== service);
      address.setConsumers(joining.has(address) ? [...others, joining.get(address)!] : others);
      this.quotas.matchAddress(address);
    }
    return touched;
  }

  /** Forgets the addresses that hold no mail, once there are many. Called where nobody is holding on to one. */
  sweep(isMemoryShort = false): void {
    if (this.#byKey.size < this.#sweepAt && !isMemoryShort) return;
    this.#forgetEmpty(this.#byKey.values());
    this.#sweepAt = MIN_SWEEP_SIZE + 2 * (this.#byKey.size + this.registry.services.size);
  }

  /** The same, from time to time, for those that no service matches, such as each closed tab leaves. */
  sweepUnmatched(time: number): void {
    if (time < this.#unmatchedDueAt) return;
    this.#unmatchedDueAt = time + UNMATCHED_SWEEP_MS;
    this.#forgetEmpty([...this.#byKey.values()].filter(({ consumers }) => consumers.length === 0));
  }

  #forgetEmpty(addresses: Iterable<Address>): void {
    for (const address of addresses) {
      if (address.open > 0) continue;
      address.retired = true;
      for (const consumer of address.consumers) consumer.addresses.delete(address);
      address.setConsumers([]);
      this.#byKey.delete(address.key);
      this.#index.delete(address.indexKey, address);
    }
  }
}
