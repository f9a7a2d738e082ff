import type { PageParams } from '../../sdk/protocol/admin.js';
import type { Params, Result } from '../../sdk/protocol/operations.js';
import type { Identity } from '../../sdk/protocol/profile.js';
import type { ServiceInfo } from '../../sdk/protocol/types.js';
import { searchFor } from '../base/search.js';
import type { Service } from '../core/model/service.js';
import type { Partition } from '../core/partition.js';
import { endOf } from './queues.js';

export function searchServices(core: Partition, namespace: string, params: Params<'roster'>): Result<'roster'> {
  const { search, schemas = false } = params;
  const isSought = searchFor(search);
  const fits = ({ identity: { id, name, user, type }, consumers }: Service) =>
    isSought([id, name, user, type, ...consumers.map(({ event }) => event)]);
  const found = [...core.registry.services.values()]
    .filter((service) => service.namespace === namespace && service.listed && (!search || fits(service)))
    .sort((a, b) => byName(a.identity, b.identity));
  const services = found.slice(0, endOf(params)).map((service) => service.info());
  if (!schemas)
    for (const event of services.flatMap(({ events }) => Object.values(events))) event.schema = event.reply = undefined;
  return { services, total: found.length };
}

/** One partition of a cluster has every service. The others have some of the same, with the mail that they hold. */
export function mergeServiceLists(lists: readonly Result<'roster'>[], page: PageParams): Result<'roster'> {
  const byId = new Map<string, ServiceInfo>();
  for (const service of lists.flatMap(({ services }) => services)) {
    const known = byId.get(service.id);
    if (known === undefined) byId.set(service.id, service);
    else known.events = { ...service.events, ...addCounts(known.events, service.events) };
  }
  const services = [...byId.values()].sort(byName).slice(page.offset, endOf(page));
  return { services, total: Math.max(byId.size, ...lists.map(({ total }) => total)) };
}

function addCounts(events: ServiceInfo['events'], more: ServiceInfo['events']): ServiceInfo['events'] {
  for (const [name, event] of Object.entries(events)) {
    if (!Object.hasOwn(more, name)) continue;
    event.waiting += more[name]!.waiting;
    event.running += more[name]!.running;
  }
  return events;
}

/** Those without a name come last. */
function byName(a: Identity, b: Identity): number {
  if (a.name === b.name) return a.id < b.id ? -1 : 1;
  return b.name === undefined || (a.name !== undefined && a.name < b.name) ? -1 : 1;
}
