import { toStandardJsonSchema } from '@valibot/to-json-schema';
import { type } from 'arktype';
import { connect, type ConnectOptions, defineEvent } from 'reflexmq';
import { defineReflex } from 'reflexmq/reflex';
import { createServer } from 'reflexmq/server';
import * as v from 'valibot';
import { z } from 'zod';

const Order = z.object({ words: z.string().transform((text) => text.split(' ')), count: z.number().default(1) });
const Receipt = z.object({ total: z.number(), currency: z.string().default('EUR') });

const shop = await connect({
  name: 'shop',
  events: {
    zod: {
      schema: Order,
      reply: Receipt,
      concurrency: 2,
      handler: ({ words, count }) => ({ total: words.length * count }),
    },
    valibot: {
      schema: toStandardJsonSchema(v.object({ count: v.optional(v.number(), 1) })),
      handler: async ({ count }, message) => count.toFixed() + message.body.count.toFixed(),
    },
    arktype: {
      schema: type({ count: 'string.numeric.parse' }),
      reply: type('number'),
      handler({ count }) {
        return count;
      },
    },
    json: { schema: z.toJSONSchema(Receipt), handler: (body: { claimed: true }) => body.claimed },
    untyped: { handler: (body, { attempt }) => [body, attempt] },
    pulled: {},
  },
});
await shop.send('anybody', 'anything', 1);
await shop.addEvent('later', defineEvent({ schema: Order, handler: ({ words }) => words.join() }));
await (await createServer()).connect({ events: { e: { schema: Order, handler: ({ words }) => words.join() } } });
const options: ConnectOptions = { events: { e: { handler: (body: number) => body } } };
await connect(options);
await connect({ ...options, name: 'other' });

// @ts-expect-error: no such field
await connect({ events: { e: { schema: Order, handler: (order) => order.other } } });
// @ts-expect-error: the handler gets what the transform gives
await connect({ events: { e: { schema: Order, handler: ({ words }) => words.toUpperCase() } } });
// @ts-expect-error: wrong reply
await connect({ events: { e: { reply: Receipt, handler: () => ({ total: 'all' }) } } });
// @ts-expect-error: wrong reply
await connect({ events: { e: { schema: Order, reply: Receipt, handler: async ({ words }) => ({ total: words }) } } });
// @ts-expect-error: no such setting
await connect({ events: { e: { schema: Order, concurency: 2, handler() {} } } });
// @ts-expect-error: a JSON Schema gives no type
await connect({ events: { e: { schema: z.toJSONSchema(Receipt), handler: (body) => body.total } } });

interface Contract {
  shop: { order: { body: { words: string }; reply: { total: number } }; other: { body: number } };
}
const order = defineEvent({ schema: Order, reply: Receipt, handler: ({ words }) => ({ total: words.length }) });
await connect<Contract>({ name: 'shop', events: { order } });
// @ts-expect-error: the schema does not take the contract's body
await connect<Contract>({ name: 'shop', events: { other: order } });

export default defineReflex({
  options: Order,
  setup({ options }) {
    options satisfies { words: string[]; count: number };
    // @ts-expect-error: no such option
    options.other satisfies unknown;
    return { service: { name: 'local', events: { order } } };
  },
});
