import type { Deadlines } from '../../../sdk/base/deadlines.js';
import { isPattern } from '../../../sdk/protocol/profile.js';
import { steadyNow } from '../../base/clock.js';
import type { Committer } from '../../store/committer.js';
import type { Unreadable } from '../../store/journal.js';
import type { Address } from '../model/address.js';
import type { Agenda } from '../model/agenda.js';
import type { Consumer } from '../model/consumer.js';
import { Attempt, Lease, type Reservation } from '../model/copy.js';
import { NO_QUOTAS, type Quota, QuotaCounter } from '../model/quota.js';
import type { Runtime } from '../model/runtime.js';
import { decodeStarts, encodeStarts, inheritStarts, STARTS_KEY, type StartsRecord } from './recent-starts.js';
import type { Registry } from './registry.js';

interface Deps extends Runtime {
  readonly agenda: Agenda;
  readonly committer: Committer;
  readonly damaged: {
    parse<T>(
      table: 'totals',
      key: string,
      value: Uint8Array | Unreadable | undefined,
      decode: (value: Uint8Array) => T,
    ): T | undefined;
  };
  readonly registry: Registry;
}

/** Keeps consumers and addresses matched with the reflexes' quotas, and the quotas' counts with both. */
export class Quotas {
  all = NO_QUOTAS;
  /** Those that are no leases, since no service lists them. */
  readonly #reservations = new Set<Reservation>();
  /** One for each quota that has recent starts, at the end of its oldest. */
  readonly #spanEnds: Deadlines<QuotaCounter>;
  /** The last owner's starts, from `restore` until there are quotas to count them. */
  #inherited: StartsRecord[] | undefined;
  #hasRow = false;

  constructor(readonly deps: Deps) {
    this.#spanEnds = deps.deadlines((quota) => this.#forgetStarts(quota), steadyNow);
  }

  /** Counts everything anew, but for the recent starts. */
  set(quotas: readonly Quota[], addresses: Iterable<Address>): void {
    if (quotas.length + this.all.length === 0) return;
    const services = [...this.deps.registry.services.values()];
    const leases = services.flatMap((service) => service.leases.all().map(({ state }) => state));
    const before = new Map(this.all.map((counter) => [counter.spanKey, counter]));
    this.all = quotas.map((quota, serial) => new QuotaCounter(quota, serial));
    for (const counter of this.all) {
      const earlier = before.get(counter.spanKey);
      for (const end of earlier?.starts.toArray() ?? []) counter.starts.push(end);
      counter.closedUntil = earlier?.closedUntil ?? 0;
    }
    this.#resumeSpans();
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

  /** Reads what the last owner has left of its starts. The first quotas may be set before this, or after. */
  async restore(): Promise<void> {
    const { committer, damaged } = this.deps;
    const [value] = await committer.journal.read('totals', [STARTS_KEY]);
    this.#inherited = damaged.parse('totals', STARTS_KEY, value, decodeStarts) ?? [];
    this.#hasRow = value !== undefined;
    this.#resumeSpans();
  }

  saveStarts(): void {
    if (this.#inherited === undefined || this.#inherited.length > 0) return;
    const value = encodeStarts(this.all, this.deps.stopped);
    if (value !== undefined || this.#hasRow) this.deps.committer.put('totals', STARTS_KEY, value);
    this.#hasRow = value !== undefined;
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

  #resumeSpans(): void {
    const inherited = this.all.length === 0 ? [] : (this.#inherited?.splice(0) ?? []);
    for (const quota of this.all) {
      const record = inherited.find(([spanKey]) => spanKey === quota.spanKey);
      if (record !== undefined) inheritStarts(quota, record);
      this.#awaitSpanEnd(quota);
    }
    this.saveStarts();
  }

  #awaitSpanEnd(quota: QuotaCounter): void {
    if (quota.closedUntil !== 0) this.#spanEnds.add(quota.closedUntil, quota);
    else if (quota.starts.length > 0) this.#spanEnds.add(quota.starts.at(0)!, quota);
  }

  #forgetStarts(quota: QuotaCounter): void {
    if (!this.all.includes(quota)) return;
    const time = steadyNow();
    if (quota.closedUntil <= time) quota.closedUntil = 0;
    while (quota.starts.length > 0 && quota.starts.at(0)! <= time) quota.starts.shift();
    this.deps.agenda.addQuota(quota);
    this.#awaitSpanEnd(quota);
  }
}
