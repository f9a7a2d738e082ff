import { now } from '../../sdk/base/time.js';
import type { Span } from '../../sdk/protocol/bytes.js';
import { encode } from '../../sdk/protocol/encode.js';
import { type Failure, ReflexError, toFailure } from '../../sdk/protocol/errors.js';
import type { SendParams } from '../../sdk/protocol/operations.js';
import { canonical, fieldsOf } from '../../sdk/protocol/profile.js';
import {
  deliveryOf,
  type Extras,
  requestTimeoutMs,
  type RouteParams,
  STICKY_HEADER,
  type Verb,
} from '../../sdk/protocol/types.js';
import { taskTime } from '../base/clock.js';
import { digest } from '../base/digest.js';
import type { Limits } from '../config/limits.js';
import { Message } from '../core/model/message.js';
import { Route } from '../core/model/route.js';
import { stepKeyOf } from '../core/model/step.js';
import type { Connection } from './connection.js';
import { checkNames, checkProfile } from './sizes.js';
import * as is from './shapes.js';

const checkMailRoute = is.shape<RouteParams>(
  is.record({ ...is.routeFields, verb: { enum: ['send', 'broadcast', 'request', 'submit'] } }, ['verb', 'to', 'event']),
  'the send',
);
const checkRoomRoute = is.shape<RouteParams>(
  is.record({ ...is.publicationFields, to: is.room, verb: true }, ['to', 'event']),
  'the publication',
);
export const checkRoute = (params: unknown): RouteParams =>
  (params as Partial<RouteParams> | null)?.verb === 'publish' ? checkRoomRoute(params) : checkMailRoute(params);
export const checkExtras = is.shape<Extras>(is.record(is.extraFields), 'the send');

/** Throws if the parameters contradict each other. */
export function routeOf({ lane, service, broker }: Connection, params: RouteParams): Route {
  const problem = contradictionIn(params, broker.limits);
  if (problem !== undefined) throw new ReflexError('INVALID_ARGUMENT', problem);
  checkProfile(params.to, "the addressee's profile");
  const { name, type, names = [] } = fieldsOf(params.to);
  checkNames([params.event, name, type, ...names], broker.limits);
  // A client gives a room by its name alone.
  if (params.verb === 'publish') params.to = { room: name! };
  return new Route(lane, service.sender, params);
}

function contradictionIn(params: RouteParams, { resultMs }: Limits): string | undefined {
  const { verb, copies = 1, until, keepMs, direct } = params;
  if (verb === 'request' && (copies !== 1 || until !== undefined))
    return 'a request has one copy and one reply: it takes no "copies" or "until"';
  if (verb === 'submit' && copies !== 1) return 'a job has one copy and one result: submit takes no "copies"';
  if (keepMs !== undefined && (verb !== 'submit' || keepMs > resultMs))
    return `"keepMs" is for submit, and at most the server's limits.resultMs of ${resultMs}`;
  return direct && (verb !== 'request' || deliveryOf(params) !== 'transient')
    ? '"direct" is for transient requests'
    : undefined;
}

/** Puts one send into its sender's lane. Both encodings come through here. */
export function submit(
  connection: Connection,
  route: Route,
  seq: number,
  expiresAt: number,
  extras: Extras | undefined,
  body: Span,
): void {
  const { broker } = connection;
  const message = new Message(route, seq, body);
  try {
    connection.checkSize(body);
    if (
      route.room !== undefined &&
      (extras?.delayMs ?? extras?.orderKey ?? extras?.sticky ?? (expiresAt || undefined)) !== undefined
    )
      throw new ReflexError('INVALID_ARGUMENT', 'a publication takes no "delayMs", "orderKey", "sticky" or "ttlMs"');
    if (extras !== undefined) applyExtras(message, extras, broker.limits.headerBytes);
  } catch (error) {
    return submitRefusal(connection, seq, toFailure(error));
  }
  if (expiresAt !== 0 || route.request)
    message.more.expiresAt = expiresAt || taskTime() + requestTimeoutMs(route.params);
  broker.submit(connection, message);
}

/** A send that is malformed still has a number, so its refusal is reported in order like any other. */
export function submitRefusal(connection: Connection, seq: number, reason: Failure): void {
  const message = new Message(routeOf(connection, { verb: 'send', to: '?', event: '?' }), seq, undefined);
  connection.broker.submitRefused(connection, message, reason);
}

