import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { ReflexError } from '../../sdk/protocol/errors.js';
import type { JobResult } from '../../sdk/protocol/types.js';
import type { ServerConfig } from '../config/types.js';
import { RESULTS_PATH } from '../config/web.js';
import type { Connections } from '../operations/connections.js';
import { tooManyValues } from '../operations/sizes.js';
import type { Peer } from '../reflex/api.js';
import type { HttpHandler } from '../transport/doors.js';
import { hasMoreJsonValues } from '../transport/json.js';
import { peerOf } from '../transport/peer.js';
import type { Caller } from './caller.js';
import { Callers, shuttingDown } from './callers.js';
import { Exchange, type Load, overloaded } from './exchange.js';
import { contentOf, hasBody, json, textOf } from './formats.js';
import { sendParamsOf, preferencesOf, queryOf, takesBody } from './message.js';
import { HttpError, malformed } from './problems.js';
import { type Match, routeFor, Routes } from './routes.js';
import { Soap } from './soap.js';

const RESULT_URL = new RegExp(`^${RESULTS_PATH}/([\\w.-]+)(/status)?$`);
const MAX_PIPELINED = 64;

type Work = (exchange: Exchange) => Promise<void>;

/** Turns HTTP calls into operations of a connection, as any other transport does. */
export class Gateway {
  readonly #routes: Routes;
  readonly #callers: Callers;
  readonly #load: Load;
  readonly #arrivals: [Exchange, Work][] = [];
  readonly #pipelined = new WeakMap<Socket, number>();

  constructor(
    readonly connections: Connections,
    readonly config: ServerConfig,
  ) {
    this.#routes = new Routes(config.routes);
    this.#callers = new Callers(connections, config.gateway.idleMs);
    this.#load = { limits: config.gateway, calls: 0, bytes: 0 };
  }

  readonly handle: HttpHandler = (request, response, path, prefix) => {
    const work = this.#workFor(request.method!, path, prefix);
    if (work === undefined) return false;
    const start = () => this.#startSoon(new Exchange(request, response, this.#load), work);
    if (response.socket === null) this.#startInTurn(request, response, start);
    else start();
    return true;
  };

  /** The calls of one turn of the event loop start together: their bodies are in, and they share frames to workers. */
  #startSoon(exchange: Exchange, work: Work): void {
    if (this.#arrivals.push([exchange, work]) > 1) return;
    setImmediate(() => {
      for (const [exchange, work] of this.#arrivals.splice(0))
        work(exchange).catch((error: unknown) => {
          if (!(error instanceof ReflexError)) this.connections.core.log.error({ err: error }, 'an HTTP call failed');
          exchange.fail(error);
        });
    });
  }

  /** A pipelined response is not told that its socket has closed until it has that socket. */
  #startInTurn({ socket }: IncomingMessage, response: ServerResponse, start: () => void): void {
    const count = (step: number) => this.#pipelined.set(socket, (this.#pipelined.get(socket) ?? 0) + step).get(socket)!;
    if (count(1) > MAX_PIPELINED) return void socket.destroy();
    response.once('socket', () => {
      count(-1);
      start();
    });
  }

  #workFor(method: string, path: string, prefix: string): Work | undefined {
    const match = this.#routes.find(method, path);
    if (match !== undefined) return (exchange) => this.#send(exchange, match, prefix);
    const [, id, status] = RESULT_URL.exec(path) ?? [];
    if (id !== undefined && method === 'GET')
      return (exchange) => (status ? this.#status(exchange, id) : this.#result(exchange, id, prefix));
    const methods = id === undefined ? this.#routes.methodsFor(path) : ['GET'];
    return methods.length === 0 ? undefined : async (exchange) => answerOtherMethod(exchange, methods.join(', '));
  }

  /** Comes before the body is read, so that a stranger cannot make the server hold one. */
  #authenticate({ request, admitted }: Exchange): Promise<Peer> {
    const { origin, 'sec-fetch-site': site } = request.headers;
    // An image or a link on another site makes a GET that has no Origin.
    if (origin === undefined && (site === 'cross-site' || site === 'same-site'))
      throw new ReflexError('FORBIDDEN', 'a page of another origin must call with fetch(), from a listed origin');
    if (this.connections.core.draining) throw shuttingDown();
    if (!admitted) throw overloaded('calls');
    if (this.#load.bytes > this.#load.limits.bufferBytes) throw overloaded('bufferBytes');
    return this.connections.access.authenticate(peerOf(request));
  }

