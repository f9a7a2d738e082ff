import { once } from 'node:events';
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import { createServer as createSecureServer, type Server as SecureServer } from 'node:https';
import { type AddressInfo, isIPv6, type Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { messageOf, ReflexError } from '../../sdk/protocol/errors.js';
import { isLoopback } from '../base/loopback.js';
import type { ServerConfig } from '../config/types.js';
import type { PortServices } from './port-services.js';
import { isProxied, refusalOf, UNDECLARED_PROXY } from './guard.js';
import { Proxies } from './peer.js';
import { Certificate } from './tls.js';
import { acceptWebSockets, refuseUpgrade } from './upgrade.js';
import { listenForWebSockets } from './upgrade-offers.js';

export interface Attach {
  /** An HTTP or HTTPS server whose upgrades to take. Its ordinary requests and its closing stay yours. */
  server: Server;
  /** The path at which to take them. Default `/`. */
  path?: string;
}

/** The server's one port: its own, or a path on somebody else's. */
export class Listener {
  readonly #http: Server;
  /** With TLS, every socket: the HTTP server does not know, and cannot close, one that is still in its handshake. */
  readonly #sockets = new Set<Socket>();
  readonly #proxies: Proxies;
  /** The path on somebody else's server, without a last slash. */
  readonly #mount: string;
  #certificate: Certificate | undefined;
  #services: PortServices | undefined;
  #stopUpgrades: (() => void) | undefined;
  #exposed: boolean;

  constructor(
    readonly config: ServerConfig,
    readonly attach: Attach | undefined,
  ) {
    if (attach !== undefined) checkAttach(attach, config);
    const options = { keepAliveTimeout: config.gateway.keepAliveMs };
    this.#http =
      attach?.server ??
      (config.tls
        ? createSecureServer({ ...options, handshakeTimeout: config.limits.helloMs })
        : createServer(options));
    this.#proxies = new Proxies(config.trustProxy);
    this.#mount = attach?.path?.replace(/\/$/, '') ?? '';
    this.#exposed = attach === undefined && !isLoopback(config.host);
  }

  /** Whether other machines can reach it. Asked each time, since an attached server may start listening later. */
  get exposed(): boolean {
    if (this.#proxies.networks.length > 0 || this.config.basePath) return true;
    // Our own port stays where it is, and asking is a system call.
    if (this.attach === undefined && this.#services !== undefined) return this.#exposed;
    const address = this.#http.address();
    // A server that has stopped listening has no address, and still has its connections.
    if (address !== null) this.#exposed = typeof address !== 'string' && !isLoopback(address.address);
    return this.#exposed;
  }

  get url(): string | undefined {
    const bound = this.#http.address();
    if (bound === null || typeof bound === 'string') return undefined;
    const host = { '0.0.0.0': '127.0.0.1', '::': '::1' }[bound.address] ?? bound.address;
    return `${'cert' in this.#http ? 'wss' : 'ws'}://${isIPv6(host) ? `[${host}]` : host}:${bound.port}${this.attach?.path ?? ''}`;
  }

  async open(services: PortServices): Promise<void> {
    const { connections, trustedPeers } = services;
    const { log } = connections.broker;
    const accept = acceptWebSockets(connections, trustedPeers);
    const onUpgrade = (request: IncomingMessage, socket: Duplex, head: Buffer) => {
      if (this.attach !== undefined && this.#pathOf(request) !== '/') {
        if (this.#http.listenerCount('upgrade') === 1) refuseUpgrade(socket, 404, 'Not Found');
        return;
      }
      const refusal = this.#screen(request);
      if (refusal === undefined) accept(request, socket, head);
      else refuseUpgrade(socket, 403, refusal);
    };
    const owns = (request: IncomingMessage) => this.#mount !== '' && this.#pathOf(request) !== undefined;
    this.#stopUpgrades = listenForWebSockets(this.#http, owns, onUpgrade);
    if (this.attach !== undefined) return void (this.#services = services);

    if (this.config.tls !== undefined) {
      this.#certificate = new Certificate(this.#http as SecureServer, this.config.tls, log);
      await this.#certificate.start();
      this.#http.on('connection', (socket) =>
        this.#sockets.add(socket.on('close', () => this.#sockets.delete(socket))),
      );
    }
    this.#http.on('request', (request, response) => this.handle(request, response));
    await listen(this.#http, this.config);
    this.#exposed = !isLoopback((this.#http.address() as AddressInfo).address);
    this.#services = services;
    this.#http.on('error', (error) => log.error({ reason: error.message }, 'a connection could not be accepted'));
  }

  /** Answers an ordinary request if it is for this server, and returns whether it was. */
  handle(request: IncomingMessage, response: ServerResponse): boolean {
    const path = this.#pathOf(request);
    if (this.#services === undefined || path === undefined) return false;
    const { connections, handlers } = this.#services;
    const refusal = this.#screen(request, path === '/healthz');
    const prefix = this.config.basePath + this.#mount;
    if (refusal === undefined && handlers.some((handle) => handle(request, response, path, prefix))) return true;
    // At the root of an app, whatever no handler has taken is the app's.
    if (this.attach !== undefined && this.#mount === '') return false;
    const reply = (status: number, text: string) =>
      response.writeHead(status, { 'content-type': 'text/plain' }).end(`${text}\n`);
    if (refusal !== undefined) reply(403, refusal);
    else if (path !== '/healthz') reply(404, 'This ReflexMQ server has no route for this path.');
    else if (connections.broker.draining) reply(503, 'shutting down');
    else if (connections.admin.node.problem !== undefined) reply(503, connections.admin.node.problem.split(':')[0]!);
    else reply(200, 'ok');
    return true;
  }

  async close(): Promise<void> {
    this.#stopUpgrades?.();
    this.#certificate?.stop();
    if (this.attach !== undefined) return void (this.#services = undefined);
    if (!this.#http.listening) return;
    const closed = once(this.#http.close(), 'close');
    this.#http.closeAllConnections();
    // Late enough for WebSockets to have said goodbye.
    const timer = setTimeout(() => this.#sockets.forEach((socket) => socket.destroy()), 1000);
    await closed.finally(() => clearTimeout(timer));
  }

  /** Why a request is refused, if it is. What is `harmless` may come through any proxy, or with no `Host`. */
  #screen(request: IncomingMessage, harmless = false): string | undefined {
    const { exposed } = this;
    this.#proxies.trace(request);
    if (!exposed && !harmless && isProxied(request)) return UNDECLARED_PROXY;
    // As a load balancer's check does, and no browser can.
    if (harmless && request.headers.host === undefined) return undefined;
    return refusalOf(request, this.config, exposed);
  }

  /** Without the query or any prefix; nothing if it is outside the mount. A proxy may keep `basePath` or strip it. */
  #pathOf({ url = '/' }: IncomingMessage): string | undefined {
    const query = url.indexOf('?');
    const path = query === -1 ? url : url.slice(0, query);
    return below(this.#mount, below(this.config.basePath, path) ?? path);
  }
}

function below(prefix: string, path: string): string | undefined {
  if (prefix === '') return path;
  return path === prefix || path.startsWith(`${prefix}/`) ? path.slice(prefix.length) || '/' : undefined;
}

async function listen(server: Server, { host, port }: ServerConfig): Promise<void> {
  try {
    await once(server.listen({ host, port, backlog: 4096 }), 'listening');
  } catch (error) {
    const inUse = (error as NodeJS.ErrnoException).code === 'EADDRINUSE';
    const cause = inUse ? 'the port is in use. Stop what holds it, or choose another with --port.' : messageOf(error);
    throw new ReflexError('INVALID_CONFIG', `cannot listen on ${host}:${port}: ${cause}`);
  }
}

function checkAttach({ server, path = '/' }: Attach, { tls }: ServerConfig): void {
  if (typeof server?.address !== 'function')
    throw new ReflexError(
      'INVALID_CONFIG',
      '"server" must be an http.Server, such as app.listen() returns, not an app',
    );
  if (typeof path !== 'string' || !/^\/[^?#]*$/.test(path))
    throw new ReflexError('INVALID_CONFIG', '"path" must start with a slash and have no query, as in "/mq"');
  if (tls !== undefined)
    throw new ReflexError('INVALID_CONFIG', '"tls" is for a port of its own. With "server", give an https.Server.');
}
