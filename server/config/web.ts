import { isIP } from 'node:net';
import { relative, resolve } from 'node:path';
import type { Verb } from '../../sdk/protocol/types.js';
import type { Refuse } from './problems.js';
import type { gatewayLimits, METHODS } from './web-schema.js';

/** Turns the HTTP calls of one method and path into messages. */
export interface HttpRoute {
  method: (typeof METHODS)[number];
  /** Such as `/orders/:id`. */
  path: string;
  /** With one, the route takes SOAP calls of this action, and no JSON. */
  soapAction?: string;
  /** With one, it takes only the SOAP calls that have this element in their Body. */
  soapElement?: string;
  soapReply?: SoapReply;
  /** Absent with the verb `publish`, which has a `room`. */
  service?: string;
  /** Such as `orders/{id}`, where `{id}` stands for the path parameter `:id`. */
  room?: string;
  event: string;
  /** A file, and the function in it, that the server runs in a pool of workers as this service and event. */
  module?: string;
  export?: string;
  verb: Verb;
  timeoutMs?: number;
  aliveMs?: number;
  priority?: number;
  /** HTTP headers that are copied into the message's headers. */
  headers: string[];
  /** The message's body is the call's bytes, unparsed. */
  rawBody?: boolean;
}

/** The element of a SOAP reply. What is left out follows from the call's element. */
export interface SoapReply {
  name?: string;
  namespace?: string;
  /** Whether its children are in its namespace. */
  qualified?: boolean;
}

export type GatewayLimits = Record<keyof typeof gatewayLimits, number>;

/** The keys of server.json that concern HTTP, with every default filled in. */
export interface WebConfig {
  routes: HttpRoute[];
  gateway: GatewayLimits;
  /** PEM files, which are read again when they change. */
  tls?: { cert: string; key: string };
  /** The prefix under which a reverse proxy serves this server, such as `/mq`. */
  basePath: string;
  /** The addresses or networks of reverse proxies whose `X-Forwarded-For` is believed. */
  trustProxy: string[];
}

/** The same as users write them. */
export interface WebSettings extends Partial<Omit<WebConfig, 'routes' | 'gateway'>> {
  routes?: (Partial<HttpRoute> & Pick<HttpRoute, 'path'>)[];
  gateway?: Partial<GatewayLimits>;
}

export const RESULTS_PATH = '/results';
export const ROOM_PARAMETER = /\{([^{}]*)\}/g;
const RESERVED_PATH = new RegExp(`^(/healthz|/metrics|/console|${RESULTS_PATH})(/|$)`);
const ROUTE_PATH = /^\/$|^(\/([\w.~@-]+|:[A-Za-z]\w*))+$/;
const PREFIX = /^(\/[\w~-][\w.~-]*)*$/;
const HEADER_NAME = /^[a-z][a-z\d-]*$/;
const CREDENTIALS = /^(authorization|proxy-authorization|cookie|reflexmq-.*)$/;

/** Whether the server answers this path itself, so that no route can. */
export function isReservedPath(path: string): boolean {
  return RESERVED_PATH.test(path);
}

/** Checks what the schema cannot, and makes paths absolute. What it returns must pass it again unchanged. */
export function settleWeb(config: WebConfig, base: string, refuse: Refuse): WebConfig {
  const { gateway, tls, trustProxy } = config;
  const routes = config.routes.map((route, index) =>
    settleRoute(route, base, (path, problem) => refuse(['routes', index, ...path], problem)),
  );
  const calls = routes.map(({ method, path, soapAction, soapElement }) =>
    JSON.stringify([method, shapeOf(path), soapAction, soapElement]),
  );
  for (const [index, call] of calls.entries()) {
    const first = calls.indexOf(call);
    if (first < index) refuse(['routes', index], `takes the same calls as "routes[${first}]". Remove one of them.`);
  }
  const basePath = config.basePath.replace(/\/$/, '');
  if (!PREFIX.test(basePath)) refuse(['basePath'], 'must be a path such as /mq.');
  if (isReservedPath(basePath)) refuse(['basePath'], 'is a path that the server answers itself. Choose another.');
  const doubled = routes.findIndex(({ path }) => basePath !== '' && `${path}/`.startsWith(`${basePath}/`));
  if (doubled >= 0)
    refuse(['routes', doubled, 'path'], 'must leave out the "basePath", which comes before every path.');
  for (const [index, network] of trustProxy.entries())
    if (networkOf(network) === undefined) refuse(['trustProxy', index], 'must be an address, or one like 10.0.0.0/8.');
  const files = tls && { tls: { cert: resolve(base, tls.cert), key: resolve(base, tls.key) } };
  return { routes, gateway, basePath, trustProxy, ...files };
}

