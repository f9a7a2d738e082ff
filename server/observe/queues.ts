import { now } from '../../sdk/base/time.js';
import { DEFAULT_PAGE, type PageParams, type QueueInfo, type Takers } from '../../sdk/protocol/admin.js';
import type { Params, Result } from '../../sdk/protocol/operations.js';
import { canonical, fieldsOf, matchesProfile, matchesText } from '../../sdk/protocol/profile.js';
import { searchFor, textsOf } from '../base/search.js';
import type { Address } from '../core/model/address.js';
import type { Consumer } from '../core/model/consumer.js';
import type { Copy } from '../core/model/copy.js';
import { Filter } from '../core/model/filter.js';
import { isSchema, type Queue } from '../core/model/queue.js';
import type { Partition } from '../core/partition.js';

/** Where a page ends. Each partition lists all up to there, since it cannot know how many others come first. */
export const endOf = ({ offset = 0, limit = DEFAULT_PAGE }: PageParams): number => offset + limit;

export function queuesOf(core: Partition, namespace: string, params: Params<'queues'>): Result<'queues'> {
  const { to = {}, event = '*', search } = params;
  const isSought = searchFor(search);
  const nameOf = ({ profile }: Address) => profile.id && core.registry.services.get(profile.id)?.identity.name;
  const wanted = (address: Address) =>
    address.open > 0 &&
    address.namespace === namespace &&
    matchesText(event, address.event) &&
    matchesProfile(fieldsOf(to), { id: '', name: nameOf(address), ...address.profile }) &&
    (!search || isSought([address.event, nameOf(address), ...textsOf(address.profile)]));
  const addresses = [...core.addresses.all()].filter(wanted).sort((a, b) => b.open - a.open || compare(a.key, b.key));
  const running = countByAddress([...core.registry.services.values()].flatMap(({ leases }) => leases.all()));
  const delayed = countByAddress(core.backlog.timers.keys());

  const queues = addresses.slice(0, endOf(params)).map((address): QueueInfo => {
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
      refused: address.queues.reduce((sum, queue) => sum + (isRefused(queue) ? queue.waiting : 0), 0) || undefined,
    };
  });
  return { queues, total: addresses.length };
}

/** Joins the lists of several partitions, in which one addressee may have more than one queue. */
export function mergeQueues(lists: readonly Result<'queues'>[], page: PageParams): Result<'queues'> {
  const byKey = new Map<string, QueueInfo>();
  let total = lists.reduce((sum, list) => sum + list.total, 0);
  for (const queue of lists.flatMap(({ queues }) => queues)) {
    const known = byKey.get(keyOf(queue));
    byKey.set(keyOf(queue), queue);
    if (known === undefined) continue;
    total--;
    for (const count of ['waiting', 'running', 'delayed'] as const) queue[count] += known[count];
    queue.refused = (queue.refused ?? 0) + (known.refused ?? 0) || undefined;
    queue.oldestMs = largest([queue.oldestMs ?? [], known.oldestMs ?? []].flat());
  }
  const size = ({ waiting, running, delayed }: QueueInfo) => waiting + running + delayed;
  const sorted = [...byKey].sort(([keyA, a], [keyB, b]) => size(b) - size(a) || compare(keyA, keyB));
  return { queues: sorted.slice(page.offset, endOf(page)).map(([, queue]) => queue), total };
}

/** Sorts as `Address.key` does, so that partitions and their merge agree on the order of equal sizes. */
const keyOf = ({ to, event }: QueueInfo) => JSON.stringify([event]) + canonical(to);
const compare = (a: string, b: string) => (a < b ? -1 : 1);

export function isRefused({ excluded, consumers, address }: Queue): boolean {
  return consumers.length === 0 && address.consumers.length > 0 && [...excluded].some(isSchema);
}

/** The age of the oldest copy that is ready to go. */
export function oldestOf({ queues }: Address): number | undefined {
  const heads = queues.flatMap((queue) => [...queue.oldest(new Filter({}), 1), ...markersOf(queue)]);
  return largest(heads.map(({ message }) => Math.floor(now() - message.acceptedAt)));
}

/** A pool's stand-in is no candidate: it never takes anything. */
export function takersOf(consumers: readonly Consumer[]): Takers {
  const all = consumers.map(({ service }) => service);
  const services = all.filter(({ standby, active }) => active && !standby);
  return {
    candidates: services.length,
    connected: services.filter(({ attachment }) => attachment !== undefined).length,
    paused: services.length > 0 && services.every(({ paused }) => paused),
    inactive: all.filter(({ active }) => !active).length || undefined,
    standby: all.filter(({ active, standby }) => active && standby).length || undefined,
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
