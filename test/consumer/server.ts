import { createServer as createHttpServer } from 'node:http';
import { defineReflex } from 'reflexmq/reflex';
import { createServer, type Server } from 'reflexmq/server';
import { createTestServer } from 'reflexmq/testing';
import type { Shop } from './contract.js';

const server = await createServer({ server: createHttpServer(), path: '/mq', limits: { bodyBytes: 1024 } });
(await (await server.connect<Shop>()).request('billing', 'charge', { amount: 1 })).ok satisfies boolean;
(await createTestServer({ reflexes: [{ use: 'no-spam' }] })) satisfies Server;
// @ts-expect-error: no such limit
await createServer({ limits: { body: 1 } });

export default defineReflex({
  options: { type: 'object', properties: { word: { type: 'string', default: 'spam' } } },
  setup: ({ options, log }) => ({
    onMessage({ event }) {
      log.info({ event }, 'seen');
      if (event.includes(options.word)) return { reject: 'No spam, please' };
    },
  }),
});
