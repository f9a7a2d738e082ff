// The steady load of a soak. Every send that the server confirms goes into the ledger.
import assert from 'node:assert/strict';
import { Agent } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { call, get } from '../gateway/support.js';
import { upTo } from '../support/reflexes.js';

const text = 'mail '.repeat(100);
const schema = { type: 'object', properties: { n: { type: 'integer' } } };

/** An event whose handler enters each message in the ledger. */
export const recorded = ({ ledger }, work, settings = {}) => ({
  concurrency: 8,
  ...settings,
  async handler(body, { id }) {
    const reply = await work?.(body);
    ledger.end(id, 'handled');
    return reply;
  },
});

/** Resolves to a function that enters the dead letters and the mail that waits, once the load has stopped. */
export async function startTraffic(stage) {
  const { ledger, server, every } = stage;
  const shop = await stage.connect({ name: 'shop' });
  const send = async (verb, ...message) => {
    const { id } = await shop[verb](...message);
    ledger.confirm(id);
    return id;
  };
  const burst = (count, one) => Promise.all(upTo(count).map(one));

  const desk = {
    ask: { schema, concurrency: 8, handler: (body) => body },
    tick: recorded(stage),
    build: recorded(stage, ({ n }) => n),
    poison: { retry: { attempts: 2, backoffMs: 10 }, handler: () => Promise.reject(new Error('poison')) },
  };
  for (const service of await burst(2, () => stage.connect({ name: 'desk', events: desk })))
    service.on('error', ({ message }) => message.includes('poison') || stage.surprise(`desk: ${message}`));
  await stage.connect({ name: 'worker', events: { job: recorded(stage, undefined, { schema }) } });
  await stage.connect({ name: 'slow', events: { tick: recorded(stage, () => sleep(20), { concurrency: 1 }) } });
  const archive = await stage.connect({ name: 'archive', events: { file: {} } });
  const readers = ['a', 'b'];
  for (const key of readers) {
    const handler = (_, { id }) => ledger.end(`${id} ${key}`, 'handled');
    await stage.connect({ key, type: 'reader', events: { news: { handler } } });
  }

  const transient = { delivery: 'transient' };
  every(100, '20 stored sends', (n) =>
    burst(20, (i) => {
      const options = [{ orderKey: `order-${n}` }, { delayMs: 200 }, { idempotencyKey: `once-${n}` }, { priority: 5 }];
      return send('send', 'worker', 'job', { n, text }, options[i]);
    }),
  );
  every(100, '30 transient sends', (n) => burst(30, () => send('send', 'desk', 'tick', { n, text }, transient)));
  every(100, '5 requests', (n) => burst(5, async () => assert.equal((await shop.request('desk', 'ask', { n })).n, n)));
  every(100, 'broadcasts, stored and transient', async (n) => {
    await shop.broadcast({ type: 'screen' }, 'price', { n, text }, transient);
    const { id } = await shop.broadcast({ type: 'reader' }, 'news', { n, text });
    for (const key of readers) ledger.confirm(`${id} ${key}`);
  });
  every(100, 'job with a result', async (n) => {
    assert.equal(await shop.result(await send('submit', 'desk', 'build', { n }), { timeoutMs: 30_000 }), n);
  });
  every(200, 'sticky session, ended or left idle', async (n) => {
    await burst(3, () => shop.request('desk', 'ask', { n }, { sticky: `cart-${n}` }));
    if (n % 2 === 0) await shop.endSession(`cart-${n}`);
  });
  every(1500, '50 sends to a slow receiver', (n) =>
    burst(50, (i) => send('send', 'slow', 'tick', { n }, { until: 'processed', ...(i % 2 === 0 && transient) })),
  );

  const agent = new Agent({ keepAlive: true });
  every(100, 'HTTP call', async (n) => {
    const { status, body } = await call(server, '/ask', { body: { n }, agent: n % 2 === 0 && agent });
    assert.deepEqual([status, body], [200, { n }]);
  });
  every(1000, 'metrics and listings', async () => {
    assert.equal((await get(server, '/metrics')).status, 200);
    await Promise.all([shop.services(), shop.admin('queues', {})]);
  });

  const filed = [];
  every(100, 'mail that waits, then is pulled or cleared', async (n) => {
    filed.push(await send('send', 'archive', 'file', { n, text }));
    if (filed.length <= 10) return;
    const id = filed.shift();
    if (n % 2 === 0 && (await shop.clear(id))) return ledger.end(id, 'cleared');
    const message = await archive.get({ id });
    await message.ack();
    ledger.end(message.id, 'handled');
  });

  const enterDeadLetters = async () => {
    const letters = await shop.deadLetters();
    for (const { id } of letters) ledger.end(id, 'dead');
    return letters;
  };
  every(1000, '5 dead letters, later purged', async (n) => {
    await Promise.all((await enterDeadLetters()).map(({ id }) => shop.purge({ id })));
    await burst(5, () => send('send', 'desk', 'poison', { n }));
  });

  return async function closeLedger() {
    agent.destroy();
    const deadline = performance.now() + 30_000;
    const isBusy = ({ event, waiting, running, delayed }) =>
      !['file', 'price'].includes(event) && waiting + running + delayed > 0;
    while ((await shop.admin('queues', { limit: 1000 })).queues.some(isBusy) && performance.now() < deadline)
      await sleep(100);
    await enterDeadLetters();
    for (const { id } of await archive.envelopes()) ledger.end(id, 'waiting');
  };
}
