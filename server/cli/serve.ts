import { defineCommand } from './command.js';
import { configFolder, integerFlag, storeFlags } from './flags.js';
import { setV8Flags } from './v8-flags.js';

export const serve = defineCommand({
  summary: 'Run a server until SIGTERM or Ctrl-C',
  operands: '',
  flags: {
    ...storeFlags,
    host: ['H', 'the address to listen on (default 127.0.0.1)'],
    port: ['N', 'the port, or 0 for a free one (default 7600)'],
    name: ['N', "this server's name (default main)"],
    role: ['N', "this server's role (default 1)"],
    store: ['URL', 'the postgres:// database of a cluster, in place of --data'],
    url: ['URL', "where the cluster's other servers reach this one"],
  },
  example: 'reflexmq serve --port 7601 --name spare --role 2 --data ./spare-data',

  async run({ config, data, host, port, name, role, store, url }) {
    const settings = {
      data,
      host,
      name,
      store,
      cluster: { url },
      port: integerFlag('port', port),
      role: integerFlag('role', role),
    };
    const [{ createServer }, { ownProcess }] = await Promise.all([
      import('../server.js'),
      import('../reflex/uncaught.js'),
    ]);
    ownProcess();
    setV8Flags();
    // The listeners stay, since `npm start` passes on a Ctrl-C that the terminal has already sent.
    const stop = new Promise((resolve) => process.on('SIGTERM', resolve).on('SIGINT', resolve).on('SIGHUP', resolve));
    const server = await createServer({ config: configFolder(config), ...settings });
    await stop;
    await server.close();
  },
});
