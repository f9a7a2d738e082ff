import { now } from '../../sdk/base/time.js';
import { isPattern, matchesText } from '../../sdk/protocol/profile.js';
import type { Address } from '../core/model/address.js';
import { type Copy, Reservation } from '../core/model/copy.js';
import type { Partition } from '../core/partition.js';
import type { Family } from './families.js';
import type { Monitor } from './monitor.js';
import { oldestOf } from './queues.js';
import { awaitedAddresses, unservedAt } from './unserved.js';

/** Clients choose their names, so they must not be able to add series without end. */
const MAX_NAMES = 100;
/** A worker that has died keeps its series for this long, so that an alert on it has time to fire. */
const KEEP_MS = 3_600_000;

const NO_GAUGES = { instances: 0, waiting: 0, running: 0, unserved: 0, oldestMs: 0 };

interface Figures extends Record<keyof typeof NO_GAUGES, number> {
  readonly labels: { service: string; namespace: string };
  failed: number;
  seenAt: number;
}

/** The metrics that have a service's name. */
export class ServiceMetrics {
  readonly #byName = new Map<string, Figures>();
  readonly #wanted: string[];
  /** Those that server.json spells out, which always have their series. */
  readonly #listed: string[];

  constructor(readonly monitor: Monitor) {
    this.#wanted = monitor.host.config.metricServices;
    this.#listed = this.#wanted.filter((name) => !isPattern(name));
    for (const name of this.#listed) this.#figuresOf('', name);
  }

  countFailure({ state, queue: { address } }: Copy): void {
    const name = state instanceof Reservation ? state.consumer.service.identity.name : nameAt(address);
    const figures = this.#figuresOf(address.namespace, name);
    if (figures !== undefined) figures.failed++;
  }

  families(): Family[] {
    this.#measure();
    const each = (value: (figures: Figures) => number): Family[2] =>
      [...this.#byName.values()].map((figures) => [figures.labels, value(figures)]);
    return [
      ['reflexmq_service_instances', 'Active instances connected to this server.', each((one) => one.instances)],
      ['reflexmq_service_copies_waiting', 'Copies that no receiver holds.', each((one) => one.waiting)],
      ['reflexmq_service_copies_running', 'Copies that its instances hold.', each((one) => one.running)],
      ['reflexmq_service_copies_unserved', 'Copies with no connected candidate.', each((one) => one.unserved)],
      [
        'reflexmq_service_oldest_waiting_seconds',
        'The age of its oldest ready copy.',
        each((one) => one.oldestMs / 1000),
      ],
      ['reflexmq_service_copies_failed_total', 'Copies that have failed for good.', each((one) => one.failed)],
    ];
  }

  #measure(): void {
    const { host, node } = this.monitor;
    for (const figures of this.#byName.values()) Object.assign(figures, NO_GAUGES);
    for (const name of this.#listed) this.#figuresOf('', name);
    // In a cluster these are the server's own connections, while a partition lists those of other servers too.
    for (const { namespace, identity, consumers, present, standby } of host.broker.registry.services.values()) {
      const figures = consumers.length > 0 ? this.#figuresOf(namespace, identity.name) : undefined;
      if (figures !== undefined && present && !standby) figures.instances++;
    }
    for (const core of node.partitions()) this.#measureMail(core);
    for (const [key, { seenAt }] of this.#byName) if (seenAt < now() - KEEP_MS) this.#byName.delete(key);
  }

  #measureMail(core: Partition): void {
    for (const { namespace, identity, leases, consumers } of core.registry.services.values()) {
      const figures = consumers.length > 0 ? this.#figuresOf(namespace, identity.name) : undefined;
      if (figures !== undefined) figures.running += leases.size;
    }
    for (const address of awaitedAddresses(core)) {
      const figures = this.#figuresOf(address.namespace, nameAt(address));
      if (figures === undefined) continue;
      figures.waiting += address.waiting - (address.seeds?.size ?? 0);
      figures.unserved += unservedAt(address);
      figures.oldestMs = Math.max(figures.oldestMs, oldestOf(address) ?? 0);
    }
  }

  /** Undefined if the name is not wanted, or there is no room for it. */
  #figuresOf(namespace: string, service: string | undefined): Figures | undefined {
    if (service === undefined) return undefined;
    const key = JSON.stringify([namespace, service]);
    let figures = this.#byName.get(key);
    if (figures === undefined) {
      const isFull = this.#byName.size >= MAX_NAMES + this.#listed.length;
      if (isFull || !this.#wanted.some((pattern) => matchesText(pattern, service))) return undefined;
      this.#byName.set(key, (figures = { labels: { service, namespace }, failed: 0, seenAt: 0, ...NO_GAUGES }));
    }
    figures.seenAt = now();
    return figures;
  }
}

/** The one name whose mail is at the address, if there is one. */
function nameAt({ profile, consumers }: Address): string | undefined {
  if (profile.name !== undefined && !isPattern(profile.name)) return profile.name;
  const name = consumers[0]?.service.identity.name;
  return consumers.every(({ service }) => service.identity.name === name) ? name : undefined;
}
