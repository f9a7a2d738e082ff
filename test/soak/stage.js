// The server of a soak, and the means by which its activities reach it.
import { setMaxListeners } from 'node:events';
import { mkdirSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from 'reflexmq';
import { startServer, temporaryFolder } from '../support/processes.js';
import { reflexOf } from '../support/reflexes.js';
import { Ledger } from './ledger.js';

/** Far below their defaults, so that these tables reach their bounds during the warm-up. */
export const lowLimits = { senders: 200, resultMs: 10_000, idempotencyMs: 10_000, sessionIdleMs: 5000 };

/** Faults to plant in the reflex, which show that a soak can fail. */
export const plants = {
  leak: `(state.kept ??= []).push(new Array(100).fill(0.5), Buffer.alloc(1000));`,
  loss: `if (message.event === 'job' && !state.lost) return (state.lost = true), { change: { to: 'void' } };`,
};

const reflex = (version, plant = '') =>
  reflexOf(`setInterval(() => void storage.set('version', ${version}).catch(() => {}), 500);
return {
  service: { name: 'void', events: { job: { handler() {} } } },
  onMessage(message) {
    ${plant}
    if (message.event === 'ask') return Promise.resolve({ change: { headers: { version: ${version} } } });
  },
  onDeliver() {},
  onSettle() {},
};`);

export async function openStage(plant) {
  const folder = temporaryFolder();
  const save = (file, content) => {
    writeFileSync(join(folder, 'saving'), content);
    renameSync(join(folder, 'saving'), join(folder, file));
  };
  const saveReflex = (version, tail = '') => save('reflexes/stamp.ts', reflex(version, plants[plant]) + tail);
  const routes = [{ path: '/ask', service: 'desk', event: 'ask' }];
  for (const name of ['config', 'reflexes']) mkdirSync(join(folder, name));
  save('config/server.json', JSON.stringify({ routes, heartbeatMs: 2000, limits: lowLimits }));
  save(
    'config/reflexes.json',
    JSON.stringify({ reflexes: [{ use: 'stamp' }, { use: 'compress' }, { use: 'schedule' }] }),
  );
  saveReflex(0);

  const nodeArgs = ['--expose-gc', '--import', new URL('probe.js', import.meta.url).href];
  const server = await startServer({ config: join(folder, 'config'), ipc: true, nodeArgs });
  const services = new Set();
  const loops = [];
  const ending = new AbortController();
  setMaxListeners(0, ending.signal);

  const stage = {
    server,
    saveReflex,
    ledger: new Ledger(),
    /** How many rounds each activity has finished. */
    rounds: {},
    /** What went wrong that should not have, and how often. */
    surprises: new Map(),

    surprise: (what) => void stage.surprises.set(what, (stage.surprises.get(what) ?? 0) + 1),

    async connect(options) {
      const service = await connect({ servers: server.url, connectTimeoutMs: 15_000, ...options });
      services.add(service);
      service.on('state', ({ is }) => is === 'closed' && services.delete(service));
      return service;
    },

    /** Ends early when the load stops. */
    pause: (ms) => sleep(ms, undefined, { signal: ending.signal }).catch(() => {}),

    /** Runs `round(n)` again and again, one at a time and at most once in `ms`. */
    every(ms, activity, round) {
      stage.rounds[activity] = 0;
      const loop = async () => {
        for (let n = 1; !ending.signal.aborted; n++) {
          const pause = stage.pause(ms);
          await round(n).then(
            () => stage.rounds[activity]++,
            (error) => stage.surprise(`${activity}: ${error.code ?? error.name}: ${error.message.split('\n')[0]}`),
          );
          await pause;
        }
      };
      loops.push(loop());
    },

    /** Lets each activity finish its round. */
    async quiet() {
      ending.abort();
      await Promise.all(loops);
    },

    async close() {
      ending.abort();
      await Promise.all([...services].map((service) => service.close({ timeoutMs: 0 })));
      await server.stop();
    },
  };
  return stage;
}
