import { type Context, ReflexError } from 'reflexmq/reflex';
import { relayEvent, type ServerName } from './orders.js';
import { checkRoutes, keyOf, type Route, type Source } from './routes.js';
import type { LinkSettings, Shared } from './shared.js';

const MAX_ROUTES = 1000;
/** Each is an event of the router's service, so this stays below the default of `limits.eventsPerService`. */
const MAX_RELAYS = 200;

const serversOf = (routes: readonly Route[]) => routes.flatMap(({ to }) => to.server ?? []);

/** The routes in force for one version of the router, and the changes to them. */
export class Table {
  #routes: Route[] = [];
  #madeFrom: Route[] | undefined;

  constructor(
    readonly context: Context<{ routes: Route[]; service: string }>,
    readonly shared: Shared,
    readonly settings: LinkSettings,
    /** Declares the service anew, with `relays`. */
    readonly declare: () => Promise<void>,
  ) {}

  /** In the order they are tried. */
  get routes(): readonly Route[] {
    const { added } = this.shared;
    if (added !== this.#madeFrom) this.#routes = [...(this.#madeFrom = added), ...this.context.options.routes];
    return this.#routes;
  }

  get relays(): ServerName[] {
    return [...new Set([...this.shared.relays, ...serversOf(this.routes)])];
  }

  /** Throws what is wrong with the configured routes. */
  async check(): Promise<void> {
    checkRoutes(this.routes);
    for (const server of new Set(serversOf(this.context.options.routes))) await this.settings.locate(server);
  }

  list(): (Route & { configured: boolean })[] {
    return this.routes.map((route, index) => ({ ...route, configured: index >= this.shared.added.length }));
  }

  async add(route: Route): Promise<void> {
    const added = [route, ...this.#without(route)];
    if (added.length > MAX_ROUTES) throw new ReflexError('CAPACITY_EXCEEDED', `there are ${MAX_ROUTES} routes already`);
    checkRoutes([...added, ...this.context.options.routes]);
    const { server } = route.to;
    if (server !== undefined) {
      await this.settings.locate(server);
      if (!this.relays.includes(server)) await this.saveRelays([...(await this.#relaysWithRoom()), server]);
    }
    await this.#save(added);
  }

  async remove(source: Source): Promise<{ removed: boolean }> {
    const added = this.#without(source);
    const removed = added.length < this.shared.added.length;
    if (removed) await this.#save(added);
    return { removed };
  }

  async saveRelays(relays = this.relays): Promise<void> {
    this.shared.relays = relays;
    await Promise.all([this.context.storage.set('relays', relays), this.declare()]);
  }

  /** An empty queue may hide mail that is delayed or backs off, so a relay goes only when its place is needed. */
  async #relaysWithRoom(): Promise<ServerName[]> {
    const { relays, context } = this;
    if (relays.length < MAX_RELAYS) return relays;
    const [service] = await context.services(context.options.service);
    const inUse = serversOf(this.routes);
    const spent = relays.find((server) => {
      const queue = service?.events[relayEvent(server)];
      return !inUse.includes(server) && queue?.waiting === 0 && queue.running === 0;
    });
    if (spent === undefined)
      throw new ReflexError('CAPACITY_EXCEEDED', `routes and their mail lead to ${MAX_RELAYS} servers already`);
    this.shared.unlink(spent);
    return relays.filter((server) => server !== spent);
  }

  #without(source: Source): Route[] {
    const key = keyOf(source);
    return this.shared.added.filter((route) => keyOf(route) !== key);
  }

  async #save(added: Route[]): Promise<void> {
    await this.context.storage.set('routes', added);
    this.shared.added = added;
  }
}
