import { messageOf, ReflexError } from '../../sdk/protocol/errors.js';
import type { ProfileFields } from '../../sdk/protocol/profile.js';
import type { ServiceInfo } from '../../sdk/protocol/types.js';
import type { Directory } from '../reflex/context/directory.js';
import type { LivingMember } from '../store/postgres/index.js';
import type { Cluster } from './cluster.js';
import { COMMON } from './placement.js';

/** The common partition knows every service. How much mail each has is added up from the others that it is in. */
export async function listServices(cluster: Cluster, namespace: string, match: ProfileFields): Promise<ServiceInfo[]> {
  const peer = { address: 'in-process', namespace };
  const services = await cluster.call(COMMON, peer, 'services', { match });
  const others = new Set(services.flatMap((service) => cluster.placement.homesOf(service)));
  others.delete(COMMON);
  const lists = await Promise.all([...others].map((partition) => cluster.call(partition, peer, 'services', { match })));
  const byId = new Map(services.map((service) => [service.id, service]));
  for (const { id, events, sessions } of lists.flat()) {
    const service = byId.get(id);
    if (service === undefined) continue;
    if (sessions !== undefined) service.sessions = (service.sessions ?? 0) + sessions;
    for (const [event, total] of Object.entries(service.events)) {
      total.waiting += Object.hasOwn(events, event) ? events[event]!.waiting : 0;
      total.running += Object.hasOwn(events, event) ? events[event]!.running : 0;
    }
  }
  return services;
}

/** Only its edge knows who a connection is, so these ask every server. Only `recheck` fails if one cannot be reached. */
export function clusterDirectory(cluster: Cluster): Directory {
  return {
    disconnect: async (...args) => (await cluster.askAll('disconnect', ...args)).reduce((sum, count) => sum + count, 0),
    async recheck(...args) {
      const recheckAt = (server: LivingMember) =>
        cluster.ask(server, 'recheck', ...args).catch((error: unknown) => {
          const message = `memberships at the server "${server.name}" were not judged again: ${messageOf(error)}`;
          throw new ReflexError('DISCONNECTED', message, { outcome: 'unknown' });
        });
      // Asked anew, since a server that has only just joined may have members already.
      const { members } = await cluster.membership.database.census();
      await Promise.all(members.map(recheckAt));
    },
    granted: async (...args) => (await cluster.askAll('granted', ...args)).includes(true),
  };
}
