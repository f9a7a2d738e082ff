import assert from 'node:assert/strict';
import { once } from 'node:events';
import { held } from '../broker/support.js';
import { startNode } from '../support/processes.js';
import { useReflexRig } from '../support/reflexes.js';
import { bodies, eventually, nextState, range, refused } from '../support/rig.js';
import { never } from './support.js';

describe('a running message', () => {
  const rig = useReflexRig();
  const worker = (handler, settings, options) => rig.receiver('worker', 'job', { handler, ...settings }, options);

  /** Connects through a proxy, which `cut` breaks until `heal`. */
  async function linked(connect) {
    const proxy = await rig.proxy();
    const service = await connect({ servers: proxy.url });
    return Object.assign(service, {
      async cut() {
        proxy.refuse();
        proxy.cut();
        await nextState(service, 'connecting');
      },
      heal: () => (proxy.heal(), nextState(service, 'open')),
      proxy,
    });
  }

  for (const disconnect of [undefined, 'failure']) {
    it(`stays with its worker through a broken link, with disconnect: ${disconnect}`, async () => {
      await rig.server({ limits: { requestGraceMs: 15_000 } });
      const handler = held('done');
      const first = await linked((link) => worker(handler, {}, { ...link, disconnect }));
      const shop = await rig.connect();
      const { id } = await shop.submit('worker', 'job', 'running');
      const running = await first.got.next();
      const second = await worker(undefined, {}, { priority: 1 });
      await first.cut();
      await shop.send('worker', 'job', 'later', { until: 'processed' });
      await first.heal();
      assert.deepEqual(await shop.status(id), { state: 'running', attempt: 1 });
      handler.open();
      assert.equal(await shop.result(id), 'done');
      assert.deepEqual([bodies(first.got.all), bodies(second.got.all)], [['running'], ['later']]);
      assert.equal(running.signal.aborted, false);
    });
  }

  it('keeps its place in a quota, and comes before more urgent mail when its worker returns', async () => {
    const quota = `return { quotas: [{ match: { service: 'worker' }, concurrency: 1 }] };`;
    await rig.serve({ quota }, undefined, { limits: { requestGraceMs: 15_000 } });
    const handler = held();
    const first = await linked((link) => worker(handler, {}, link));
    const shop = await rig.connect();
    const sent = shop.send('worker', 'job', 'running', { until: 'processed' });
    await first.got.next();
    const second = await worker(undefined, {}, { priority: 1 });
    await first.cut();
    await shop.send('worker', 'job', 'urgent', { priority: 9 });
    await first.heal();
    assert.deepEqual(second.got.all, []);
    handler.open();
    await sent;
    assert.equal((await second.got.next()).body, 'urgent');
    assert.equal(first.got.all.length, 1);
  });

  it('stays with its worker though its body has left the memory meanwhile', async () => {
    await rig.server({ limits: { requestGraceMs: 15_000 } });
    const handler = held('done');
    const first = await linked((link) => worker(handler, {}, link));
    const shop = await rig.connect({ name: 'shop', events: { large: {} } });
    await shop.pause('worker');
    const { id } = await shop.submit('worker', 'job', 'running');
    await shop.send('shop', 'large', 1, { delayMs: 20 });
    await shop.get({}, { timeoutMs: 5000 });
    await shop.resume('worker');
    const running = await first.got.next();
    await first.cut();
    for (const _ of range(5)) await shop.send('shop', 'large', new Uint8Array(10 * 2 ** 20));
    await first.heal();
    handler.open();
    assert.equal(await shop.result(id), 'done');
    assert.deepEqual([first.got.all.length, running.signal.aborted], [1, false]);
  });

  it('goes to another worker after the grace, and is aborted at the first when that returns', async () => {
    await rig.server({ limits: { requestGraceMs: 50 } });
    const first = await linked((link) => worker(never, {}, { ...link, reconnectTimeoutMs: 10 }));
    await first.send('worker', 'job', 1);
    const { signal } = await first.got.next();
    const second = await worker(never);
    await first.cut();
    assert.equal((await second.got.next()).attempt, 2);
    await Promise.all([once(signal, 'abort'), first.heal()]);
    assert.match(signal.reason.message, /took this message back/);
  });

  it('stays with the service whose get() took it, through a broken link', async () => {
    await rig.server({ limits: { requestGraceMs: 15_000 } });
    const box = (link) => rig.connect({ name: 'worker', events: { job: {} }, ...link });
    const [first, second] = [await linked(box), await box()];
    const { id } = await second.submit('worker', 'job', 1);
    const message = await first.get({}, { timeoutMs: 5000 });
    const other = second.get({}, { timeoutMs: 15_000 });
    await first.cut();
    await first.heal();
    await eventually(async () => (await first.status(id)).state === 'running');
    await message.ack('done');
    assert.equal(await second.result(id), 'done');
    await second.send('worker', 'job', 2);
    assert.equal((await other).body, 2);
  });

  it('stays with a worker that blocks its event loop, past the end of its registration', async () => {
    await rig.server({ heartbeatMs: 100, limits: { requestGraceMs: 500 } });
    const blocking = startNode(new URL('blocking-worker.js', import.meta.url), [rig.main.url]);
    rig.later(() => blocking.kill());
    await blocking.logged(({ msg }) => msg === 'ready');
    const shop = await rig.connect();
    const { id } = await shop.submit('worker', 'job', 2500);
    await blocking.logged(({ msg }) => msg === 'running');
    const second = await worker();
    await eventually(async () => (await shop.services('worker')).length === 1);
    assert.equal(await shop.result(id), 'done');
    assert.deepEqual(second.got.all, []);
  });

  for (const { what, settings, options } of [
    { what: 'timeoutMs', settings: { timeoutMs: 1000 } },
    { what: 'aliveMs', options: { aliveMs: 300 } },
  ]) {
    it(`leaves a silent worker at its ${what}`, async () => {
      await rig.server({ heartbeatMs: 100, limits: { requestGraceMs: 50 } });
      const first = await linked((link) => worker(never, settings, link));
      await first.send('worker', 'job', 1, options);
      await first.got.next();
      const second = await worker();
      first.proxy.blackhole();
      assert.equal((await second.got.next()).attempt, 2);
    });
  }

  for (const verb of ['submit', 'request']) {
    it(`keeps its reply to a ${verb} when a second link of its worker replaces the first, unnoticed`, async () => {
      const slowFirstHello = `let count = 0;
        return { onConnect: async () => (count++ === 0 && (await probe.gate('hello')), { user: 'ann' }) };`;
      await rig.serve({ slowFirstHello });
      const [slow, quick] = [await rig.proxy(), await rig.proxy()];
      const handler = held('done');
      const { got } = await worker(handler, {}, { servers: [slow.url, quick.url] });
      const shop = await rig.connect();
      const sent = shop[verb]('worker', 'job', 1);
      await got.next();
      quick.halfOpen();
      handler.open();
      rig.gate('hello').resolve();
      assert.equal(await (verb === 'submit' ? shop.result((await sent).id) : sent), 'done');
      assert.equal(got.all.length, 1);
    });
  }

  it('is not said to have failed when only its reply is lost', async () => {
    await rig.server();
    const reply = { type: 'string' };
    const first = await worker(() => 5, { reply });
    const { id } = await first.submit('worker', 'job', 1);
    await refused(first.result(id), 'HANDLER_FAILED', /reply must be string/);
    await first.redrive({ id });
    assert.equal((await refused(first.result(id), 'DISCONNECTED', /its reply is lost/)).outcome, 'unknown');
  });
});
