import { isDeepStrictEqual } from 'node:util';
import type { Client } from '../../sdk/client.js';
import { openClient } from '../../sdk/connect.js';
import type { Declaration, EventDeclaration, ServiceInfo } from '../../sdk/protocol/types.js';
import type { Connections } from '../operations/connections.js';
import { dialInProcess, IN_PROCESS, SERVER_CLOSED } from '../transport/in-process.js';
import type { PoolSpec } from './specs.js';

export type Events = Record<string, EventDeclaration>;

/** Those who have the pool's name, on any server. */
export interface LoadSnapshot {
  standbyInfo: ServiceInfo | undefined;
  instances: ServiceInfo[];
  /** Those of the instances that are this pool's. */
  own: ServiceInfo[];
}

export function eventsOf({ events }: ServiceInfo): Events {
  return Object.fromEntries(
    Object.entries(events).map(([event, { waiting: _waiting, running: _running, ...declared }]) => [event, declared]),
  );
}

/** The pool's own registration, which has mail accepted while no worker runs. It is the pool's only view of load. */
export class Standby {
  events: Events;
  #client: Client | undefined;

  constructor(
    readonly spec: PoolSpec,
    readonly connections: Connections,
  ) {
    this.events = spec.events ?? {};
  }

  async open(): Promise<void> {
    const { id, service: name, user, type, properties } = this.spec;
    if (this.spec.events === undefined) {
      // Read before registering, which would replace it.
      const reader = await this.#connect(() => ({}));
      const known = await this.#list(reader).finally(() => reader.close({}));
      const standbys = known.filter((one) => one.standby && one.user === user);
      const stored = standbys.find(({ connected }) => !connected) ?? standbys[0];
      if (stored !== undefined) this.events = eventsOf(stored);
    }
    const key = `pool/${id}/${this.connections.config.name}`.slice(0, 256);
    this.#client = await this.#connect(() => ({
      name,
      user,
      type,
      properties,
      key,
      standby: true,
      events: this.events,
    }));
  }

  async look(isOwn: (instance: ServiceInfo) => boolean): Promise<LoadSnapshot> {
    const services = await this.#list(this.#client!);
    const instances = services.filter(({ standby, connected }) => connected && !standby);
    return {
      standbyInfo: services.find(({ id }) => id === this.#client!.latest.welcome.id),
      instances,
      own: instances.filter(isOwn),
    };
  }

  async declare(events: Events): Promise<void> {
    const before = this.events;
    if (isDeepStrictEqual(events, before)) return;
    this.events = events;
    try {
      await (await this.#client!.session()).call('declare', {});
    } catch (error) {
      this.events = before;
      throw error;
    }
  }

  /** Without leaving, so that its mail and its events are there at the next start. */
  close(): void {
    this.#client?.abandon(SERVER_CLOSED);
  }

  async #list(client: Client): Promise<ServiceInfo[]> {
    return (await client.session()).call('services', { match: { name: this.spec.service } });
  }

  #connect(adapt: () => Declaration): Promise<Client> {
    const { id, user, namespace = '' } = this.spec;
    // With the standing of a reflex, so that no rule of `authorize` can blind the pool. It sends nothing.
    const dial = dialInProcess(this.connections, `pool:${id}`, { credentials: { user, namespace }, adapt });
    return openClient({ servers: IN_PROCESS }, dial);
  }
}
