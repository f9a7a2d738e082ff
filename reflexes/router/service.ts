import { once } from 'node:events';
import type { Headers } from 'reflexmq';
import { type LocalService, ReflexError } from 'reflexmq/reflex';
import { isSealed, readOrders, relayEvent, type ServerName } from './orders.js';
import { relayTo } from './relay.js';
import { type Route, routeSchema, type RouteMatch, sourceSchema } from './routes.js';
import type { Shared } from './shared.js';
import type { Table } from './table.js';

const SECRET_WAIT_MS = 10_000;

export const NO_GRANT = 'listing and changing routes takes the "route" grant';

/** The router's own service: three events for the routes, and a relay for each other server. */
export function serviceOf(table: Table): LocalService {
  const { shared, context } = table;
  const control = (run: (body: unknown) => unknown): LocalService['events'][string] => ({
    retry: { attempts: 1 },
    exposeErrors: true,
    handler: (body, message) =>
      shared.inTurn(async () => {
        if (await context.granted(message, 'route')) return run(body);
        throw new ReflexError('FORBIDDEN', NO_GRANT);
      }),
  });
  const events: LocalService['events'] = {
    add: { ...control((route) => table.add(route as Route)), schema: routeSchema },
    remove: { ...control((source) => table.remove(source as RouteMatch)), schema: sourceSchema },
    list: control(() => table.list()),
  };
  for (const server of table.relays) events[relayEvent(server)] = relayOf(shared, server);
  return { name: context.options.service, properties: { server: context.server.name }, events };
}

function relayOf(shared: Shared, server: ServerName): LocalService['events'][string] {
  const sealedWith = (secret: string) => relayTo(() => shared.linkTo(server), secret);
  return {
    ...sealedWith(shared.secret),
    handler(body, message) {
      const pass = (secret = shared.secret) => sealedWith(secret).handler(body, message);
      const secret = secretOf(message.headers, shared);
      if (secret !== undefined || !isSealed(message.headers)) return pass(secret);
      return awaitSecret(message.headers, shared).then(pass);
    },
  };
}

function secretOf(headers: Headers, { secrets }: Shared): string | undefined {
  return secrets.find((secret) => {
    try {
      return readOrders(headers, secret);
    } catch {
      return false;
    }
  });
}

/** Mail can get here from another server sooner than the secret that it was sealed with. */
async function awaitSecret(headers: Headers, shared: Shared): Promise<string | undefined> {
  const signal = AbortSignal.timeout(SECRET_WAIT_MS);
  while (!signal.aborted && secretOf(headers, shared) === undefined)
    await once(shared.changes, 'read', { signal }).catch(() => {});
  return secretOf(headers, shared);
}
