import { ReflexError } from '../../sdk/protocol/errors.js';
import type { SendParams } from '../../sdk/protocol/operations.js';
import type { JobResult } from '../../sdk/protocol/types.js';
import { type GatewayLimits, RESULTS_PATH } from '../config/web.js';
import type { Connections } from '../operations/connections.js';
import { tooManyValues } from '../operations/sizes.js';
import type { Peer } from '../operations/peer.js';
import { hasMoreJsonValues } from '../transport/json.js';
import { peerOf } from '../transport/peer.js';
import type { Caller } from './caller.js';
import { Callers, shuttingDown } from './callers.js';
import { type Exchange, overloaded } from './exchange.js';
import { contentOf, hasBody, json, textOf } from './formats.js';
import { preferencesOf, publishParamsOf, queryOf, sendParamsOf, takesBody } from './message.js';
import { malformed } from './problems.js';
import { type Match, routeForElement, routesFor } from './routes.js';
import { Soap } from './soap.js';

const NO_BYTES = Buffer.alloc(0);

/** Turns HTTP calls into operations of a connection, as any other transport does. */
export class Endpoints {
  readonly #callers: Callers;

  constructor(
    readonly connections: Connections,
    { idleMs }: GatewayLimits,
  ) {
    this.#callers = new Callers(connections, idleMs);
  }

  async send(exchange: Exchange, match: Match, prefix: string): Promise<void> {
    const { request } = exchange;
    const { headers } = request;
    const content = contentOf(headers);
    const soap = content.is === 'soap' ? new Soap(content.version) : undefined;
    exchange.format = soap ?? json;
    const routes = routesFor(match, content);
    let route = routes[0]!;
    const peer = await this.#authenticate(exchange);
    if (hasBody(headers) && !takesBody(route)) throw malformed(`${route.method} takes no body. Use the query.`);
    const bytes = hasBody(headers) ? await this.#receive(exchange) : NO_BYTES;
    const body = route.rawBody ? bytes : this.#read(exchange, bytes);
    if (soap !== undefined) {
      route = routeForElement(routes, soap.called.name);
      soap.replyAs(route.soapReply);
    }
    const { async, waitMs } = preferencesOf(headers);
    const verb = async && route.verb === 'request' ? 'submit' : route.verb;
    const message =
      verb === 'publish'
        ? publishParamsOf(request, route, match.values, body)
        : sendParamsOf(request, route, match.values, verb, body);
    if (soap !== undefined)
      message.headers = {
        ...message.headers,
        'soap.element': soap.called.name,
        'soap.namespace': soap.called.namespace,
      };

    // The ids of one connection count up, and callers who show no login may be strangers to each other.
    const alone = verb === 'submit' && (peer.user === undefined || headers.authorization === undefined);
    const caller = await (alone ? this.#callers.open(peer) : this.#callers.take(peer));
    try {
      exchange.assertWanted();
      if (verb === 'request') {
        // With a key, hanging up is followed by another try, which is to get the reply of this one.
        if (message.idempotencyKey === undefined) exchange.onHangUp = caller.abort;
        return exchange.reply(200, await caller.call(verb, message as SendParams));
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

  async result(exchange: Exchange, id: string, prefix: string): Promise<void> {
    exchange.format = Soap.ofQuery(queryOf(exchange.request)) ?? json;
    const { waitMs } = preferencesOf(exchange.request.headers);
    answerJob(exchange, id, await this.#asUser(exchange, (caller) => awaitJob(exchange, caller, id, waitMs)), prefix);
  }

  async status(exchange: Exchange, id: string): Promise<void> {
    exchange.reply(200, { id, ...(await this.#asUser(exchange, (caller) => caller.call('status', { id }))) });
  }

  async cancel(exchange: Exchange, id: string): Promise<void> {
    const { cleared } = await this.#asUser(exchange, async (caller) => {
      // Only for jobs: anonymous callers' other messages have ids that they could guess from each other's.
      await caller.call('status', { id });
      return caller.call('cancel', { id });
    });
    exchange.reply(200, { id, cancelled: cleared });
  }

  /** Comes before the body is read, so that a stranger cannot make the server hold one. */
  #authenticate({ request, admitted, load }: Exchange): Promise<Peer> {
    const { origin, 'sec-fetch-site': site } = request.headers;
    // An image or a link on another site makes a GET that has no Origin.
    if (origin === undefined && (site === 'cross-site' || site === 'same-site'))
      throw new ReflexError('FORBIDDEN', 'a page of another origin must call with fetch(), from a listed origin');
    if (this.connections.broker.draining) throw shuttingDown();
    if (!admitted) throw overloaded('calls');
    if (load.bytes > load.limits.bufferBytes) throw overloaded('bufferBytes');
    return this.connections.access.authenticate(peerOf(request));
  }

  #read({ format }: Exchange, bytes: Buffer): unknown {
    const { limits } = this.connections.broker;
    if (format === json && hasMoreJsonValues(bytes, limits.bodyValues)) throw tooManyValues(limits);
    return format.read(textOf(bytes));
  }

  #receive(exchange: Exchange): Buffer | Promise<Buffer> {
    const { bodyBytes } = this.connections.broker.limits;
    const { xmlBytes } = exchange.load.limits;
    return exchange.format !== json && xmlBytes < bodyBytes
      ? exchange.receive(xmlBytes, 'gateway.xmlBytes')
      : exchange.receive(bodyBytes, 'limits.bodyBytes');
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
