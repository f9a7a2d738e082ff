import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { ReflexError } from '../../sdk/protocol/errors.js';
import { afterTurn } from '../base/turn.js';
import type { ServerConfig } from '../config/types.js';
import { RESULTS_PATH } from '../config/web.js';
import type { Connections } from '../operations/connections.js';
import type { HttpHandler } from '../transport/port-services.js';
import { Endpoints } from './endpoints.js';
import { Exchange, type Load } from './exchange.js';
import { HttpError } from './problems.js';
import { HttpRoutes } from './routes.js';

const RESULT_URL = new RegExp(`^${RESULTS_PATH}/([\\w.-]+)(/status)?$`);
const MAX_PIPELINED = 64;

type Work = (exchange: Exchange) => Promise<void>;

/** Finds the endpoint for an HTTP call, and starts it in the order of arrival. */
export class Gateway {
  readonly #routes: HttpRoutes;
  readonly #endpoints: Endpoints;
  readonly #load: Load;
  readonly #pipelined = new WeakMap<Socket, number>();

  constructor(
    readonly connections: Connections,
    config: ServerConfig,
  ) {
    this.#routes = new HttpRoutes(config.routes);
    this.#endpoints = new Endpoints(connections, config.gateway);
    this.#load = { limits: config.gateway, calls: 0, bytes: 0 };
  }

  readonly handle: HttpHandler = (request, response, path, prefix) => {
    // Node leaves out the body of the answer to a HEAD.
    const work = this.#workFor(request.method === 'HEAD' ? 'GET' : request.method!, path, prefix);
    if (work === undefined) return false;
    const start = () => this.#startSoon(new Exchange(request, response, this.#load), work);
    if (response.socket === null) this.#startPipelined(request, response, start);
    else start();
    return true;
  };

  /** The calls of one turn of the event loop start together: their bodies are in, and they share frames to workers. */
  #startSoon(exchange: Exchange, work: Work): void {
    afterTurn(() => {
      work(exchange).catch((error: unknown) => {
        if (!(error instanceof ReflexError)) this.connections.broker.log.error({ err: error }, 'an HTTP call failed');
        exchange.fail(error);
      });
    });
  }

  /** A pipelined response is not told that its socket has closed until it has that socket. */
  #startPipelined({ socket }: IncomingMessage, response: ServerResponse, start: () => void): void {
    const count = (step: number) => this.#pipelined.set(socket, (this.#pipelined.get(socket) ?? 0) + step).get(socket)!;
    if (count(1) > MAX_PIPELINED) return void socket.destroy();
    response.once('socket', () => {
      count(-1);
      start();
    });
  }

  #workFor(method: string, path: string, prefix: string): Work | undefined {
    const match = this.#routes.find(method, path);
    if (match !== undefined) return (exchange) => this.#endpoints.send(exchange, match, prefix);
    const [, id, status] = RESULT_URL.exec(path) ?? [];
    if (id !== undefined && method === 'GET')
      return (exchange) =>
        status ? this.#endpoints.status(exchange, id) : this.#endpoints.result(exchange, id, prefix);
    if (id !== undefined && method === 'DELETE' && !status) return (exchange) => this.#endpoints.cancel(exchange, id);
    const methods = id === undefined ? this.#routes.methodsFor(path) : ['GET', 'HEAD', ...(status ? [] : ['DELETE'])];
    return methods.length === 0 ? undefined : async (exchange) => answerOtherMethod(exchange, methods.join(', '));
  }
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