/** Sets what is given and leaves the rest. */
export function applyExtras(
  message: Message,
  { headers, delayMs, orderKey, idempotencyKey, sticky, step }: Extras,
  maxHeaderBytes: number,
): void {
  const { more, route } = message;
  if (headers !== undefined) more.headers = encodeHeaders(withoutSessionKey(headers), maxHeaderBytes);
  if (delayMs !== undefined) more.dueAt = delayMs === 0 ? 0 : now() + delayMs;
  if (orderKey !== undefined) more.orderKey = orderKey;
  if (route.direct && (sticky || idempotencyKey !== undefined))
    throw new ReflexError('NOT_DIRECT', 'a request with "sticky" or "idempotencyKey" must go through the server');
  if (sticky !== undefined) more.sticky = sticky === true ? route.from.id : sticky || undefined;
  if (step !== undefined) {
    if (!route.submit || !route.stored || idempotencyKey !== undefined)
      throw new ReflexError(
        'INVALID_ARGUMENT',
        `a step is a stored job: it takes no "idempotencyKey" and no delivery: 'transient'`,
      );
    more.step = step;
    more.idempotencyKey = stepKeyOf(route.lane.namespace, step);
  }
  if (idempotencyKey === undefined) return;
  // With the addressee and event, so that two different messages about "order 17" are both sent.
  const { namespace, user } = route.lane;
  more.idempotencyKey = digest(namespace, user, canonical(route.profile), route.event, idempotencyKey);
}

/** Only the server sets it. It is dropped and not refused, since a handler may pass its message's headers on. */
function withoutSessionKey(all: NonNullable<Extras['headers']>): NonNullable<Extras['headers']> {
  if (!Object.hasOwn(all, STICKY_HEADER)) return all;
  const { [STICKY_HEADER]: _key, ...headers } = all;
  return headers;
}

export function encodeHeaders(headers: NonNullable<Extras['headers']>, maxBytes: number): Span {
  const encoded = encode(headers, 'headers');
  if (encoded.length <= maxBytes) return encoded;
  throw new ReflexError('TOO_LARGE', `headers of ${encoded.length} bytes are over limits.headerBytes of ${maxBytes}`);
}

const lastRoutes = new WeakMap<Connection, Route>();
const ROUTE_FIELDS = Object.keys(is.routeFields) as (keyof typeof is.routeFields)[];

/** Calls mostly repeat their route, and a new one must be matched, and described to its receiver, all over again. */
function repeatedRouteOf(connection: Connection, verb: Verb, params: SendParams): Route {
  const last = lastRoutes.get(connection);
  const isSame = (field: (typeof ROUTE_FIELDS)[number]) =>
    ((field === 'to' && last!.room) || last!.params[field]) === params[field];
  if (last?.params.verb === verb && ROUTE_FIELDS.every(isSame)) return last;
  const routeParams: Partial<Record<keyof RouteParams, unknown>> = { verb };
  for (const field of ROUTE_FIELDS) if (params[field] !== undefined) routeParams[field] = params[field];
  const route = routeOf(connection, routeParams as RouteParams);
  lastRoutes.set(connection, route);
  return route;
}

/** A send as an ordinary call, which the server numbers. */
export function sendByCall(connection: Connection, verb: Verb, params: SendParams): Promise<unknown> {
  const { broker, lane, link } = connection;
  const { body, ttlMs, timeoutMs, headers, delayMs, orderKey, idempotencyKey, sticky, step } = params;
  const hasExtras = (headers ?? delayMs ?? orderKey ?? idempotencyKey ?? sticky ?? step) !== undefined;
  if (link.awaitOutcome === undefined) {
    throw new ReflexError('INVALID_ARGUMENT', 'in the binary encoding a send is a Message record, not a call');
  }
  const { sendWindow, sendWindowBytes } = broker.limits;
  if (lane.received - lane.confirmed >= sendWindow || lane.pendingBytes > sendWindowBytes) {
    throw new ReflexError(
      'CAPACITY_EXCEEDED',
      'too many sends are unconfirmed (limits.sendWindow). Wait for their answers.',
    );
  }
  const route = repeatedRouteOf(connection, verb, params);
  const encoded = encode(body);
  const lifetimeMs = Math.min(ttlMs ?? Infinity, timeoutMs ?? (route.request ? requestTimeoutMs(params) : Infinity));
  const seq = lane.received + 1;
  const outcome = link.awaitOutcome(seq, route);
  submit(
    connection,
    route,
    seq,
    lifetimeMs === Infinity ? 0 : taskTime() + lifetimeMs,
    hasExtras ? { headers, delayMs, orderKey, idempotencyKey, sticky, step } : undefined,
    encoded,
  );
  return outcome;
}
