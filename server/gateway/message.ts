import type { IncomingHttpHeaders, IncomingMessage } from 'node:http';
import { ReflexError } from '../../sdk/protocol/errors.js';
import type { PublishParams, SendParams } from '../../sdk/protocol/operations.js';
import { type Headers, STICKY_HEADER, type Verb } from '../../sdk/protocol/types.js';
import { type HttpRoute, ROOM_PARAMETER } from '../config/web.js';

const TRACEPARENT = /^(?!ff)[\da-f]{2}-(?!0{32})[\da-f]{32}-(?!0{16})[\da-f]{16}-[\da-f]{2}(-.*)?$/;
const MAX_WAIT_MS = 300_000;

export const takesBody = ({ method }: HttpRoute): boolean => method !== 'GET' && method !== 'DELETE';

type Content = Pick<SendParams, 'event' | 'body' | 'headers' | 'idempotencyKey'>;

/** The send that a call stands for. `values` are those of the route's path parameters. */
export function sendParamsOf(
  request: IncomingMessage,
  route: HttpRoute,
  values: readonly string[],
  verb: Verb,
  body: unknown,
): SendParams {
  const { service, priority, aliveMs, timeoutMs } = route;
  const message = contentOf(request, route, values, body) as SendParams;
  message.to = service!;
  if (priority !== undefined) message.priority = priority;
  if (aliveMs !== undefined) message.aliveMs = aliveMs;
  if (timeoutMs !== undefined && verb === 'request') message.timeoutMs = timeoutMs;
  const sticky = request.headers[STICKY_HEADER];
  if (sticky !== undefined) message.sticky = String(sticky);
  return message;
}

export function publishParamsOf(
  request: IncomingMessage,
  route: HttpRoute,
  values: readonly string[],
  body: unknown,
): PublishParams {
  const room = route.room!.replace(ROOM_PARAMETER, (_, name: string) => values[namesIn(route).indexOf(name)]!);
  return { room, ...contentOf(request, route, values, body) };
}

function contentOf(request: IncomingMessage, route: HttpRoute, values: readonly string[], body: unknown): Content {
  const message: Content = { event: route.event, body };
  const idempotencyKey = request.headers['idempotency-key'];
  if (idempotencyKey !== undefined) message.idempotencyKey = String(idempotencyKey);
  const trace = traceOf(request.headers);
  if (trace !== undefined) message.headers = trace;
  const set = (name: string, value: string) => ((message.headers ??= {} as Headers)[name] = value);
  const query = request.url!.includes('?') ? [...queryOf(request)] : [];
  const params = values.length > 0 ? namesIn(route).map((name, index) => [name, values[index]!] as const) : [];
  // Every member of a room sees the headers, and a webhook's query often holds its secret.
  if (route.room === undefined) for (const [name, value] of query) set(`query.${name}`, value);
  for (const [name, value] of params) set(`params.${name}`, value);
  for (const name of route.headers)
    if (Object.hasOwn(request.headers, name)) set(`http.${name}`, String(request.headers[name]));
  if (!takesBody(route)) message.body = Object.fromEntries([...query, ...params]);
  return message;
}

function namesIn({ path }: HttpRoute): string[] {
  return path.match(/(?<=:)\w+/g)!;
}

/** Not `URLSearchParams`, which silently replaces what is not UTF-8. */
export function queryOf({ url = '' }: IncomingMessage): Map<string, string> {
  const query = new Map<string, string>();
  for (const pair of url.match(/\?(.*)/)?.[1]!.match(/[^&]+/g) ?? []) {
    const [name, value = ''] = pair.split(/=(.*)/, 2).map(decodePart) as [string, string?];
    if (query.has(name))
      throw new ReflexError('INVALID_ARGUMENT', `the query has ${JSON.stringify(name)} twice. Send a list in a body.`);
    query.set(name, value);
  }
  return query;
}

function decodePart(part: string): string {
  try {
    return decodeURIComponent(part.replaceAll('+', ' '));
  } catch {
    throw new ReflexError('INVALID_ARGUMENT', 'the query is not percent-encoded UTF-8');
  }
}

/** The W3C trace context, unless it is invalid, which that standard says to ignore. */
export function traceOf({ traceparent, tracestate }: IncomingHttpHeaders): Record<string, string> | undefined {
  if (typeof traceparent !== 'string' || !TRACEPARENT.test(traceparent)) return undefined;
  return typeof tracestate === 'string' ? { traceparent, tracestate } : { traceparent };
}

/** What the `Prefer` header asks for. */
export function preferencesOf({ prefer }: IncomingHttpHeaders): { async: boolean; waitMs: number } {
  if (typeof prefer !== 'string') return { async: false, waitMs: 0 };
  const seconds = /(?:^|[,;])\s*wait\s*=\s*"?(\d+)/i.exec(prefer)?.[1] ?? 0;
  return {
    async: /(^|,)\s*respond-async\s*($|[,;])/i.test(prefer),
    waitMs: Math.min(Number(seconds) * 1000, MAX_WAIT_MS),
  };
}
