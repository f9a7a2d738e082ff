import { defineReflex, type LocalService, type Message, ReflexError } from 'reflexmq/reflex';
import type { RunningMessage } from 'reflexmq';
import { Links } from './links.js';
import { RELAY, relayEvent, relayTo, serverOf, toRelay } from './relay.js';
import { checkRoutes, follow, keyOf, type Route, routeSchema, type Source } from './routes.js';

const MAX_ROUTES = 1000;
const PRUNE_MS = 60_000;
const { to: _to, ...sourceFields } = routeSchema.properties;

/** What its versions share, since a retiring one may still be changing the routes. */
interface Shared {
  links: Links;
  /** Those made at run time, newest first. */
  added: Route[];
  /** The last change under way. They go one at a time. */
  changing: Promise<unknown>;
}

export default defineReflex({
  options: {
    type: 'object',
    properties: {
      routes: { type: 'array', items: routeSchema, default: [] },
      service: { type: 'string', default: 'router' },
      servers: { type: 'string', default: 'servers.lst' },
      token: { type: 'string' },
    },
  },
  async setup({ options, state, storage, server, log, granted, declare, services }) {
    const shared = (state.shared ??= {
      links: new Links((target, reason) =>
        log.warn({ server: target, reason }, 'a routed server cannot be reached; its mail waits'),
      ),
      added: storage.get('routes') ?? [],
      changing: Promise.resolve(),
    }) as Shared;
    const { links } = shared;
    const table = (added = shared.added) => [...added, ...options.routes];
    const relaysOf = (routes: Route[]) =>
      routes.flatMap(({ to }) => (to.server === undefined ? [] : relayEvent(to.server)));
    // A relay stays declared after its last route has gone, until its mail has too.
    const relays = new Set([...((storage.get('relays') ?? []) as string[]), ...relaysOf(table())]);
    const saveRelays = () => Promise.all([storage.set('relays', [...relays]), declare(declaration())]);

    const settings = { configFolder: server.configFolder, list: options.servers, token: options.token };
    const checker = Object.assign(new Links(() => {}), { settings });
    checkRoutes(table());
    for (const { to } of options.routes) if (to.server !== undefined) await checker.locate(to.server);

    function change<T>(message: RunningMessage, apply: () => Promise<T>): Promise<T> {
      const run = async () => {
        if (await granted(message, 'route')) return apply();
        throw new ReflexError('FORBIDDEN', 'routing takes the "route" grant');
      };
      return (shared.changing = shared.changing.then(run, run));
    }

    async function add(route: Route): Promise<void> {
      const added = [route, ...shared.added.filter((other) => keyOf(other) !== keyOf(route))];
      if (added.length > MAX_ROUTES)
        throw new ReflexError('CAPACITY_EXCEEDED', `there are ${MAX_ROUTES} routes already`);
      checkRoutes(table(added));
      if (route.to.server !== undefined) {
        await checker.locate(route.to.server);
        relays.add(relayEvent(route.to.server));
        await saveRelays();
      }
      await storage.set('routes', added);
      shared.added = added;
    }

    async function remove(source: Source): Promise<{ removed: boolean }> {
      const added = shared.added.filter((route) => keyOf(route) !== keyOf(source));
      const removed = added.length < shared.added.length;
      await storage.set('routes', added);
      shared.added = added;
      return { removed };
    }

    function declaration(): LocalService {
      const events: LocalService['events'] = {
        add: {
          schema: routeSchema,
          retry: { attempts: 1 },
          handler: (route, message) => change(message, () => add(route as Route)),
        },
        remove: {
          schema: { type: 'object', properties: sourceFields, additionalProperties: false },
          retry: { attempts: 1 },
          handler: (source, message) => change(message, () => remove(source as Source)),
        },
        list: {
          handler: (_body, message) =>
            change(message, async () =>
              table().map((route) => ({ ...route, configured: options.routes.includes(route) })),
            ),
        },
      };
      for (const event of relays) {
        events[event] = relayTo(() => Object.assign(links, { settings }).to(serverOf(event)));
      }
      return { name: options.service, events };
    }

    async function prune(): Promise<void> {
      const { events } = (await services(options.service))[0] ?? {};
      const inUse = relaysOf(table());
      const spent = [...relays].filter(
        (event) => !inUse.includes(event) && events?.[event]?.waiting === 0 && events[event].running === 0,
      );
      for (const event of spent) relays.delete(event);
      if (spent.length > 0) await saveRelays();
    }

    function onMessage(message: Message) {
      const { to, event, namespace } = message;
      const service = typeof to === 'string' ? to : to.name;
      if (event.startsWith(RELAY)) return { reject: `events that start with "${RELAY}" belong to the router` };
      if (service === options.service || shared.added.length + options.routes.length === 0) return undefined;
      const place = follow(table(), namespace, { service, event });
      if (place === undefined) return { reject: `the routes of "${event}" make a loop` };
      const addressee = place.service === service ? to : place.service!;
      if (place.server !== undefined) return toRelay(message, options.service, place.server, addressee, place.event);
      return addressee === to && place.event === event ? undefined : { change: { to: addressee, event: place.event } };
    }

    void storage.set('relays', [...relays]);
    setInterval(() => {
      shared.changing = shared.changing.then(prune).catch(() => {});
    }, PRUNE_MS);
    links.users++;
    return {
      service: declaration(),
      onMessage,
      dispose() {
        if (--links.users === 0) links.close();
      },
    };
  },
});
