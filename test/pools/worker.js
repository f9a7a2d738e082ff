// The worker of these tests. The file that `MODE_FILE` names says how the next one to start behaves.
import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { setTimeout as delay } from 'node:timers/promises';
import { connect } from 'reflexmq';

const { MODE_FILE } = process.env;
const mode = MODE_FILE && existsSync(MODE_FILE) ? readFileSync(MODE_FILE, 'utf8') : 'first';
if (mode === 'broken') throw new Error('the database is down');

// As a library might, before the worker's own call.
const sender = await connect();

const handlers = {
  async work({ n, ms = 0, gate }) {
    await delay(ms);
    if (gate) await sender.request('gate', 'wait', service.worker.id);
    return { n, mode, by: service.worker.id, pid: process.pid };
  },
  about: () => ({ worker: service.worker, url: service.server.url, env: process.env, argv: process.argv }),
  print: ({ out = '', err = '' }) => void (process.stdout.write(out), process.stderr.write(err)),
  async leak() {
    const { secret } = await globalThis[Symbol.for('reflexmq.handover')];
    console.log(`the secret is ${secret}`);
    return secret;
  },
  connectAgain: () => connect({ events: { other: {} } }).catch(({ message }) => message),
  runChild: () => execFileSync(process.execPath, ['-p', 'process.env.REFLEXMQ_WORKER'], { encoding: 'utf8' }).trim(),
  block(ms) {
    console.log(`blocking ${process.pid}`);
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
    return process.pid;
  },
  hang() {
    setImmediate(() => {
      console.log(`hanging ${process.pid}`);
      for (;;);
    });
  },
  ...(mode === 'second' && { added: () => 'added' }),
};
const events = Object.fromEntries(Object.entries(handlers).map(([event, handler]) => [event, { handler }]));
events.work.schema = { type: 'object' };
events.work.exposeErrors = true;
events.work.retry = { attempts: 20, backoffMs: 10 };
const service = await connect({ events });
