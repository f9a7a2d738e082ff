import { defineReflex, type Message } from 'reflexmq/reflex';
import { divert } from './divert.js';
import { locate } from './locate.js';
import { RELAY } from './orders.js';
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

    const report = (error: Error) => log.error({ reason: error.message }, 'the router cannot store its state');
    // Declaring waits until this version is live, so one that fails to load changes nothing.
    const started = context
      .declare(serviceOf(table))
      .then(() => {
        shared.settings = settings;
        return shared.inTurn(() => table.save().finally(() => table.refresh()));
      })
      .catch(report)
      .then(() => void (shared.started = true));

    // One look at the storage can bring many changes.
    let stale = false;
    const catchUp = () => {
      stale = false;
      return table.refresh();
    };
    storage.watch(() => {
      if (!stale) void Promise.resolve().then(catchUp).catch(report);
      stale = true;
    });

    const route = (message: Message) => keepCallsHere(message, table) ?? divert(message, table);
    shared.hold();
    return {
      service: serviceOf(table),
      ignoresBodies: true,
      // No mail is sealed with a secret that is not stored yet.
      onMessage: (message) => (shared.started ? route(message) : started.then(() => route(message))),
      isStuck: () => shared.isStuck(),
      dispose: () => shared.release(),
    };
  },
});

/** Has this server's own instance answer a call, so that its caller's next message finds the routes changed. */
function keepCallsHere(message: Message, table: Table) {
  const { to, event, namespace, request } = message;
  const { options, server } = table.context;
  if (to !== options.service || namespace !== '' || !request || event.startsWith(RELAY)) return undefined;
  const here = { change: { to: { name: options.service, properties: { server: server.name } } } };
  return Promise.resolve(divert(message, table)).then((refusal) => refusal ?? here);
}
