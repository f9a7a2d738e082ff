import type { IncomingMessage, ServerResponse } from 'node:http';
import { resolve } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import type { Client } from '../sdk/client.js';
import { type connect, openClient } from '../sdk/connect.js';
import type { UntypedOptions } from '../sdk/options.js';
import type { ReflexStatus } from '../sdk/protocol/admin.js';
import { ReflexError } from '../sdk/protocol/errors.js';
import { Service } from '../sdk/service.js';
import { createLogger, type Logger } from './base/log.js';
import { temporaryData } from './base/temporary.js';
import { readServerConfig, type ReflexEntry, reflexesConfigOf, type ServerSettings } from './config/index.js';
import type { ServerConfig } from './config/types.js';
import { serveConsole } from './console/serve.js';
import { LoneNode, type ServerNode } from './node.js';
import { Metrics } from './observe/metrics.js';
import { Monitor } from './observe/monitor.js';
import { Pools } from './pools/pools.js';
import { Host } from './reflex/host.js';
import { noticeSavedSettings } from './reflex/restart-notice.js';
import type { Journal } from './store/journal.js';
import { openLmdb } from './store/lmdb.js';
import type { HttpHandler } from './transport/port-services.js';
import { dialInProcess, IN_PROCESS, SERVER_CLOSED } from './transport/in-process.js';
import type { TrustedPeers } from './transport/trusted-peers.js';
import { type Attach, Listener } from './transport/listener.js';

/** The keys of server.json win over that file. */
export interface ServerOptions extends ServerSettings, Partial<Attach> {
  /** A folder with server.json and reflexes.json. Without one, no file is read. */
  config?: string;
  /** In place of reflexes.json. */
  reflexes?: ReflexEntry[];
  /** Where `reflexes` are looked for. Default `./reflexes`. */
  directory?: string;
  /** False for a server with no port, which only `connect()` reaches. */
  listen?: boolean;
  /** A pino logger, in place of JSON lines on standard output. */
  log?: Logger;
  /** In place of the embedded store in `data`. */
  journal?: Journal;
}

export interface Server {
  /** Where clients connect. Empty while nothing listens. */
  readonly url: string;
  /** A service in this process. It uses no socket, and meets the same reflexes as any other. */
  connect: typeof connect;
  /** With `server`: answers an ordinary request if it is for this server, and returns whether it was. */
  handle(request: IncomingMessage, response: ServerResponse): boolean;
  /** Resolves once the reflexes now on disk are live, or the log has why not. Saving one does this by itself. */
  reload(): Promise<void>;
  /** The running chain, in order, with what each reflex has counted. */
  reflexes(): ReflexStatus[];
  /** Waits up to `shutdownMs` for work that cannot outlast it, then disconnects everybody and closes the store. */
  close(): Promise<void>;
}

async function openNode(config: ServerConfig, log: Logger, journal: Journal | undefined): Promise<ServerNode> {
  if (config.store === undefined || journal !== undefined)
    return new LoneNode(journal ?? openLmdb(config.data), config, log);
  // Loaded here, so that a lone server does not pay for PostgreSQL's client.
  const { clusterNode } = await import('./cluster/node.js');
  return clusterNode(config, log);
}

/** Joins the parts and takes the store. Nothing is read from it yet. */
async function assemble(options: ServerOptions) {
  const {
    config: folder,
    reflexes,
    directory = 'reflexes',
    listen = true,
    log: givenLog,
    journal,
    server,
    path,
    ...settings
  } = options;
  if (path !== undefined && server === undefined)
    throw new ReflexError('INVALID_CONFIG', '"path" needs "server": on a port of its own, every path is served');
  const config = await readServerConfig(folder, settings);
  const source =
    reflexes === undefined && folder !== undefined
      ? resolve(folder)
      : reflexesConfigOf(reflexes ?? [], resolve(directory));
  const log = givenLog ?? createLogger(config.logLevel);
  const listener = new Listener(config, server && { server, path });
  const exposure = {
    get exposed() {
      return listen && listener.exposed;
    },
    allowAnonymous: config.allowAnonymous,
  };

  const node = await openNode(config, log, journal);
  await node.acquire();
  const host = new Host(node, config, source, exposure);
  node.wire(host);
  return { config, log, listen, listener, node, host };
}

