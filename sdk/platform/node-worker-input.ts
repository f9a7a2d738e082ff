// A worker that a pool has started gets its address and secret on standard input, and is to end when that does.
import { once } from 'node:events';
import { isMainThread, Worker } from 'node:worker_threads';
import { within } from '../base/time.js';
import { messageOf, ReflexError } from '../protocol/errors.js';
import type { WorkerBootstrap } from '../protocol/pools.js';

export const WORKER_VARIABLE = 'REFLEXMQ_WORKER';
/** How long a worker has between the SIGTERM and the SIGKILL that it sends itself. */
export const EXIT_GRACE_MS = 3000;
const BOOTSTRAP_TIMEOUT_MS = 30_000;

// In a thread, so that a worker which is stuck in a loop still ends. As text, so that it survives a bundler.
const WATCHER = `
  const { parentPort } = require('node:worker_threads');
  const input = new (require('node:net').Socket)({ fd: 0, writable: false });
  const signal = (name) => {
    try { process.kill(-process.pid, name); } catch { process.kill(process.pid, name); }
  };
  let handed = false;
  require('node:readline').createInterface({ input }).on('error', () => {}).once('line', (line) => {
    handed = true;
    parentPort.postMessage(line);
  });
  input.on('close', () => {
    if (!handed) throw new Error('it has ended');
    signal('SIGTERM');
    setTimeout(signal, ${EXIT_GRACE_MS}, 'SIGKILL');
  });
`;

// Global, since a process may hold two copies of this package and has one standard input.
const KEY = Symbol.for('reflexmq.handover');
const shared = globalThis as { [KEY]?: Promise<WorkerBootstrap> };

if (isMainThread && process.env[WORKER_VARIABLE] === '1') {
  // The worker's own child processes are not workers.
  delete process.env[WORKER_VARIABLE];
  (shared[KEY] ??= readBootstrap()).catch(() => {});
}

/** Nothing unless a pool has started this process. */
export function bootstrap(): Promise<WorkerBootstrap> | undefined {
  return shared[KEY];
}

async function readBootstrap(): Promise<WorkerBootstrap> {
  const watcher = new Worker(WATCHER, { eval: true, execArgv: [] });
  try {
    const message = once(watcher, 'message');
    if (!(await within(BOOTSTRAP_TIMEOUT_MS, message))) throw new Error('nothing came');
    return parse(((await message) as [string])[0]);
  } catch (error) {
    void watcher.terminate();
    const problem = `${WORKER_VARIABLE} is set, but no pool's handover is on standard input (${messageOf(error)})`;
    throw new ReflexError('INVALID_CONFIG', `${problem}. Whatever starts the worker must pass its input on.`);
  } finally {
    watcher.unref();
  }
}

function parse(line: string): WorkerBootstrap {
  try {
    const given = JSON.parse(line) as WorkerBootstrap;
    if ([given.url, given.identity, given.secret].every((field) => typeof field === 'string')) return given;
  } catch {
    // The parser's message would quote the line, which may hold the secret.
  }
  throw new Error('its first line is something else');
}
