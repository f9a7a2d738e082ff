import type { Service } from '../../sdk/index.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import { clientFlags, withService } from './client.js';
import { defineCommand, type Group, UsageError } from './command.js';
import { given } from './flags.js';
import { show } from './output.js';
import { table } from './table.js';

/** As the router reflex's service takes and lists them. */
interface Route {
  service?: string;
  event?: string;
  namespace?: string;
  to: { service?: string; event?: string; server?: string | number };
  configured?: boolean;
}

const routerFlags = { router: ['NAME', "the name of the router's service (default router)"], ...clientFlags } as const;
const namespace = ['NAME', 'whose mail (default: the default namespace)'] as const;

async function ask(service: Service, router = 'router', event: string, body?: object): Promise<unknown> {
  try {
    return await service.request(router, event, body);
  } catch (error) {
    if (!(error instanceof ReflexError) || error.code !== 'NO_ADDRESSEE') throw error;
    const fix = 'Add { "use": "router" } to reflexes.json, or give its name with --router.';
    throw new ReflexError('NO_ADDRESSEE', `no router answers as "${router}". ${fix}`);
  }
}

const list = defineCommand({
  summary: 'List the routes, in the order that they are tried',
  operands: '',
  flags: routerFlags,
  example: 'reflexmq routes list',

  run: (flags) =>
    withService(flags, async (client) => {
      const all = (await ask(client, flags.router, 'list')) as Route[];
      await show(flags, all, () =>
        table(all, 'No routes.', {
          SERVICE: ({ service = '*' }) => service,
          EVENT: ({ event = '*' }) => event,
          NAMESPACE: (route) => route.namespace,
          'TO SERVICE': ({ to }) => to.service,
          'TO EVENT': ({ to }) => to.event,
          'TO SERVER': ({ to }) => to.server,
          SOURCE: ({ configured }) => (configured ? 'reflexes.json' : 'added'),
        }),
      );
    }),
});

const add = defineCommand({
  summary: 'Divert the mail of a service, or of one of its events',
  operands: 'SERVICE [EVENT]',
  notes: ['In SERVICE and EVENT, * stands for any text. The route outlives restarts.'],
  flags: {
    'to-service': ['NAME', 'the service that gets it instead'],
    'to-event': ['EVENT', 'the event that it becomes'],
    'to-server': ['SERVER', 'a URL, or a name or role from servers.lst'],
    namespace,
    ...routerFlags,
  },
  example: 'reflexmq routes add billing charge --to-service billing-v2',

  async run(flags, [service, event]) {
    const where = flags['to-server'];
    const server = /^-?\d+$/.test(where ?? '') ? Number(where) : where;
    const to = given({ service: flags['to-service'], event: flags['to-event'], server });
    if (Object.keys(to).length === 0) throw new UsageError('a route needs --to-service, --to-event or --to-server');
    const route: Route = given({ service, event, namespace: flags.namespace, to });
    await withService(flags, async (client) => {
      await ask(client, flags.router, 'add', route);
      await show(flags, route, () => 'Added the route.');
    });
  },
});

const remove = defineCommand({
  summary: 'Remove a route that was added',
  operands: 'SERVICE [EVENT]',
  flags: { namespace, ...routerFlags },
  example: 'reflexmq routes remove billing charge',

  run: (flags, [service, event]) =>
    withService(flags, async (client) => {
      const source = given({ service, event, namespace: flags.namespace });
      const answer = (await ask(client, flags.router, 'remove', source)) as { removed: boolean };
      if (!answer.removed)
        throw new ReflexError('NOT_FOUND', 'no such route was added. One from reflexes.json is removed in that file.');
      await show(flags, answer, () => 'Removed the route.');
    }),
});

export const routes: Group = { summary: "List, add or remove the router's routes", commands: { list, add, remove } };
