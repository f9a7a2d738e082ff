import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from 'reflexmq';
import { Arrivals, bodies, gate, listen, nextState, range, refused, useRig } from '../support/rig.js';
import { sever } from './helpers.js';

describe('a client whose link breaks', () => {
  const rig = useRig();

  async function behindProxy(settings, serverOptions) {
    await rig.server(serverOptions);
    const proxy = await rig.proxy();
    const worker = await rig.receiver('worker', 'job', settings, { servers: proxy.url });
    return { proxy, worker, sender: await rig.connect() };
  }

  it('resumes when it is cut right after registering', async () => {
    const { proxy, worker, sender } = await behindProxy();
    const { id } = worker;
    proxy.cut();
    await nextState(worker, 'open');
    await sender.send('worker', 'job', 1);
    assert.equal((await worker.got.next()).body, 1);
    assert.equal(worker.id, id);
  });

  it('takes over at once from a socket that still looks open', async () => {
    const { proxy, worker, sender } = await behindProxy({ handler: () => 'done' }, { heartbeatMs: 600_000 });
    proxy.cutClientSide();
    await nextState(worker, 'open');
    assert.equal(await sender.request('worker', 'job', 1), 'done');
    assert.equal((await sender.services('worker')).length, 1);
  });

  it('handles nothing twice when it is cut during a replay, and new mail does not overtake old', async () => {
    const { proxy, worker, sender } = await behindProxy({ handler: (n) => n % 500 === 100 && proxy.cut() });
    sever(proxy);
    await Promise.all(range(1500).map((n) => sender.send('worker', 'job', n)));
    proxy.heal();
    await worker.got.next();
    await Promise.all(range(500, 1500).map((n) => sender.send('worker', 'job', n)));
    await sender.send('worker', 'job', 2000, { until: 'processed' });
    assert.deepEqual(bodies(worker.got.all), range(2001));
  });

  for (const direction of ['toServer', 'toClient']) {
    it(`sends each message once and in order after losing traffic ${direction}`, async () => {
      const { proxy, worker: sender } = await behindProxy();
      const ledger = await rig.receiver('ledger', 'entry');
      proxy.halfOpen(direction);
      const sends = range(50).map((n) => sender.send('ledger', 'entry', n));
      if (direction === 'toClient') await ledger.got.take(50);
      proxy.cut();
      sends.push(sender.send('ledger', 'entry', 50, { until: 'processed' }));
      const ids = (await Promise.all(sends)).map(({ id }) => id);
      assert.deepEqual(bodies(ledger.got.all), range(51));
      assert.deepEqual(
        ledger.got.all.map(({ id }) => id),
        ids,
      );
    });
  }

  it('gets the refusal and the reply that went down with the link', async () => {
    const { proxy, worker: caller } = await behindProxy();
    const echo = await rig.receiver('echo', 'echo', { handler: (body) => body });
    await caller.request('echo', 'echo', 0);
    proxy.halfOpen('toClient');
    const refusal = refused(caller.send('nobody', 'echo', 1), 'NO_ADDRESSEE');
    const reply = caller.request('echo', 'echo', 2);
    await echo.got.take(2);
    proxy.cut();
    await refusal;
    assert.equal(await reply, 2);
    assert.equal(echo.got.all.length, 2);
  });

  it('notices silence within the heartbeat limit, and so does the server', async () => {
    const { proxy, worker, sender } = await behindProxy({}, { heartbeatMs: 500 });
    const changes = new Arrivals();
    await sender.watch('worker', changes.push);
    proxy.blackhole();
    assert.match((await nextState(worker, 'connecting')).reason.message, /missed 3 heartbeats/);
    await changes.find(({ service }) => service?.connected === false);
    proxy.heal();
    await nextState(worker, 'open');
  });

  it('stays connected through heartbeats with no traffic', async () => {
    const { proxy, worker } = await behindProxy({}, { heartbeatMs: 500 });
    const states = listen(worker, 'state');
    await sleep(3000);
    assert.deepEqual([states.all, proxy.accepted], [[], 1]);
  });

  it('gives a watch a new snapshot, and keeps a changed declaration', async () => {
    const { proxy, worker, sender } = await behindProxy();
    const changes = new Arrivals();
    await worker.watch('nobody', changes.push);
    await worker.addEvent('late', { handler: () => 'here' });
    proxy.cut();
    assert.deepEqual(
      (await changes.take(2)).map(({ is }) => is),
      ['snapshot', 'snapshot'],
    );
    assert.equal(await sender.request('worker', 'late', 1), 'here');
  });

  it('has its service from connect() before waiting mail reaches a handler', async () => {
    const sender = await rig.connect();
    await sender.send('worker', 'job', 1, { delivery: 'persistent' });
    const seen = gate();
    const handler = (_body, { attempt }) => seen.resolve([worker.state.is, attempt]);
    const worker = await connect({ servers: rig.main.url, name: 'worker', events: { job: { handler } } });
    rig.later(() => worker.close({ timeoutMs: 0 }));
    assert.deepEqual(await seen, ['open', 1]);
  });

  it('keeps mail and the registration of its warm receiver through a kill -9 of the server', async () => {
    const first = await rig.process();
    const [toWorker, toSender] = [await rig.proxy(), await rig.proxy()];
    const worker = await rig.receiver('worker', 'job', {}, { servers: toWorker.url });
    const sender = await rig.connect({ servers: toSender.url });
    sever(toWorker);
    await sender.send('worker', 'job', 0);
    const processed = sender.send('worker', 'job', 1, { until: 'processed' });
    await sender.saved();
    await first.kill();
    const second = await rig.process({ data: first.data });
    for (const proxy of [toWorker, toSender]) proxy.retarget(second.url);
    await sender.send('worker', 'job', 2);
    const [{ id, connected }] = await sender.services('worker');
    assert.deepEqual([id, connected], [worker.id, false]);
    toWorker.heal();
    assert.deepEqual(bodies(await worker.got.take(3)), [0, 1, 2]);
    await processed;
  });
});
