import { type LocalService, ReflexError } from 'reflexmq/reflex';
import { relayEvent } from './orders.js';
import { relayTo } from './relay.js';
import { type Route, routeSchema, type Source, sourceSchema } from './routes.js';
import type { Table } from './table.js';

export const NO_GRANT = 'listing and changing routes takes the "route" grant';

/** The router's own service: three events for the routes, and a relay for each other server. */
export function serviceOf(table: Table): LocalService {
  const { shared, context } = table;
  const control = (run: (body: unknown) => unknown): LocalService['events'][string] => ({
    retry: { attempts: 1 },
    handler: (body, message) =>
      shared.inTurn(async () => {
        if (await context.granted(message, 'route')) return run(body);
        throw new ReflexError('FORBIDDEN', NO_GRANT);
      }),
  });
  const events: LocalService['events'] = {
    add: { ...control((route) => table.add(route as Route)), schema: routeSchema },
    remove: { ...control((source) => table.remove(source as Source)), schema: sourceSchema },
    list: control(() => table.list()),
  };
  for (const server of table.relays) events[relayEvent(server)] = relayTo(() => shared.linkTo(server), shared.secret);
  return { name: context.options.service, events };
}
