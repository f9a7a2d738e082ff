import { isPattern } from '../../../sdk/protocol/profile.js';
import type { Address } from '../model/address.js';
import type { Agenda } from '../model/agenda.js';
import type { Consumer } from '../model/consumer.js';
import { Lease, type Reservation } from '../model/copy.js';
import { NO_QUOTAS, type Quota, QuotaCounter } from '../model/quota.js';
import type { Registry } from './registry.js';

interface Deps {
  readonly agenda: Agenda;
  readonly registry: Registry;
}

/** Keeps consumers and addresses matched with the reflexes' quotas, and the quotas' counts with both. */
export class Quotas {
  all = NO_QUOTAS;
  /** Those that are no leases, since no service lists them. */
  readonly #reservations = new Set<Reservation>();

  constructor(readonly deps: Deps) {}

  /** Counts everything anew. */
  set(quotas: readonly Quota[], addresses: Iterable<Address>): void {
    if (quotas.length + this.all.length === 0) return;
    const services = [...this.deps.registry.services.values()];
    const leases = services.flatMap((service) => service.leases.all().map(({ state }) => state));
    this.all = quotas.map((quota, serial) => new QuotaCounter(quota, serial));
    for (const service of services) {
      for (const consumer of service.consumers) this.matchConsumer(consumer);
      this.deps.agenda.addService(service);
    }
    for (const address of addresses) {
      address.consumerChanged();
      this.matchAddress(address);
    }
    for (const { consumer } of [...leases, ...this.#reservations]) {
      this.matchConsumer(consumer);
      for (const quota of consumer.quotas) quota.running++;
    }
  }

  matchConsumer(consumer: Consumer): void {
    if (this.all.length + consumer.quotas.length === 0) return;
    consumer.quotas = this.all.filter((quota) => quota.covers(consumer.service.identity.name, consumer.event));
  }

  /** Mail that a service outside a quota could take does not count against it while it waits. */
  matchAddress(address: Address): void {
    if (this.all.length + address.quotas.length === 0) return;
    const { profile, event, consumers, waiting } = address;
    const named = profile.name !== undefined && !isPattern(profile.name);
    const names = named ? [profile.name] : consumers.map(({ service }) => service.identity.name);
    this.countWaiting(address, -waiting);
    address.quotas = this.all.filter((quota) => names.length > 0 && names.every((name) => quota.covers(name, event)));
    this.countWaiting(address, waiting);
  }

  countWaiting(address: Address, step: number): void {
    address.waiting += step;
    if (address.quotas.length === 0) return;
    for (const quota of address.quotas) {
      quota.waiting += step;
      if (step < 0) this.deps.agenda.addQuota(quota);
    }
  }

  countRunning(reservation: Reservation, step: 1 | -1): void {
    if (!(reservation instanceof Lease)) this.#reservations[step > 0 ? 'add' : 'delete'](reservation);
    for (const quota of reservation.consumer.quotas) {
      quota.running += step;
      if (step < 0) this.deps.agenda.addQuota(quota);
    }
  }
}
