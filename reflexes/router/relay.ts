import type { EventOptions, Headers, Profile, SendOptions, Service } from 'reflexmq';
import { HOPS_HEADER, MAX_HOPS, type Message, type MessageChange, ReflexError, type Rejection } from 'reflexmq/reflex';

/**
 * Mail for another server waits here like any other, as mail for an event of the router's own service. Its handler
 * passes it on, so it is acknowledged here only once it is accepted there.
 */
export const RELAY = 'relay ';
const ORDERS_HEADER = 'reflexmq-relay';

interface Orders extends Pick<SendOptions, 'delivery' | 'copies' | 'priority' | 'orderKey'> {
  to: Profile;
  event: string;
  request: boolean;
  expiresAt?: number;
}

export const relayEvent = (server: string | number): string => RELAY + JSON.stringify(server);
export const serverOf = (event: string): string | number => JSON.parse(event.slice(RELAY.length)) as string | number;

export function toRelay(
  message: Message,
  router: string,
  server: string | number,
  to: Profile,
  event: string,
): { change: MessageChange } | Rejection {
  const { request, delivery, copies, priority, orderKey, expiresAt, headers } = message;
  const hops = (Number(headers[HOPS_HEADER]) || 0) + 1;
  if (hops > MAX_HOPS) return { reject: `"${event}" is in a loop: it has been passed on ${MAX_HOPS} times` };
  const orders: Orders = { to, event, request, delivery, copies, priority, orderKey, expiresAt };
  const added = { [HOPS_HEADER]: Math.max(hops, 1), [ORDERS_HEADER]: JSON.stringify(orders) };
  return { change: { to: router, event: relayEvent(server), copies: 1, headers: { ...headers, ...added } } };
}

export function relayTo(link: () => Promise<Service>): EventOptions & Required<Pick<EventOptions, 'handler'>> {
  return {
    concurrency: 1024,
    // Waiting for a link is no failure. What the other server refuses for now is tried again for about an hour.
    timeoutMs: 2 ** 48,
    retry: { attempts: 70 },
    async handler(body, message) {
      const { [ORDERS_HEADER]: encoded, ...headers } = message.headers as Headers;
      const { to, event, request, expiresAt, copies, ...options } = JSON.parse(encoded as string) as Orders;
      const service = await link();
      const ttlMs = expiresAt && expiresAt - Date.now();
      if (ttlMs !== undefined && ttlMs <= 0)
        throw new ReflexError('TIMEOUT', 'its time ran out while the other server was away');
      try {
        if (request) return await service.request(to, event, body, { ...options, headers, timeoutMs: ttlMs });
        await service.send(to, event, body, { ...options, copies, headers, ttlMs });
        return undefined;
      } catch (error) {
        const { code, message: reason, retryable } = error as ReflexError;
        throw new ReflexError(code, `server ${service.server.name} said ${code}: ${reason}`, {
          retryable: retryable || code === 'CLOSED',
        });
      }
    },
  };
}
