import type { Deadlines } from '../../../sdk/base/deadlines.js';
import { isPattern } from '../../../sdk/protocol/profile.js';
import { steadyNow } from '../../base/clock.js';
import type { Address } from '../model/address.js';
import type { Agenda } from '../model/agenda.js';
import type { Consumer } from '../model/consumer.js';
import { Attempt, Lease, type Reservation } from '../model/copy.js';
import { NO_QUOTAS, type Quota, QuotaCounter } from '../model/quota.js';
import type { Runtime } from '../model/runtime.js';
import type { Registry } from './registry.js';

interface Deps extends Runtime {
  readonly agenda: Agenda;
  readonly registry: Registry;
}

/** Keeps consumers and addresses matched with the reflexes' quotas, and the quotas' counts with both. */
export class Quotas {
  all = NO_QUOTAS;
  /** Those that are no leases, since no service lists them. */
  readonly #reservations = new Set<Reservation>();
  /** One for each quota that has recent starts, at the end of its oldest. */
  readonly #spanEnds: Deadlines<QuotaCounter>;

  constructor(readonly deps: Deps) {
    this.#spanEnds = deps.deadlines((quota) => this.#forgetStarts(quota), steadyNow);
  }

  /** Counts everything anew, but for the recent starts. */
  set(quotas: readonly Quota[], addresses: Iterable<Address>): void {
    if (quotas.length + this.all.length === 0) return;
    const services = [...this.deps.registry.services.values()];
    const leases = services.flatMap((service) => service.leases.all().map(({ state }) => state));
    const before = new Map(this.all.map((counter) => [spanKeyOf(counter), counter]));
    this.all = quotas.map((quota, serial) => new QuotaCounter(quota, serial));
    for (const counter of this.all) {
      for (const end of before.get(spanKeyOf(counter))?.starts.toArray() ?? []) counter.starts.push(end);
      this.#awaitSpanEnd(counter);
    }
    for (const service of services) {
      for (const consumer of service.consumers) this.matchConsumer(consumer);
      this.deps.agenda.addService(service);
    }
    for (const address of addresses) {
      address.consumerChanged();
      this.matchAddress(address);
    }
    for (const reservation of [...leases, ...this.#reservations]) {
      this.matchConsumer(reservation.consumer);
      this.countRunning(reservation, 1);
    }
  }

  matchConsumer(consumer: Consumer): void {
    if (this.all.length + consumer.quotas.length === 0) return;
    consumer.quotas = this.all.filter((quota) => quota.covers(consumer.service.identity.name, consumer.event));
    consumer.hasStartRate = consumer.quotas.some(({ spanMs }) => spanMs > 0);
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
      if (!(reservation instanceof Attempt)) quota.reserved += step;
      if (step < 0) this.deps.agenda.addQuota(quota);
    }
  }

  /** The consumer is being handed a copy. */
  countStart({ quotas }: Consumer): void {
    for (const quota of quotas) {
      if (quota.spanMs === 0) continue;
      quota.starts.push(steadyNow() + quota.spanMs);
      if (quota.starts.length === 1) this.#awaitSpanEnd(quota);
    }
  }

  #awaitSpanEnd(quota: QuotaCounter): void {
    if (quota.starts.length > 0) this.#spanEnds.add(quota.starts.at(0)!, quota);
  }

  #forgetStarts(quota: QuotaCounter): void {
    if (!this.all.includes(quota)) return;
    const time = steadyNow();
    while (quota.starts.length > 0 && quota.starts.at(0)! <= time) quota.starts.shift();
    this.deps.agenda.addQuota(quota);
    this.#awaitSpanEnd(quota);
  }
}

/** Quotas with the same key have counted the same starts. */
function spanKeyOf({ quota, spanMs }: QuotaCounter): string {
  return JSON.stringify([quota.match?.service, quota.match?.event, spanMs]);
}