  async #send(exchange: Exchange, match: Match, prefix: string): Promise<void> {
    const { request } = exchange;
    const { headers } = request;
    const content = contentOf(headers);
    if (content.is === 'soap') exchange.format = new Soap(content.version);
    const route = routeFor(match, content);
    const peer = await this.#authenticate(exchange);
    if (hasBody(headers) && !takesBody(route)) throw malformed(`${route.method} takes no body. Use the query.`);
    const body = hasBody(headers) ? this.#read(exchange, await this.#receive(exchange)) : exchange.format.read('');
    const { async, waitMs } = preferencesOf(headers);
    const verb = async && route.verb === 'request' ? 'submit' : route.verb;
    const message = sendParamsOf(request, route, match.values, verb, body);

    // The ids of one connection count up, and callers who show no login may be strangers to each other.
    const alone = verb === 'submit' && (peer.user === undefined || headers.authorization === undefined);
    const caller = await (alone ? this.#callers.open(peer) : this.#callers.take(peer));
    try {
      exchange.assertWanted();
      if (verb === 'request') {
        // With a key, hanging up is followed by another try, which is to get the reply of this one.
        if (message.idempotencyKey === undefined) exchange.onHangUp = caller.abort;
        return exchange.reply(200, await caller.call(verb, message));
      }
      const sent = await caller.call(verb, message);
      if (verb !== 'submit') return exchange.reply(202, sent);
      if (async) exchange.set('preference-applied', 'respond-async');
      // The job is accepted, so its caller must get the URL whatever becomes of the waiting.
      const job = waitMs > 0 ? await awaitJob(exchange, caller, sent.id, waitMs).catch(() => undefined) : undefined;
      answerJob(exchange, sent.id, job ?? { state: 'waiting' }, prefix);
    } finally {
      if (alone) caller.close('its one HTTP call has ended');
      else this.#callers.giveBack(caller);
    }
  }

  #read({ format }: Exchange, bytes: Buffer): unknown {
    const { limits } = this.connections.core;
    if (format === json && hasMoreJsonValues(bytes, limits.bodyValues)) throw tooManyValues(limits);
    return format.read(textOf(bytes));
  }

  #receive(exchange: Exchange): Buffer | Promise<Buffer> {
    const { bodyBytes } = this.connections.core.limits;
    const { xmlBytes } = this.config.gateway;
    return exchange.format !== json && xmlBytes < bodyBytes
      ? exchange.receive(xmlBytes, 'gateway.xmlBytes')
      : exchange.receive(bodyBytes, 'limits.bodyBytes');
  }

  async #result(exchange: Exchange, id: string, prefix: string): Promise<void> {
    exchange.format = Soap.ofQuery(queryOf(exchange.request)) ?? json;
    const { waitMs } = preferencesOf(exchange.request.headers);
    answerJob(exchange, id, await this.#asUser(exchange, (caller) => awaitJob(exchange, caller, id, waitMs)), prefix);
  }

  async #status(exchange: Exchange, id: string): Promise<void> {
    exchange.reply(200, { id, ...(await this.#asUser(exchange, (caller) => caller.call('status', { id }))) });
  }

  async #asUser<T>(exchange: Exchange, use: (caller: Caller) => Promise<T>): Promise<T> {
    const caller = await this.#callers.take(await this.#authenticate(exchange));
    return use(caller).finally(() => this.#callers.giveBack(caller));
  }
}

async function awaitJob(exchange: Exchange, caller: Caller, id: string, timeoutMs: number): Promise<JobResult> {
  exchange.assertWanted();
  exchange.onHangUp = () => caller.close('its HTTP caller has hung up');
  return caller.call('result', { id, timeoutMs }).finally(() => (exchange.onHangUp = undefined));
}

function answerJob(exchange: Exchange, id: string, { state, error, reply }: JobResult, prefix: string): void {
  if (state === 'failed') throw ReflexError.from(error!);
  if (state === 'done') return exchange.reply(200, reply);
  const url = `${prefix}${RESULTS_PATH}/${id}${exchange.format.query}`;
  exchange.set('location', url).set('retry-after', '1').reply(202, { id, state, url });
}

/** Answers a CORS preflight, or refuses the method. */
function answerOtherMethod(exchange: Exchange, allowed: string): void {
  const { method, headers } = exchange.request;
  exchange.set('allow', allowed);
  if (method !== 'OPTIONS') throw new HttpError(405, 'INVALID_ARGUMENT', `this path takes ${allowed}`);
  if (headers.origin !== undefined) {
    exchange.set('access-control-allow-methods', allowed).set('access-control-max-age', '600');
    exchange.set('access-control-allow-headers', headers['access-control-request-headers'] ?? '');
  }
  exchange.end(204);
}
