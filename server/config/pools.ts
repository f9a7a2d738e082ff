import { resolve } from 'node:path';
import type { LinkInfo } from '../../sdk/protocol/pools.js';
import type { Properties } from '../../sdk/protocol/profile.js';
import type { EventSettings } from '../../sdk/protocol/types.js';
import { checker } from './check.js';
import { poolKeys } from './pools-schema.js';
import { closest, type Refuse } from './problems.js';
import { record } from './shapes.js';
import type { LogLevel } from './types.js';
import type { WebConfig } from './web.js';

export interface PoolConfig {
  id: string;
  description?: string;
  service: string;
  type?: string;
  properties?: Properties;
  user: string;
  namespace?: string;
  events?: Record<string, EventSettings>;
  command?: string;
  args: string[];
  cwd: string;
  env: Record<string, string>;
  url?: string;
  autoStart: boolean;
  secret?: string;
  minInstances: number;
  maxInstances: number;
  maxQueueSize: number;
  maxSessions?: number;
  restartDelayMs: number;
  startTimeoutMs: number;
  idleMs: number;
  sendTimeoutMs?: number;
  logLevel?: LogLevel;
  params: Record<string, unknown>;
  links: string[];
}

/** The keys of server.json that concern worker pools, with every default filled in. */
export interface PoolsConfig {
  pools: PoolConfig[];
  links: Record<string, LinkInfo>;
}

/** The same as users write them. */
export interface PoolsSettings {
  pools?: (Partial<PoolConfig> & Pick<PoolConfig, 'id'>)[];
  links?: Record<string, Partial<LinkInfo> & Pick<LinkInfo, 'mode'>>;
}

type Routed = PoolsConfig & Pick<WebConfig, 'routes'>;

/** The routes that name a module, each with its place in the list. */
export function moduleRoutesOf({ routes }: Routed) {
  return routes.flatMap(({ service, event, module, export: exported = 'default' }, index) =>
    module === undefined ? [] : [{ service: service!, event, module, export: exported, index }],
  );
}

const checkPool = checker<PoolConfig>(record(poolKeys));

/** The pool of a service that routes name modules for, and that server.json has no pool for. */
export function implicitPool(id: string): PoolConfig {
  const defaults = checkPool({}, () => id);
  return withDerived({ ...defaults, id }, '.');
}

/** Checks what the schema cannot, and makes paths absolute. What it returns must pass it again unchanged. */
export function settlePools(config: Routed, base: string, refuse: Refuse): PoolsConfig {
  const settled = { ...config, pools: config.pools.map((pool) => withDerived(pool, base)) };
  for (const [id, link] of Object.entries(config.links)) {
    const needed = link.mode === 'listen' ? (['localPort'] as const) : (['remoteAddress', 'remotePort'] as const);
    const missing = needed.find((key) => link[key] === undefined);
    if (missing) refuse(['links', id, missing], `is missing. A link that is to ${link.mode} needs it.`);
  }
  for (const [index, pool] of settled.pools.entries())
    verifyPool(pool, settled, (path, problem) => refuse(['pools', index, ...path], problem));
  verifyRoutes(settled, refuse);
  return { pools: settled.pools, links: config.links };
}

function withDerived(pool: PoolConfig, base: string): PoolConfig {
  const { id, service = id, user = `pool:${id}`, cwd = '.', command } = pool as Partial<PoolConfig> & { id: string };
  // A bare name is looked for on the PATH.
  const program = command !== undefined && /[\\/]/.test(command) && { command: resolve(base, command) };
  return { ...pool, service, user, cwd: resolve(base, cwd), ...program };
}

function verifyPool(pool: PoolConfig, config: Routed, refuse: Refuse): void {
  const { id, service, minInstances, maxInstances, url } = pool;
  if (config.pools.find((other) => other.id === id) !== pool) refuse(['id'], 'is that of an earlier pool. Change it.');
  if (/[*#]/.test(id)) refuse(['id'], 'must not contain * or #.');
  if (service.includes('*')) refuse(['service'], 'must be one name, with no wildcard.');
  if (minInstances > maxInstances) refuse(['minInstances'], `is over "maxInstances" of ${maxInstances}. Raise that.`);
  if (url !== undefined && !/^wss?:$/.test(URL.parse(url)?.protocol ?? ''))
    refuse(['url'], 'must be a WebSocket URL, such as wss://mq.example.com:7600.');
  for (const [index, link] of pool.links.entries()) {
    if (Object.hasOwn(config.links, link)) continue;
    const meant = closest(link, Object.keys(config.links));
    refuse(['links', index], `is not a name in "links". ${meant ? `Did you mean "${meant}"?` : 'Define it there.'}`);
  }
  if (!pool.autoStart && pool.secret === undefined)
    refuse(['secret'], 'is missing. With "autoStart" off, workers need it to join.');
  if (!runsStockWorker(pool)) return;
  const served = moduleRoutesOf(config).flatMap((route) => (route.service === service ? [route.event] : []));
  if (served.length === 0) refuse(['command'], `is missing. Add it, or a route to "${service}" that names a "module".`);
  if (pool.args.length > 0) refuse(['args'], 'needs a "command".');
  const stray = Object.keys(pool.events ?? {}).find((event) => !served.includes(event));
  if (stray !== undefined) refuse(['events', stray], 'has no route that names a "module" for it.');
}

export function runsStockWorker({ autoStart, command }: PoolConfig): boolean {
  return autoStart && command === undefined;
}

function verifyRoutes(config: Routed, refuse: Refuse): void {
  const routes = moduleRoutesOf(config);
  for (const { service, event, module, export: exported, index } of routes) {
    const path = ['routes', index, 'module'];
    const first = routes.find((other) => other.service === service && other.event === event)!;
    if (first.module !== module || first.export !== exported)
      refuse(path, `is a second function for the event "${event}" of "${service}". Give it an event of its own.`);
    const pools = config.pools.filter((pool) => pool.service === service);
    if (pools.length > 0 && !pools.some(runsStockWorker))
      refuse(path, `would never run, since the pool "${pools[0]!.id}" has workers of its own. Remove one of the two.`);
    if (pools.length === 0 && config.pools.some(({ id }) => id === service))
      refuse(path, `needs a pool "${service}", and a pool of another service has that id. Change it.`);
  }
}
