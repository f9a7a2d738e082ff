import { failure } from '../../../sdk/protocol/errors.js';
import type { ProfileFields } from '../../../sdk/protocol/profile.js';
import type { Broker } from '../../operations/broker.js';
import { connectionOf } from '../../operations/connection.js';
import type { Access } from '../chain/access.js';

/** What reflexes may learn of, and do to, those who are connected. In a cluster it spans the servers. */
export interface Directory {
  /** Resolves to how many connections it closed. */
  disconnect(namespace: string, profile: ProfileFields, reason: string): Promise<number>;
  /** Resolves once each membership of the matching connections has been allowed, ended or held. */
  recheck(namespace: string, profile: ProfileFields): Promise<void>;
  /** False for a service that is not connected. */
  granted(serviceId: string, operation: string, permission: 'route' | 'administer'): Promise<boolean>;
}

export function localDirectory({ registry }: Broker, access: Access): Directory {
  return {
    async disconnect(namespace, profile, reason) {
      const connections = registry.find(namespace, profile).flatMap((service) => connectionOf(service) ?? []);
      const others = connections.filter(({ peer }) => peer.reflex === undefined);
      for (const connection of others) connection.close(failure('KICKED', reason));
      return others.length;
    },

    async recheck(namespace, profile) {
      await Promise.all(
        registry.find(namespace, profile).flatMap((service) => connectionOf(service)?.joins?.recheck() ?? []),
      );
    },

    async granted(serviceId, operation, permission) {
      const peer = connectionOf(registry.services.get(serviceId))?.peer;
      return peer !== undefined && (await access.refusalOf({ operation, permission, params: {} }, peer)) === undefined;
    },
  };
}
