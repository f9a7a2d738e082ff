// The worker of a pool that has no command: it serves the functions that the gateway's routes name.
import { register } from 'node:module';
import { pathToFileURL } from 'node:url';
import { connect, type EventOptions } from '../../sdk/index.js';
import { bootstrap } from '../../sdk/platform/node-worker-input.js';
import { messageOf } from '../../sdk/protocol/errors.js';
import type { WorkerBootstrap } from '../../sdk/protocol/pools.js';
import type { StockHandler } from './specs.js';

type Exports = Record<string, unknown> & { default?: Record<string, unknown> };

function logError(msg: string, fields: object): Promise<unknown> {
  const line = `${JSON.stringify({ level: 'error', msg, ...fields })}\n`;
  return new Promise((written) => process.stderr.write(line, written));
}

const stackOf = (error: unknown) => (error instanceof Error ? error.stack : undefined);

async function load({ event, module, export: name, settings }: StockHandler): Promise<[string, EventOptions]> {
  try {
    const exports = (await import(pathToFileURL(module).href)) as Exports;
    // Of a CommonJS module Node does not find every name, and takes the whole for its default.
    const inner = Object.hasOwn(exports.default ?? {}, name) && exports.default![name];
    const handler = typeof exports[name] === 'function' ? exports[name] : inner;
    if (typeof handler === 'function') return [event, { ...settings, handler: handler as EventOptions['handler'] }];
    throw new Error(`it exports no function "${name}". Its exports: ${Object.keys(exports).join(', ') || 'none'}`);
  } catch (error) {
    await logError(`cannot load ${module}: ${messageOf(error)}`, { module, stack: stackOf(error) });
    process.exit(1);
  }
}

register('./stock-hooks.js', import.meta.url);
const { handlers } = (await bootstrap()) as WorkerBootstrap & { handlers: StockHandler[] };
const service = await connect({ events: Object.fromEntries(await Promise.all(handlers.map(load))) });
service.on('error', ({ code, message, cause }) => {
  if (code === 'HANDLER_FAILED') void logError(message, { stack: stackOf(cause) });
});
