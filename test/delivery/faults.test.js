import assert from 'node:assert/strict';
import { ReflexError } from 'reflexmq';
import { openLmdb } from '../../dist/server/store/lmdb.js';
import { temporaryFolder } from '../support/processes.js';
import { useReflexRig } from '../support/reflexes.js';
import { eventually, gate, nextState, range, refused } from '../support/rig.js';

describe('mail next to a fault', () => {
  const rig = useReflexRig();
  const patient = { limits: { requestGraceMs: 15_000 } };
  const worker = (handler, options) => rig.receiver('worker', 'job', { handler }, options);
  const box = (options, job = {}) => rig.connect({ name: 'worker', events: { job }, ...options });

  /** Connects through a proxy, which `cut` breaks until `heal`. */
  async function linked(connect) {
    const proxy = await rig.proxy();
    const service = await connect({ servers: proxy.url });
    return Object.assign(service, {
      cut: () => (proxy.refuse(), proxy.cut(), nextState(service, 'connecting')),
      heal: () => (proxy.heal(), nextState(service, 'open')),
    });
  }

  describe('a handler whose link breaks and is back in time', () => {
    it('runs on past the ttlMs that it started within', async () => {
      await rig.server(patient);
      const finish = gate();
      const first = await linked((link) => worker(() => finish, link));
      const shop = await rig.connect({ name: 'shop', events: { never: {} } });
      const { id } = await shop.submit('worker', 'job', 1, { ttlMs: 500 });
      await first.got.next();
      await refused(shop.send('shop', 'never', 1, { ttlMs: 500, until: 'processed' }), 'TIMEOUT');
      await first.cut();
      await first.heal();
      finish.resolve('done');
      assert.equal(await shop.result(id), 'done');
    });

    it('keeps its message under an async onDeliver, though it takes no new mail', async () => {
      await rig.serve({ slow: 'return { async onDeliver() {} };' }, undefined, patient);
      const finish = gate();
      const first = await linked((link) => worker(() => finish, link));
      const shop = await rig.connect();
      const { id } = await shop.submit('worker', 'job', 1);
      await first.got.next();
      await worker(() => 'second');
      await shop.pause({ id: first.id });
      await first.cut();
      await first.heal();
      finish.resolve('first');
      assert.equal(await shop.result(id), 'first');
    });

    it('still reports its progress', async () => {
      await rig.server(patient);
      const first = await linked((link) => worker(gate, link));
      const { id } = await first.submit('worker', 'job', 1);
      const { progress } = await first.got.next();
      await first.cut();
      await first.heal();
      await first.status(id);
      progress('half');
      assert.equal((await first.status(id)).progress, 'half');
    });
  });

  describe('what get() has taken', () => {
    it('costs one attempt, and no more, when its service is back too late', async () => {
      await rig.server({ limits: { requestGraceMs: 50 } });
      const first = await linked((link) => box(link, { retry: { attempts: 2 } }));
      const shop = await rig.connect();
      const { id } = await shop.submit('worker', 'job', 1);
      await first.get({}, { timeoutMs: 5000 });
      await first.cut();
      await eventually(async () => (await shop.status(id)).state === 'waiting');
      await first.heal();
      for (const _ of range(3)) await first.send('worker', 'job', 2, { delayMs: 60_000 });
      assert.deepEqual(
        (await first.deadLetters()).map(({ reason }) => reason.message),
        [],
      );
      assert.equal((await first.get({}, { timeoutMs: 5000 })).attempt, 2);
    });

    it('keeps its place in a quota when its service returns', async () => {
      const quota = `return { quotas: [{ match: { service: 'worker' }, concurrency: 1 }] };`;
      await rig.serve({ quota }, undefined, patient);
      const [first, second] = [await linked(box), await box()];
      const { id } = await second.submit('worker', 'job', 'running');
      const message = await first.get({}, { timeoutMs: 5000 });
      await second.send('worker', 'job', 'next');
      second.get({}, { timeoutMs: 15_000 }).catch(() => {});
      await first.cut();
      await first.heal();
      await first.status(id);
      assert.equal((await first.status(id)).state, 'running');
      await message.ack();
    });

    it('stays with a paused service that returns', async () => {
      await rig.server(patient);
      const first = await linked(box);
      const { id } = await first.submit('worker', 'job', 1);
      const message = await first.get({}, { timeoutMs: 5000 });
      await first.pause({ id: first.id });
      await first.cut();
      await first.heal();
      await first.status(id);
      await message.ack('done');
      assert.equal(await first.result(id), 'done');
    });

    it('is settled by calls that were made while the link was down, even just before close()', async () => {
      await rig.server(patient);
      const [first, shop] = [await linked(box), await rig.connect()];
      const jobs = [await shop.submit('worker', 'job', 1), await shop.submit('worker', 'job', 2)];
      const [good, bad] = [await first.get({}, { timeoutMs: 5000 }), await first.get({}, { timeoutMs: 5000 })];
      await first.cut();
      const calls = [good.ack('done'), bad.nack(Object.assign(new Error('no use'), { retryable: false }))];
      await Promise.all([...calls, first.close(), first.heal()]);
      assert.equal(await shop.result(jobs[0].id), 'done');
      await refused(shop.result(jobs[1].id), 'HANDLER_FAILED', /no use/);
    });

    it('cannot be acknowledged once the server has taken it back', async () => {
      await rig.server({ limits: { requestGraceMs: 50 } });
      const [first, shop] = [await linked(box), await rig.connect()];
      const { id } = await shop.submit('worker', 'job', 1);
      const message = await first.get({}, { timeoutMs: 5000 });
      await first.cut();
      await eventually(async () => (await shop.status(id)).state === 'waiting');
      await Promise.all([refused(message.ack(), 'DISCONNECTED', /took this message back/), first.heal()]);
    });

    it('is handed out again, at no cost, if it never arrived', async () => {
      await rig.server(patient);
      const proxy = await rig.proxy();
      const [first, shop] = [await box({ servers: proxy.url }), await rig.connect()];
      const { id } = await shop.submit('worker', 'job', 1);
      proxy.halfOpen('toClient');
      const taken = first.get({}, { timeoutMs: 10_000 });
      await eventually(async () => (await shop.status(id)).state === 'running');
      proxy.heal();
      assert.equal((await taken).attempt, 1);
    });

    it('can all be acknowledged once its service has returned', async () => {
      await rig.server(patient);
      const first = await linked(box);
      const messages = [];
      for (const n of range(50)) {
        await first.send('worker', 'job', n);
        messages.push(await first.get({}, { timeoutMs: 5000 }));
      }
      await first.cut();
      await first.heal();
      await Promise.all(messages.map((message) => message.ack()));
    });
  });

  it('rejects an awaited broadcast whose copies are all either refused by a reflex or without room', async () => {
    const hide = `return { onDeliver: ({ body }) => (body === 'news' ? { reject: 'no' } : undefined) };`;
    await rig.serve({ hide }, undefined, { limits: { queueMessages: 1 } });
    const full = await box();
    await worker();
    await full.send({ id: full.id }, 'job', 'filler');
    await assert.rejects(full.broadcast('worker', 'job', 'news', { until: 'processed', delivery: 'guaranteed' }), {
      code: /^(REJECTED|CAPACITY_EXCEEDED)$/,
    });
  });

  it('gets the reply of a job from its worker again, if the store had no room for it before a restart', async () => {
    const data = temporaryFolder();
    const store = openLmdb(data);
    const isLarge = ({ value }) => value?.length > 100_000;
    const commit = (batch, epoch) =>
      batch.some(isLarge)
        ? Promise.reject(new ReflexError('STORE_FAILED', 'the disk is full'))
        : store.commit(batch, epoch);
    const server = await rig.server({ data, journal: { ...store, commit } });
    const service = await worker((size) => 'x'.repeat(size));
    const { id } = await service.submit('worker', 'job', 200_000);
    await server.logs.find(({ msg }) => msg === 'the store refuses writes');
    for (const size of [1, 2]) await service.result((await service.submit('worker', 'job', size)).id);
    const back = nextState(service, 'open');
    await server.close();
    await rig.server({ data, port: server.port });
    await back;
    assert.equal((await service.result(id)).length, 200_000);
  });

  it('says that a broadcast was processed, though its last copy is kept from its receiver after a restart', async () => {
    const hide = `return { onDeliver: (_, { name }) => (name === 'hidden' ? { reject: 'no' } : undefined) };`;
    await rig.serve({ hide });
    const shown = await rig.receiver('shown', 'job');
    const hidden = await rig.connect({ name: 'hidden', key: 'h', events: { job: {} } });
    const sent = shown.broadcast({}, 'job', 1, { until: 'processed', delivery: 'guaranteed' });
    await shown.got.next();
    await shown.send('shown', 'job', 2, { until: 'processed' });
    await Promise.all([nextState(hidden, 'open'), nextState(shown, 'open'), rig.restart()]);
    await Promise.all([hidden.get(), sent]);
  });

  it('lets the handler of a service that is closing finish, through a broken link', async () => {
    await rig.server(patient);
    const finish = gate();
    const first = await linked((link) => worker(() => finish, link));
    const shop = await rig.connect();
    const { id } = await shop.submit('worker', 'job', 1);
    await first.got.next();
    await worker(() => 'second');
    await first.cut();
    const closed = first.close();
    finish.resolve('first');
    void first.heal();
    await closed;
    assert.equal(await shop.result(id), 'first');
  });

  it("keeps the texts of dead letters' errors within limits.memoryBytes", async () => {
    const memoryBytes = 200_000;
    await rig.server({ limits: { memoryBytes } });
    const service = await worker((n) => {
      throw Object.assign(new Error(`${n}`.padEnd(4000, '.')), { retryable: false });
    });
    await Promise.allSettled(range(200).map((n) => service.send('worker', 'job', n, { until: 'processed' })));
    const letters = await service.deadLetters({ limit: 200 });
    const kept = letters.reduce((sum, { reason, error }) => sum + reason.message.length + error.message.length, 0);
    assert.equal(letters.length, 200);
    assert.ok(kept <= memoryBytes, `${kept} characters are kept`);
  });
});
