import { createHmac } from 'node:crypto';
import type { Headers, Profile, SendOptions } from 'reflexmq';
import { HOPS_HEADER, MAX_HOPS, type Message, ReflexError } from 'reflexmq/reflex';

/** A URL, or a name or role in servers.lst. */
export type ServerName = string | number;

/** Mail for another server waits here like any other, under an event of the router's own service that starts with this. */
export const RELAY = 'relay ';
export const relayEvent = (server: ServerName): string => RELAY + JSON.stringify(server);

const ORDERS_HEADER = 'reflexmq-relay';
const SEAL_HEADER = 'reflexmq-seal';

/** How a waiting message is to be sent on the other server. */
export interface Orders extends Pick<
  SendOptions,
  'delivery' | 'copies' | 'priority' | 'orderKey' | 'sticky' | 'aliveMs'
> {
  to: Profile;
  event: string;
  request: boolean;
  submitted?: boolean;
  expiresAt?: number;
}

/** Orders are sealed because an entry's `match` can hide a message from `onMessage`, and a client could write its own. */
const sealOf = (orders: string, secret: string) => createHmac('sha256', secret).update(orders).digest('base64url');

/** The message's headers with its orders added. Undefined once it has been passed on too often. */
export function withOrders(message: Message, to: Profile, event: string, secret: string): Headers | undefined {
  const { request, submitted, delivery, copies, priority, orderKey, sticky, aliveMs, expiresAt, headers } = message;
  const hops = Math.max(Number(headers[HOPS_HEADER]) || 0, 0) + 1;
  if (hops > MAX_HOPS) return undefined;
  const orders = JSON.stringify({
    to,
    event,
    request,
    submitted,
    delivery,
    copies,
    priority,
    orderKey,
    // The other server takes all relayed mail for one user's, so the key has to keep the users apart.
    sticky: sticky && sealOf(JSON.stringify([message.from.user, sticky]), secret),
    aliveMs,
    expiresAt,
  } satisfies Orders);
  return { ...headers, [HOPS_HEADER]: hops, [ORDERS_HEADER]: orders, [SEAL_HEADER]: sealOf(orders, secret) };
}

export const isSealed = (headers: Headers): boolean => SEAL_HEADER in headers;

/** Throws if the orders are not the router's own. */
export function readOrders(all: Headers, secret: string): Orders & { headers: Headers } {
  const { [ORDERS_HEADER]: orders, [SEAL_HEADER]: seal, ...headers } = all;
  if (typeof orders !== 'string' || seal !== sealOf(orders, secret))
    throw new ReflexError('FORBIDDEN', 'no route has sent this message here', { expose: true });
  return { ...(JSON.parse(orders) as Orders), headers };
}
