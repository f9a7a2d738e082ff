import { now } from '../../sdk/base/time.js';
import type { QueueInfo } from '../../sdk/protocol/admin.js';
import type { Params, Result } from '../../sdk/protocol/operations.js';
import { canonical, fieldsOf, matchesProfile, matchesText } from '../../sdk/protocol/profile.js';
import type { Address } from '../core/model/address.js';
import type { Consumer } from '../core/model/consumer.js';
import type { Copy } from '../core/model/copy.js';
import { Filter } from '../core/model/filter.js';
import type { Queue } from '../core/model/queue.js';
import type { Partition } from '../core/partition.js';

export const DEFAULT_PAGE = 100;

export function queuesOf(core: Partition, namespace: string, params: Params<'queues'>): Result<'queues'> {
  const { to = {}, event = '*', limit = DEFAULT_PAGE } = params;
  const nameOf = ({ profile }: Address) => profile.id && core.registry.services.get(profile.id)?.identity.name;
  const wanted = (address: Address) =>
    address.open > 0 &&
    address.namespace === namespace &&
    matchesText(event, address.event) &&
    matchesProfile(fieldsOf(to), { id: '', name: nameOf(address), ...address.profile });
  const addresses = [...core.addresses.all()].filter(wanted).sort((a, b) => b.open - a.open);
  const running = countByAddress([...core.registry.services.values()].flatMap(({ leases }) => leases.all()));
  const delayed = countByAddress(core.backlog.timers.keys());

  const queues = addresses.slice(0, limit).map((address): QueueInfo => {
    const counts = {
      running: running.get(address) ?? 0,
      delayed: (delayed.get(address) ?? 0) + delayedOnDisk(address),
    };
    return {
      to: address.profile,
      service: nameOf(address),
      event: address.event,
      waiting: address.open - counts.running - counts.delayed,
      ...counts,
      oldestMs: oldestOf(address),
      ...takersOf(address.consumers),
    };
  });
  return { queues, total: addresses.length };
}

/** Joins the lists of several partitions, in which one addressee may have more than one queue. */
export function mergeQueues(lists: readonly Result<'queues'>[], limit = DEFAULT_PAGE): Result<'queues'> {
  const byKey = new Map<string, QueueInfo>();
  let total = lists.reduce((sum, list) => sum + list.total, 0);
  for (const queue of lists.flatMap(({ queues }) => queues)) {
    const key = canonical(queue.to) + queue.event;
    const known = byKey.get(key);
    byKey.set(key, queue);
    if (known === undefined) continue;
    total--;
    for (const count of ['waiting', 'running', 'delayed'] as const) queue[count] += known[count];
    queue.oldestMs = largest([queue.oldestMs ?? [], known.oldestMs ?? []].flat());
  }
  const size = ({ waiting, running, delayed }: QueueInfo) => waiting + running + delayed;
  return { queues: [...byKey.values()].sort((a, b) => size(b) - size(a)).slice(0, limit), total };
}

/** The age of the oldest copy that is ready to go. */
export function oldestOf({ queues }: Address): number | undefined {
  const heads = queues.flatMap((queue) => [...queue.oldest(new Filter({}), 1), ...markersOf(queue)]);
  return largest(heads.map(({ message }) => Math.floor(now() - message.acceptedAt)));
}

/** A pool's stand-in is no candidate: it never takes anything. */
export function takersOf(consumers: readonly Consumer[]): Pick<QueueInfo, 'candidates' | 'connected' | 'paused'> {
  const services = consumers.map(({ service }) => service).filter(({ standby, active }) => active && !standby);
  return {
    candidates: services.length,
    connected: services.filter(({ attachment }) => attachment !== undefined).length,
    paused: services.length > 0 && services.every(({ paused }) => paused),
  };
}

function markersOf({ runs }: Queue): Copy[] {
  return runs.flatMap(({ record, marker }) => (record.kind === 'queued' ? marker! : []));
}

function delayedOnDisk({ main }: Address): number {
  return main.runs.reduce((sum, { record }) => sum + (record.kind === 'delayed' ? record.copies : 0), 0);
}

function countByAddress(copies: Iterable<Copy>): Map<Address, number> {
  const counts = new Map<Address, number>();
  for (const { queue } of copies) counts.set(queue.address, (counts.get(queue.address) ?? 0) + 1);
  return counts;
}

function largest(values: number[]): number | undefined {
  return values.length === 0 ? undefined : Math.max(...values);
}
