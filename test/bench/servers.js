// Starts the server of each system on loopback, with its data in `folder`.
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { findProgram, startProcess, startServer } from '../support/processes.js';

export const natsProgram = findProgram('nats-server');

const TRIVIAL_REFLEX = `export default { setup: () => ({
  onMessage(message) { if (message.body.quantity < 0) return { reject: 'A quantity cannot be negative' }; },
}) };`;

/** Makes `folder` a config folder that lists a user's reflex `count` times. */
function configWith({ count, match }, folder) {
  const reflexes = Array.from({ length: count }, (_, index) => ({ use: 'trivial', name: `trivial-${index}`, match }));
  mkdirSync(join(folder, 'reflexes'));
  writeFileSync(join(folder, 'reflexes/trivial.ts'), TRIVIAL_REFLEX);
  writeFileSync(join(folder, 'reflexes.json'), JSON.stringify({ directory: 'reflexes', reflexes }));
  return folder;
}

export const servers = {
  reflexmq({ folder, workload: { commitDelayMs, reflexes }, nodeArgs }) {
    if (reflexes) return startServer({ config: configWith(reflexes, folder), data: folder, nodeArgs });
    if (!commitDelayMs) return startServer({ data: folder, nodeArgs });
    const script = new URL('slow-disk-server.js', import.meta.url);
    return startServer({ data: folder, nodeArgs, script, args: ['--delay', String(commitDelayMs)] });
  },

  async nats({ folder, workload }) {
    const config = join(folder, 'nats.conf');
    const lines = [
      'listen: "127.0.0.1:-1"',
      'max_pending: 256MB',
      'websocket { host: "127.0.0.1", port: -1, no_tls: true, compression: false }',
      workload.pattern === 'durable' ? `jetstream { store_dir: ${JSON.stringify(folder)} }` : '',
    ];
    writeFileSync(config, lines.join('\n'));
    const server = startProcess(natsProgram, ['--config', config]);
    await server.logged(({ msg }) => msg.includes('Server is ready'));
    const { msg } = await server.logged(({ msg }) => msg.includes('websocket clients on'));
    return { ...server, url: /ws:\/\/\S+/.exec(msg)[0] };
  },
};