function settleRoute(route: HttpRoute, base: string, refuse: Refuse): HttpRoute {
  const settled = { ...route, headers: route.headers.map((header) => header.toLowerCase()) };
  if (!ROUTE_PATH.test(route.path)) refuse(['path'], 'must be a path such as /orders/:id, with no query or wildcard.');
  if (isReservedPath(route.path)) refuse(['path'], 'is a path that the server answers itself. Choose another.');
  const params = route.path.split('/').filter((part) => part.startsWith(':'));
  if (new Set(params).size < params.length) refuse(['path'], 'names one parameter twice.');
  if (route.soapAction !== undefined && route.method !== 'POST') refuse(['method'], 'must be POST for SOAP.');
  if (route.rawBody && (route.soapAction !== undefined || route.method === 'GET' || route.method === 'DELETE'))
    refuse(['rawBody'], 'is for a route that takes a JSON body.');
  for (const key of ['soapElement', 'soapReply'] as const)
    if (route[key] !== undefined && route.soapAction === undefined)
      refuse([key], 'needs a "soapAction", which may be "".');
  if (route.timeoutMs !== undefined && route.verb !== 'request') refuse(['timeoutMs'], 'is for the verb "request".');
  for (const [index, header] of settled.headers.entries()) {
    if (!HEADER_NAME.test(header)) refuse(['headers', index], 'must be the name of an HTTP header.');
    if (CREDENTIALS.test(header))
      refuse(['headers', index], 'is never passed on. A handler finds who is calling in message.from.user.');
  }
  if (route.verb === 'publish') {
    checkPublishing(route, params, refuse);
    return settled;
  }
  if (route.room !== undefined) refuse(['room'], 'needs "verb": "publish".');
  if (route.module !== undefined) {
    settled.module = resolve(base, route.module);
    settled.export ??= 'default';
    settled.event ??= settled.export;
    settled.service ??= relative(base, settled.module)
      .replaceAll('\\', '/')
      .replace(/^(\.\.\/)+|\.[cm]?[jt]s$/g, '');
  } else if (route.export !== undefined) refuse(['export'], 'needs a "module".');
  if (!settled.service || !settled.event) refuse([], 'needs a "service" and an "event", or a "module".');
  return settled;
}

function checkPublishing(route: HttpRoute, params: string[], refuse: Refuse): void {
  const { room = '', event } = route;
  for (const key of ['service', 'module', 'export', 'aliveMs', 'priority'] as const)
    if (route[key] !== undefined) refuse([key], 'is not for the verb "publish", whose message goes to a "room".');
  if (!room || !event) refuse([], 'needs a "room" and an "event" for the verb "publish".');
  if (room.includes('*')) refuse(['room'], 'must have no *. Write {id} for the path parameter :id.');
  for (const [, name] of room.matchAll(ROOM_PARAMETER))
    if (!params.includes(`:${name}`)) refuse(['room'], `has {${name}}, but the path has no :${name}.`);
  // Taken as text, it would put the calls of every path in one room.
  const mistaken = room.match(/:\w+/g)?.find((param) => params.includes(param));
  if (mistaken !== undefined) refuse(['room'], `must have {${mistaken.slice(1)}} for the path parameter ${mistaken}.`);
}

/** Paths that differ only in the names of their parameters take the same calls. */
export function shapeOf(path: string): string {
  return path.replace(/:\w+/g, ':');
}

/** Reads `10.0.0.0/8`, or a lone address. */
export function networkOf(text: string): [address: string, prefix: number, family: 'ipv4' | 'ipv6'] | undefined {
  const [, address = '', prefix] = /^([^/]+)(?:\/(\d+))?$/.exec(text) ?? [];
  const bits = isIP(address) === 6 ? 128 : 32;
  if (!isIP(address) || Number(prefix) > bits) return undefined;
  return [address, Number(prefix ?? bits), bits === 32 ? 'ipv4' : 'ipv6'];
}
