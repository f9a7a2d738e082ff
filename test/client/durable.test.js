import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { connect, purgeOutbox } from 'reflexmq';
import { bodies, listen, nextState, range, refused, useRig } from '../support/rig.js';
import { useScratch } from '../support/scratch.js';
import { authenticating, play, sever } from './helpers.js';

describe('an outbox in a directory', () => {
  const rig = useRig();
  const { path } = useScratch();

  async function start(serverOptions, more) {
    await rig.server(serverOptions);
    const proxy = await rig.proxy();
    return { proxy, options: { servers: proxy.url, key: 'k', outbox: { directory: path('outbox') }, ...more } };
  }

  /** Leaves one unconfirmed send in the outbox. */
  async function strand({ proxy, options }, ...send) {
    const sender = await rig.connect(options);
    sever(proxy);
    await nextState(sender, 'connecting');
    const failed = refused(sender.send(...send), 'CLOSED');
    await sender.close({ timeoutMs: 0 });
    assert.equal((await failed).outcome, 'unknown');
    proxy.heal();
  }

  for (const [direction, what] of [
    ['toServer', 'never arrived'],
    ['toClient', 'arrived unconfirmed'],
  ]) {
    it(`delivers sends that ${what} once, before new ones, after a kill -9`, async () => {
      const { proxy, options } = await start();
      const worker = await rig.receiver('worker', 'job');
      const first = play(rig, 'sender', options);
      await first.said('connected');
      proxy.halfOpen(direction);
      first.child.send(range(300));
      await first.said('saved');
      await first.kill();
      const second = await rig.connect(options);
      await second.send('worker', 'job', 300, { until: 'processed' });
      assert.deepEqual(bodies(worker.got.all), range(301));
    });
  }

  it('does not run again what a killed receiver had handled but not acknowledged', async () => {
    const { proxy, options } = await start();
    const sender = await rig.connect();
    const first = play(rig, 'receiver', options);
    await first.said('connected');
    proxy.halfOpen('toServer');
    const processed = sender.send('worker', 'job', 1, { until: 'processed' });
    await first.said('saved 1');
    await first.kill();
    proxy.heal();
    const second = await rig.receiver('worker', 'job', {}, options);
    await processed;
    await sender.send('worker', 'job', 2, { until: 'processed' });
    assert.deepEqual(bodies(second.got.all), [2]);
  });

  it('never takes the sends of a restarted sender for resends', async () => {
    const { options } = await start();
    const worker = await rig.receiver('worker', 'job');
    for (const [n, delivery] of ['guaranteed', 'transient', 'transient', 'guaranteed'].entries()) {
      const sender = await rig.connect(options);
      await sender.send('worker', 'job', n, { delivery, until: 'processed' });
      await sender.close();
    }
    assert.deepEqual(bodies(worker.got.all), range(4));
  });

  it('keeps the bytes and options of a send', async () => {
    const setup = await start();
    const worker = await rig.receiver('worker', 'job');
    await strand(setup, { name: 'work*' }, 'job', { bytes: Uint8Array.of(1, 2) }, { headers: { a: 1 }, ttlMs: 60_000 });
    await rig.connect(setup.options);
    const { body, headers, to } = await worker.got.next();
    assert.deepEqual([[...body.bytes], headers, to], [[1, 2], { a: 1 }, { name: 'work*' }]);
  });

  it("reports an earlier process's send that is refused", async () => {
    const setup = await start({ limits: { arrivalGraceMs: 1 } });
    await strand(setup, 'nobody', 'job', 1);
    const { to, reason } = await listen(await rig.connect(setup.options), 'undeliverable').next();
    assert.deepEqual([to, reason.code], ['nobody', 'NO_ADDRESSEE']);
  });

  it("reports an earlier process's send that expires before a server is reached", async () => {
    const setup = await start();
    await strand(setup, 'nobody', 'job', 1, { ttlMs: 2000 });
    const token = () => new Promise((resolve) => setTimeout(resolve, 2050, ''));
    const { id, reason } = await listen(await rig.connect({ ...setup.options, token }), 'undeliverable').next();
    assert.deepEqual([reason.code, reason.outcome], ['TIMEOUT', 'unknown']);
    assert.match(id, /^\w{20}/);
  });

  it('is created by the first stored message, and needs a key', async () => {
    const { options } = await start();
    await refused(connect({ ...options, key: undefined }), 'INVALID_ARGUMENT', /needs a "key"/);
    const service = await rig.receiver('worker', 'job', {}, options);
    await service.request('worker', 'job', 1);
    await service.saved();
    assert.equal(existsSync(path('outbox')), false);
    await service.send('worker', 'job', 2);
    await service.close();
    assert.equal(existsSync(path('outbox')), true);
  });

  it('is locked to one process, which a refused one does not disturb', async () => {
    const { options } = await start();
    const worker = await rig.receiver('worker', 'job');
    const owner = play(rig, 'sender', options);
    await owner.said('connected');
    owner.child.send([1]);
    await owner.said('saved');
    await refused(connect(options), 'OUTBOX_FAILED', /in use/);
    await refused(purgeOutbox(options.outbox), 'OUTBOX_FAILED', /in use/);
    owner.child.send([2]);
    assert.deepEqual(bodies(await worker.got.take(2)), [1, 2]);
  });

  it('is not written by a client that started before another one created it', async () => {
    const setup = await start();
    const worker = await rig.receiver('worker', 'job');
    const early = await rig.connect({ ...setup.options, servers: rig.main.url, key: 'early' });
    await strand(setup, 'worker', 'job', 'kept');
    const errors = listen(early, 'error');
    await early.send('worker', 'job', 'early');
    assert.match((await errors.next()).message, /belongs to a client that created it/);
    await early.close();
    await rig.connect(setup.options);
    assert.deepEqual(bodies(await worker.got.take(2)), ['early', 'kept']);
  });

  it('refuses another key, other servers and another user, and keeps its mail', async () => {
    const setup = await start(authenticating, { token: 'ann' });
    const { options } = setup;
    const worker = await rig.receiver('worker', 'job', {}, { token: 'ann' });
    await strand(setup, 'worker', 'job', 1);
    await refused(connect({ ...options, key: 'other' }), 'OUTBOX_FAILED', /the key "k"/);
    await refused(connect({ ...options, servers: rig.main.url }), 'OUTBOX_FAILED', /other servers/);
    await refused(connect({ ...options, token: 'bob' }), 'OUTBOX_FAILED', /another user/);
    const visitor = play(rig, 'visitor', { ...options, token: 'bob:600000' });
    await visitor.said('OUTBOX_FAILED');
    assert.equal((await visitor.exited).code, 0);
    await rig.connect(options);
    assert.equal((await worker.got.next()).from.user, 'ann');
  });

  it('can be purged, with its sends', async () => {
    const setup = await start();
    const worker = await rig.receiver('worker', 'job');
    await strand(setup, 'worker', 'job', 'purged');
    await purgeOutbox(setup.options.outbox);
    assert.equal(existsSync(path('outbox')), false);
    await purgeOutbox(setup.options.outbox);
    await (await rig.connect(setup.options)).send('worker', 'job', 'new');
    assert.equal((await worker.got.next()).body, 'new');
  });
});
