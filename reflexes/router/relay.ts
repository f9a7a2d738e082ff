import type { Sent, Service } from 'reflexmq';
import { type LocalService, ReflexError } from 'reflexmq/reflex';
import type { ServerConnection } from './server-connection.js';
import { readOrders } from './orders.js';

/** The event whose handler passes mail on, so that it is acknowledged here only once it is accepted there. */
export function relayTo(link: () => ServerConnection, secret: string): LocalService['events'][string] {
  return {
    concurrency: 1024,
    // Waiting for a link is no failure. What the other server refuses for now is tried again for about an hour.
    timeoutMs: 2 ** 48,
    retry: { attempts: 70 },
    handler(body, message) {
      const { to, event, request, submitted, expiresAt, copies, ...options } = readOrders(message.headers, secret);
      const signal = request ? message.signal : undefined;
      const pass = async (service: Service) => {
        const ttlMs = expiresAt === undefined ? undefined : expiresAt - Date.now();
        if (ttlMs !== undefined && ttlMs <= 0)
          throw new ReflexError('TIMEOUT', 'its time ran out while the other server was away', { expose: true });
        try {
          if (request)
            return await service.request(to, event, body, {
              ...options,
              timeoutMs: ttlMs,
              signal,
              onProgress: message.progress,
            });
          if (submitted)
            return await resultOf(
              service,
              await service.submit(to, event, body, { idempotencyKey: message.id, ...options, ttlMs }),
            );
          return await service.send(to, event, body, { ...options, copies, ttlMs });
        } catch (error) {
          const refusal = error as ReflexError;
          throw new ReflexError(
            refusal.handlerCode ?? refusal.code,
            `server ${service.server.name} said ${refusal.code}: ${refusal.message}`,
            // The other server may show a handler's error to anybody, though this one does not.
            { retryable: refusal.retryable, expose: refusal.expose || refusal.code !== 'HANDLER_FAILED' },
          );
        }
      };
      return link().use(pass, signal);
    },
  };
}

/** A job that has failed there has had its attempts, and must not be submitted again. */
function resultOf(service: Service, { id }: Sent): Promise<unknown> {
  return service.result(id).catch((error: ReflexError) => {
    throw service.state.is === 'closed' ? error : Object.assign(error, { retryable: false });
  });
}
