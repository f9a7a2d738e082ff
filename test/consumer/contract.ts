import { connect } from 'reflexmq';

export interface Shop {
  billing: { charge: { body: { amount: number }; reply: { ok: boolean } }; audit: { body: string } };
  screen: { price: { body: number } };
}

const shop = await connect<Shop>({ name: 'shop' });
(await shop.request('billing', 'charge', { amount: 1 })).ok satisfies boolean;
await shop.send({ name: 'billing', machine: 'a' }, 'audit', 'text');
await shop.broadcast({ type: 'screen' }, 'price', 1);
await shop.send('bill*', 'audit', 'text');

const job = await shop.submit('billing', 'charge', { amount: 1 }, { keepMs: 1000, sticky: true, aliveMs: 500 });
(await shop.result<{ ok: boolean }>(job.id)).ok satisfies boolean;
(await shop.result(job.id)).ok satisfies boolean;
// @ts-expect-error: wrong result
(await shop.result(job.id)).ok satisfies string;
await connect<Shop>({
  name: 'billing',
  events: {
    audit: {
      async handler(_text, { step }) {
        (await step('pay', 'billing', 'charge', { amount: 1 })).ok satisfies boolean;
        // @ts-expect-error: wrong result
        (await step('pay', 'billing', 'charge', { amount: 1 })).ok satisfies string;
        // @ts-expect-error: wrong body
        await step('pay', 'billing', 'charge', { amount: '1' });
        // @ts-expect-error: no such service
        await step('pay', 'biling', 'charge', { amount: 1 });
      },
    },
  },
});
(await shop.status(job.id)).state satisfies 'waiting' | 'running' | 'done' | 'failed';
await shop.request({ names: ['billing'] }, 'charge', { amount: 1 }, { direct: true, onProgress: () => {} });

// @ts-expect-error: wrong body
await shop.submit('billing', 'charge', { amount: '1' });
// @ts-expect-error: only a request can be direct
await shop.submit('billing', 'charge', { amount: 1 }, { direct: true });
// @ts-expect-error: only a job has a result to keep
await shop.send('billing', 'audit', 'text', { keepMs: 1000 });
// @ts-expect-error: no such service
await shop.send('biling', 'charge', { amount: 1 });
// @ts-expect-error: no such event
await shop.send('billing', 'chrage', { amount: 1 });
// @ts-expect-error: another service's event
await shop.send('billing', 'price', 1);
// @ts-expect-error: wrong body
await shop.send('billing', 'charge', { amount: '1' });
// @ts-expect-error: another event's body
await shop.broadcast({ type: 'screen' }, 'price', 'text');
// @ts-expect-error: wrong reply
(await shop.request('billing', 'charge', { amount: 1 })).ok satisfies string;

await connect<Shop>({ name: 'billing', events: { charge: { handler: ({ amount }) => ({ ok: amount > 0 }) } } });
// A handler of an event without a reply may end in any expression.
const seen: string[] = [];
await connect<Shop>({ name: 'billing', events: { audit: { handler: (text) => seen.push(text) } } });
await connect<Shop>({ name: 'billing', events: { audit: { handler: async (text) => seen.push(text) } } });

// @ts-expect-error: the handler returns the wrong reply
await connect<Shop>({ name: 'billing', events: { charge: { handler: () => ({ ok: 'yes' }) } } });
// @ts-expect-error: the handler takes the wrong body
await connect<Shop>({ name: 'billing', events: { charge: { handler: (_body: string) => ({ ok: true }) } } });
// @ts-expect-error: the handler needs more than the body has
await connect<Shop>({ name: 'billing', events: { charge: { handler: (body: { amount: 1; ok: true }) => body } } });
// @ts-expect-error: another service's event
await connect<Shop>({ name: 'screen', events: { charge: {} } });

// A name stands for those under it.
declare const user: string;
await connect<Shop>({ name: `screen/${user}`, events: { price: { handler: (price) => price.toFixed() } } });
await connect<Shop, 'screen'>({ name: `screen/${user}`, events: { price: {} } });
await shop.send(`screen/${user}`, 'price', 1);
// @ts-expect-error: another service's event
await shop.send(`screen/${user}`, 'audit', 'text');
// @ts-expect-error: another service's event
await shop.send({ name: `screen/${user}` }, 'audit', 'text');
// @ts-expect-error: no such service
await shop.send(`scren/${user}`, 'price', 1);
// A contract may also spell such names out.
type Chat = Record<`web-${string}`, { say: { body: string } }>;
const chat = await connect<Chat>({ name: `web-${user}`, events: { say: { handler: (text) => text.trim() } } });
await chat.send(`web-${user}`, 'say', 'hello');

const billing = await connect<Shop, 'billing'>({ name: 'billing', events: { audit: {} } });
(await billing.get({ event: 'audit' }))?.body satisfies string | undefined;
const any = await billing.get();
if (any?.event === 'charge') await any.ack({ ok: any.body.amount > 0 });
// @ts-expect-error: wrong reply
if (any?.event === 'charge') await any.ack({ ok: 1 });
// @ts-expect-error: another service's event
await billing.addEvent('price', {});
// @ts-expect-error: wrong reply
await billing.addEvent('charge', { handler: () => 1 });
