import { failure, type Failure } from '../../sdk/protocol/errors.js';
import { isPattern } from '../../sdk/protocol/profile.js';
import { Waitlist } from '../base/waitlist.js';
import { type Match, matchCovers } from '../config/match.js';
import type { Address } from './address.js';
import type { Dispatcher } from './dispatcher.js';
import { Lineup, type Taker } from './lineup.js';
import type { Partition } from './partition.js';
import { type Queue, turnOf } from './queue.js';
import type { Consumer } from './service.js';

/** Holds over all the services and events that `match` names, together. */
export interface Quota {
  match?: Match;
  /** At most this many run at once. */
  concurrency?: number;
  /** At most this many run or wait. More get CAPACITY_EXCEEDED. */
  capacity?: number;
}

export const NO_METERS: readonly Meter[] = [];

/** One quota with its counts. */
export class Meter implements Taker {
  running = 0;
  /** The copies at addresses that only it serves, and those that it runs from addresses shared with others. */
  open = 0;
  readonly concurrency: number;
  readonly capacity: number;
  /** The shared mail at the addresses of the consumers that it covers. */
  readonly lineup: Lineup = new Lineup(this);
  /** The consumers for which a reflex has chosen mail that waits, less those that were last found busy. */
  readonly chosen = new Waitlist<Consumer>();
  /** A consumer has been passed over for its sake. */
  #blocked = false;

  constructor(
    readonly quota: Quota,
    readonly position: number,
    readonly dispatcher: Dispatcher,
  ) {
    this.concurrency = quota.concurrency ?? Infinity;
    this.capacity = quota.capacity ?? Infinity;
  }

  covers(name: string | undefined, event: string): boolean {
    return matchCovers(this.quota.match, name, event);
  }

  queuesAt(address: Address): readonly Queue[] {
    return address.shared;
  }

  takesFrom(queue: Queue): boolean {
    return !queue.address.isDormant && queue.connected;
  }

  /** If not, the dispatcher is told when that may have changed. Without an address, whether it admits any mail. */
  admits(address?: Address): boolean {
    const room =
      this.running < this.concurrency &&
      (this.open < this.capacity || address === undefined || address.meters.includes(this));
    this.#blocked ||= !room;
    return room;
  }

  count(running: number, open: number): void {
    this.running += running;
    this.open += open;
    if (!this.#blocked || (running >= 0 && open >= 0)) return;
    this.#blocked = false;
    this.dispatcher.wakeLater(this);
    // The end of a lease is always followed by a dispatch. That of waiting mail may not be.
    if (running === 0) queueMicrotask(() => this.dispatcher.wake(this));
  }
}

export const isFull = ({ running, concurrency, open, capacity }: Meter) => running >= concurrency || open >= capacity;

/** Has quotas look at the mail that waits for the consumer alone, when they next have room. */
export function enlist(consumer: Consumer, meters = consumer.meters): void {
  const first = meters.length > 0 && consumer.reserved > 0 ? consumer.lineup.first : undefined;
  if (first !== undefined) for (const { chosen } of meters) chosen.add(consumer, turnOf(first));
}

/** Enforces the reflexes' quotas. Mail that a service outside a quota could take is never refused for it. */
export class Quotas {
  #meters = NO_METERS;
  readonly #reserved = new Set<{ consumer: Consumer; address: Address }>();

  constructor(readonly core: Partition) {}

  set(quotas: readonly Quota[]): void {
    if (quotas.length + this.#meters.length === 0) return;
    const services = [...this.core.registry.services.values()];
    this.#meters = quotas.map((quota, position) => new Meter(quota, position, this.core.dispatcher));
    for (const consumer of services.flatMap(({ consumers }) => consumers)) this.enrol(consumer);
    for (const address of this.core.addresses.all()) {
      address.setConsumers(address.consumers);
      this.assign(address);
    }
    const held = services.flatMap(({ leases }) => leases.all());
    const running = held.map(({ state, queue }) => ({ consumer: state.consumer, address: queue.address }));
    for (const { consumer, address } of [...running, ...this.#reserved]) {
      this.enrol(consumer);
      this.count(consumer, address, 1);
    }
    for (const service of services) this.core.dispatcher.wake(service);
  }

  enrol(consumer: Consumer): void {
    if (this.#meters.length + consumer.meters.length === 0) return;
    consumer.meters = this.#meters.filter((meter) => meter.covers(consumer.service.identity.name, consumer.event));
  }

  /** Works out anew whose quotas the address's mail counts against while it waits. */
  assign(address: Address): void {
    if (this.#meters.length + address.meters.length === 0) return;
    const { profile, event, consumers } = address;
    const named = profile.name !== undefined && !isPattern(profile.name);
    const names = named ? [profile.name] : consumers.map(({ service }) => service.identity.name);
    const meters = this.#meters.filter((meter) => names.length > 0 && names.every((name) => meter.covers(name, event)));
    // Its running copies are counted either by their address or by their holder, never by both.
    const move = (meter: Meter, step: number) =>
      meter.count(0, step * (address.open + address.unissued - (address.running?.get(meter) ?? 0)));
    for (const meter of address.meters) move(meter, -1);
    for (const meter of meters) move(meter, 1);
    address.meters = meters;
  }

  /** Keeps a place for a copy that is on its way into a consumer's hands, until the result is called. */
  reserve(consumer: Consumer, address: Address): () => void {
    const place = { consumer, address };
    this.#reserved.add(place);
    this.count(consumer, address, 1);
    return () => {
      this.#reserved.delete(place);
      this.count(consumer, address, -1);
    };
  }

  /** Counts a copy into (1) or out of (-1) a consumer's hands. */
  count(consumer: Consumer, address: Address, step: 1 | -1): void {
    for (const meter of consumer.meters) {
      const running = (address.running ??= new WeakMap());
      running.set(meter, (running.get(meter) ?? 0) + step);
      meter.count(step, address.meters.includes(meter) ? 0 : step);
    }
  }
}

/** Why `copies` more do not fit at the address, if they do not. */
export function quotaRefusal(address: Address, copies: number): Failure | undefined {
  const full = address.meters.find((meter) => meter.open + copies > meter.capacity);
  if (full === undefined) return undefined;
  return failure('CAPACITY_EXCEEDED', `"${address.event}" is at its quota of ${full.capacity} running and waiting`);
}
