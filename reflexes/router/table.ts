import { type Context, ReflexError } from 'reflexmq/reflex';
import { relayEvent, type ServerName } from './orders.js';
import { checkRoutes, keyOf, type Route, type RouteMatch } from './routes.js';
import type { LinkSettings, Shared } from './shared.js';
import { storedRelays, storedRoutes, storedSecrets } from './stored.js';

const MAX_ROUTES = 1000;
/** Each is an event of the router's service, so this stays below the default of `limits.eventsPerService`. */
const MAX_RELAYS = 200;

const serversOf = (routes: readonly Route[]) => routes.flatMap(({ to }) => to.server ?? []);

/** The routes in force for one version of the router, and the changes to them. */
export class Table {
  #routes: Route[] = [];
  #madeFrom: Route[] | undefined;
  #declared: string | undefined;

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
    // Two servers can each add half of a loop at once, which must not keep a server from starting.
    checkRoutes(isSound(this.shared.added) ? this.routes : this.context.options.routes);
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
      if (!this.relays.includes(server)) await this.#addRelay(server);
    }
    await storedRoutes.add(this.context.storage, route);
    await this.refresh();
  }

  async remove(source: RouteMatch): Promise<{ removed: boolean }> {
    const removed = this.#without(source).length < this.shared.added.length;
    // Also if it is unknown here, since another server may have added it a moment ago.
    await storedRoutes.remove(this.context.storage, source);
    await this.refresh();
    return { removed };
  }

  /** Takes in what is stored, by this server or another. */
  async refresh(): Promise<void> {
    this.shared.read(this.context.storage);
    const relays = JSON.stringify(this.relays);
    if (relays === this.#declared) return;
    await this.declare();
    this.#declared = relays;
  }

  /** Stores what this version has brought: the relays of its configured routes, and at first the secret. */
  async save(): Promise<void> {
    const { storage } = this.context;
    const known = storedRelays.read(storage);
    await Promise.all([
      storedSecrets.read(storage).length > 0 || storedSecrets.add(storage, this.shared.secret),
      ...this.relays.filter((server) => !known.includes(server)).map((server) => storedRelays.add(storage, server)),
    ]);
  }

  async #addRelay(server: ServerName): Promise<void> {
    await this.#makeRoomForRelay();
    await storedRelays.add(this.context.storage, server);
    await this.refresh();
  }

  /** An empty queue may hide mail that is delayed or backs off, so a relay goes only when its place is needed. */
  async #makeRoomForRelay(): Promise<void> {
    const { relays, context } = this;
    if (relays.length < MAX_RELAYS) return;
    const [service] = await context.services(context.options.service);
    const inUse = serversOf(this.routes);
    const spent = relays.find((server) => {
      const queue = service?.events[relayEvent(server)];
      return !inUse.includes(server) && queue?.waiting === 0 && queue.running === 0;
    });
    if (spent === undefined)
      throw new ReflexError('CAPACITY_EXCEEDED', `routes and their mail lead to ${MAX_RELAYS} servers already`);
    this.shared.unlink(spent);
    await storedRelays.remove(context.storage, spent);
  }

  #without(source: RouteMatch): Route[] {
    const key = keyOf(source);
    return this.shared.added.filter((route) => keyOf(route) !== key);
  }
}

function isSound(routes: readonly Route[]): boolean {
  try {
    checkRoutes(routes);
    return true;
  } catch {
    return false;
  }
}
