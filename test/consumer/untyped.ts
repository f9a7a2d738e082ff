// The client as it is used without a contract.
import { connect, ReflexError, type ServiceInfo } from 'reflexmq';

const [schema, reply, body] = [{ type: 'object' }, true, { amount: 1 }];

const billing = await connect({
  servers: 'ws://127.0.0.1:7600',
  name: 'billing',
  key: 'billing-1',
  token: async () => 'token',
  events: {
    charge: {
      schema,
      reply,
      concurrency: 8,
      retry: { attempts: 5, backoffMs: 200 },
      timeoutMs: 30_000,
      handler: async (_body, message) => ({ ok: !message.signal.aborted }),
    },
    audit: {},
  },
});
const shop = await connect({ servers: { list: 'servers.lst' } });

const { id } = await shop.send('billing', 'charge', body);
(await shop.broadcast({ type: 'screen' }, 'price', body)).copies satisfies number;
await shop.request('billing', 'charge', body, { timeoutMs: 5000 });

await billing.envelopes({ event: 'audit' });
const message = await billing.get({ event: 'audit' }, { timeoutMs: 1000 });
await message?.ack();
await message?.nack('reason');

await billing.addEvent('refund', { handler: (refund: { amount: number }) => refund.amount });
await billing.send('anybody', 'anything', undefined);
await billing.removeEvent('refund');
await billing.update({ status: 'inactive', properties: { rooms: ['red'] } });
(await shop.services({ name: 'bill*' })) satisfies ServiceInfo[];
await shop.clear(id);
shop.on('state', (state) => state.is === 'open' && state.server.name);
shop.on('error', (error) => error instanceof ReflexError && error.retryable);
await billing.close();

// @ts-expect-error: no such delivery
await shop.send('billing', 'charge', body, { delivery: 'durable' });
// @ts-expect-error: no such option
await connect({ nmae: 'billing' });