/** Loads the configuration and sets every reflex up, on an empty store. Resolves to their names. */
export async function checkServer(options: ServerOptions): Promise<string[]> {
  const { data, removeData } = await temporaryData();
  try {
    const { node, host } = await assemble({ ...options, journal: openLmdb(data), logLevel: 'warn' });
    const close = () => host.stop().then(() => Promise.all([node.close(), host.dispose()]));
    return await host
      .load()
      .then((reflexes) => reflexes.map(({ name }) => name))
      .finally(close);
  } finally {
    await removeData();
  }
}

/** At the root of an app, the paths of the console and the metrics stay the app's. */
const isGuest = ({ server, path = '/' }: ServerOptions) => server !== undefined && path === '/';

async function httpHandlersOf(options: ServerOptions, monitor: Monitor, pools: Pools): Promise<HttpHandler[]> {
  const { connections, config } = monitor.host;
  const handlers: HttpHandler[] = [];
  if (config.routes.length > 0) {
    // Loaded here, so that only a server with routes pays for a router and an XML parser.
    const { Gateway } = await import('./gateway/gateway.js');
    handlers.push(new Gateway(connections, config).handle);
  }
  if (!isGuest(options)) handlers.push(new Metrics(monitor, pools).handle, serveConsole);
  return handlers;
}

/** Resolves once it serves. If it cannot, it rejects with a `ReflexError` and leaves nothing open. */
export async function createServer(options: ServerOptions = {}): Promise<Server> {
  const { config, log, listen, listener, node, host } = await assemble(options);
  const { connections } = host;
  const pools = new Pools(connections, config, log);
  const store = options.journal !== undefined ? 'custom' : config.store === undefined ? 'lmdb' : 'postgres';
  const monitor = new Monitor(node, host, store);
  const trustedPeers: TrustedPeers = (identity) => node.trustedPeers(identity) ?? pools.trustedPeers(identity);
  connections.admin = { pools, node, monitor };
  const clients = new Set<Client>();
  let closing: Promise<void> | undefined;
  const notice = options.config === undefined ? undefined : noticeSavedSettings(options.config, log);
  const close = async () => {
    await node.drain();
    await pools.stop();
    await host.stop();
    await notice?.close();
    // The last frames to in-process clients are still on their way, and may hold replies.
    await setImmediate();
    for (const client of clients) client.abandon(SERVER_CLOSED);
    monitor.stop();
    await node.stop();
    await listener.close();
    await node.close();
    await host.dispose();
  };

  try {
    const services = { connections, trustedPeers, handlers: await httpHandlersOf(options, monitor, pools) };
    await host.load();
    await node.start(async () => (listen ? listener.open(services).then(() => listener.url) : undefined));
    await pools.start(listener.url);
  } catch (error) {
    await close();
    throw error;
  }
  const { url } = listener;
  if (url !== undefined) {
    const page = isGuest(options) ? undefined : `${url.replace(/^ws/, 'http').replace(/\/$/, '')}/console`;
    log.info({ url, console: page, name: config.name, role: config.role }, 'listening');
  }

  return {
    get url() {
      return listener.url ?? '';
    },
    async connect(clientOptions) {
      if (closing !== undefined) throw new ReflexError('CLOSED', 'this server has been closed');
      const client = await openClient(
        { ...(clientOptions as UntypedOptions), servers: IN_PROCESS },
        dialInProcess(host.connections),
      );
      clients.add(client);
      client.events.on('state', ({ is }) => is === 'closed' && clients.delete(client));
      return new Service(client);
    },
    handle: (request, response) => listener.handle(request, response),
    reload: () => host.reload(),
    reflexes: () => host.status(),
    close() {
      if (closing === undefined) log.info({ shutdownMs: config.shutdownMs }, 'shutting down');
      return (closing ??= close());
    },
  };
}
