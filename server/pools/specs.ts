import { fileURLToPath } from 'node:url';
import type { WorkerInfo } from '../../sdk/protocol/pools.js';
import { type EventSettings, handlerTimeoutMs } from '../../sdk/protocol/types.js';
import { implicitPool, moduleRoutesOf, type PoolConfig, runsStockWorker } from '../config/pools.js';
import type { ServerConfig } from '../config/types.js';
import type { HttpRoute } from '../config/web.js';

/** A function that the stock worker serves. */
export interface StockHandler {
  event: string;
  module: string;
  export: string;
  settings: EventSettings;
}

/** A pool's settings, joined with what the rest of server.json says of it. */
export interface PoolSpec extends Omit<PoolConfig, 'links'> {
  links: WorkerInfo['links'];
  handlers?: StockHandler[];
}

const STOCK_WORKER = fileURLToPath(new URL('stock-worker.js', import.meta.url));

export function specsOf(config: ServerConfig): PoolSpec[] {
  const routes = moduleRoutesOf(config);
  const unserved = [...new Set(routes.map(({ service }) => service))].filter(
    (service) => !config.pools.some((pool) => pool.service === service),
  );
  return [...config.pools, ...unserved.map(implicitPool)].map((pool) => {
    const spec = { ...pool, links: Object.fromEntries(pool.links.map((name) => [name, config.links[name]!])) };
    if (!runsStockWorker(pool)) return spec;
    const handlers = routes
      .filter(({ service }) => service === pool.service)
      .map((route) => ({ ...route, settings: stockSettingsOf(pool, route.event, config.routes) }));
    const events = Object.fromEntries(handlers.map(({ event, settings }) => [event, settings]));
    return { ...spec, command: process.execPath, args: ['--enable-source-maps', STOCK_WORKER], events, handlers };
  });
}

/** A function declares nothing, so it gets as long as its routes wait for it, unless the pool sets a limit. */
function stockSettingsOf(pool: PoolConfig, event: string, routes: readonly HttpRoute[]): EventSettings {
  const settings = settingsOf(pool, event);
  const limits = routes
    .filter((route) => route.service === pool.service && route.event === event)
    .map(({ timeoutMs = 0, aliveMs }) => ({ wanted: timeoutMs, usual: handlerTimeoutMs(undefined, aliveMs) }));
  if (pool.sendTimeoutMs !== undefined || limits.every(({ wanted, usual }) => wanted <= usual)) return settings;
  return { timeoutMs: Math.max(...limits.flatMap(({ wanted, usual }) => [wanted, usual])), ...settings };
}

export function settingsOf({ events = {} }: Pick<PoolSpec, 'events'>, event: string): EventSettings {
  return Object.hasOwn(events, event) ? events[event]! : {};
}
