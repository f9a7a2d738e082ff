import { resolve } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { connect, type ConnectOptions, type Service } from 'reflexmq';
import { readServers, ReflexError } from 'reflexmq/reflex';

export interface LinkSettings {
  configFolder: string;
  list: string;
  token: string | undefined;
}

const RETRY_MS = 500;

/** Connections to other servers. They outlive reloads, so that mail on its way keeps its order. */
export class Links {
  settings!: LinkSettings;
  /** The versions of the reflex that use them. */
  users = 0;
  #links = new Map<string | number, Promise<Service>>();

  constructor(readonly onProblem: (server: string | number, reason: string) => void) {}

  /** Resolves once the server has been reached, however long that takes, to all callers in the order they asked. */
  to(server: string | number): Promise<Service> {
    if (!this.#links.has(server)) this.#links.set(server, this.#open(server, this.#links));
    return this.#links.get(server)!;
  }

  /** How `connect` finds the server. Throws if the list does not have it. */
  async locate(server: string | number): Promise<Pick<ConnectOptions, 'servers' | 'roles'>> {
    if (typeof server === 'string' && /[:/]/.test(server)) return { servers: (await readServers(server))[0]!.urls };
    const { configFolder, list } = this.settings;
    const servers = { list: /^https?:/i.test(list) ? list : resolve(configFolder, list) };
    const found = (await readServers(servers)).find(({ name, role }) => server === name || server === role);
    if (found === undefined)
      throw new ReflexError('REJECTED', `${list} has no server with the name or role ${JSON.stringify(server)}`);
    return typeof server === 'number'
      ? { servers, roles: [server] }
      : { servers: found.urls.map((url) => ({ name: server, url })) };
  }

  close(): void {
    const links = this.#links;
    this.#links = new Map();
    for (const link of links.values()) link.then((service) => service.close({ timeoutMs: 0 })).catch(() => {});
  }

  async #open(server: string | number, links: Map<string | number, Promise<Service>>): Promise<Service> {
    for (let problem = ''; links === this.#links; await delay(RETRY_MS, undefined, { ref: false })) {
      try {
        const service = await connect({
          ...(await this.locate(server)),
          token: () => this.settings.token!,
          connectTimeoutMs: 2000,
        });
        service.on('state', ({ is }) => is === 'closed' && links.delete(server));
        return service;
      } catch (error) {
        const { message } = error as Error;
        if (message !== problem) this.onProblem(server, (problem = message));
      }
    }
    throw new ReflexError('DISCONNECTED', 'the router has stopped');
  }
}
