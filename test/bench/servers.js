// Starts the server of each system on loopback, with its data in `folder`.
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { freePort, startPostgres } from '../support/postgres.js';
import { findProgram, startProcess, startServer } from '../support/processes.js';

export const natsProgram = findProgram('nats-server');
export const redisProgram = findProgram('redis-server');

export const programAt = (name) => new URL(`programs/${name}.js`, import.meta.url);

const TRIVIAL_REFLEX = `export default { setup: () => ({
  onMessage(message) { if (message.body.quantity < 0) return { reject: 'A quantity cannot be negative' }; },
}) };`;

/** Makes `folder` a config folder, in which that reflex can be listed. */
function writeConfig({ reflexes = [], settings = {} }, folder) {
  mkdirSync(join(folder, 'reflexes'));
  writeFileSync(join(folder, 'reflexes/trivial.ts'), TRIVIAL_REFLEX);
  writeFileSync(join(folder, 'reflexes.json'), JSON.stringify({ directory: 'reflexes', reflexes }));
  writeFileSync(join(folder, 'server.json'), JSON.stringify(settings));
  return folder;
}

let postgres;

/** Each resolves to a process with a `url`, and any `others` of its cluster, or to nothing if no server is needed. */
export const servers = {
  async reflexmq({ folder, workload, nodeArgs }) {
    if (workload.via === 'embedded' || workload.pattern === 'start') return undefined;
    const options = { data: folder, nodeArgs, timeoutMs: 60_000 };
    if (workload.reflexes || workload.settings) options.config = writeConfig(workload, folder);
    if (workload.postgres) options.args = ['--store', await (await (postgres ??= startPostgres())).createDatabase()];
    if (workload.commitDelayMs) {
      options.script = programAt('slow-disk-server');
      options.args = ['--delay', String(workload.commitDelayMs)];
    }
    const first = await startServer(options);
    const another = (_, n) => startServer({ ...options, name: `other-${n}`, nodeArgs: [] });
    return { ...first, others: await Promise.all(Array.from({ length: (workload.servers ?? 1) - 1 }, another)) };
  },

  async nats({ folder, workload }) {
    const config = join(folder, 'nats.conf');
    const lines = [
      'listen: "127.0.0.1:-1"',
      'max_pending: 256MB',
      'max_payload: 8MB',
      'websocket { host: "127.0.0.1", port: -1, no_tls: true, compression: false }',
      workload.pattern === 'durable' ? `jetstream { store_dir: ${JSON.stringify(folder)} }` : '',
    ];
    writeFileSync(config, lines.join('\n'));
    const server = startProcess(natsProgram, ['--config', config]);
    await server.logged(({ msg }) => msg.includes('Server is ready'));
    const { msg } = await server.logged(({ msg }) => msg.includes('websocket clients on'));
    return { ...server, url: /ws:\/\/\S+/.exec(msg)[0] };
  },

  socketio: ({ folder }) => startServer({ data: folder, script: programAt('socketio-server') }),

  async bullmq({ folder }) {
    const port = await freePort();
    const settings = { bind: '127.0.0.1', port, dir: folder, save: '', appendonly: 'yes', appendfsync: 'always' };
    const flags = Object.entries(settings).flatMap(([name, value]) => [`--${name}`, String(value)]);
    const server = startProcess(redisProgram, flags);
    await server.logged(({ msg }) => msg.includes('Ready to accept connections'));
    return { ...server, url: `redis://127.0.0.1:${port}` };
  },

  http: ({ folder }) => startServer({ data: folder, script: programAt('http-server') }),

  node() {},
};
