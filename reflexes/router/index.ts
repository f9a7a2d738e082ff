import { defineReflex } from 'reflexmq/reflex';
import { divert } from './divert.js';
import { locate } from './locate.js';
import { routeSchema } from './routes.js';
import { serviceOf } from './service.js';
import { type LinkSettings, Shared } from './shared.js';
import { Table } from './table.js';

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
  async setup(context) {
    const { options, state, storage, log } = context;
    const settings: LinkSettings = {
      token: options.token,
      locate: (server) => locate(server, options.servers, context.server.configFolder),
      onProblem: (server, reason) => log.warn({ server, reason }, 'a routed server cannot be reached; its mail waits'),
    };
    const shared = (state.shared ??= new Shared(storage, settings)) as Shared;
    const table: Table = new Table(context, shared, settings, () => context.declare(serviceOf(table)));
    await table.check();

    // Storing waits until this version is live, so one that fails to load changes nothing.
    const report = (error: Error) => log.error({ reason: error.message }, 'the router cannot store its state');
    void Promise.all([storage.set('secret', shared.secret), storage.set('relays', table.relays)])
      .catch(report)
      .then(() => {
        shared.settings = settings;
        // The version before may have added a relay since this one was set up.
        return shared.inTurn(() => table.saveRelays());
      })
      .catch(report);

    shared.hold();
    return {
      service: serviceOf(table),
      onMessage: (message) => divert(message, table),
      isStuck: () => shared.isStuck(),
      dispose: () => shared.release(),
    };
  },
});
