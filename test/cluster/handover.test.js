import assert from 'node:assert/strict';
import { call } from '../gateway/support.js';
import { startLongJobs } from '../support/long-jobs.js';
import { eventually, gate, listen, range } from '../support/rig.js';
import { nameIn, on, PARTITIONS, useCluster } from './support.js';

describe('a planned stop in a cluster', () => {
  const rig = useCluster();
  // Beyond the test's own time limit, so a stop that waits for a job fails.
  const patient = { shutdownMs: 600_000 };
  const names = range(PARTITIONS).map((partition) => nameIn([partition]));
  const stops = { drain: (_, admin) => admin.admin('drainServer', { name: 'a' }), close: (a) => a.close() };

  for (const [how, stop] of Object.entries(stops)) {
    it(`by ${how} starts no job twice, and fails no request`, async () => {
      const [a, b] = await rig.pair(patient);
      const [fromA, fromB] = [
        [a.url, b.url],
        [b.url, a.url],
      ];
      const shop = await rig.connect({ servers: fromA });
      const finishAtA = await startLongJobs(rig, shop, names, [fromA, fromA]);
      const others = range(PARTITIONS).map((partition) => nameIn([partition], 'other'));
      const finishAtB = await startLongJobs(rig, shop, others, [fromB, fromB]);
      let going = true;
      const ask = async (name) => {
        for (let n = 0; going; n++) assert.equal(await shop.request(name, 'quick', n), n);
      };
      const move = async () => {
        await stop(a, await rig.connect(on(b)));
        await rig.settled(b, ['b']);
        going = false;
      };
      await Promise.all([...[...names, ...others].map(ask), move()]);
      await Promise.all([finishAtA(), finishAtB()]);
    });
  }

  it("is not noticed by another server's worker, whether it was handed its job or took it", async () => {
    const [a, b] = await rig.pair(patient);
    const [name, go] = [nameIn(a.partitions), gate()];
    const worker = await rig.receiver(name, 'job', { handler: () => go }, on(b));
    await worker.addEvent('taken', {});
    const states = listen(worker, 'state');
    const shop = await rig.connect(on(b));
    const jobs = [await shop.submit(name, 'job', 0), await shop.submit(name, 'taken', 0)];
    const [taken] = await Promise.all([worker.get({}, { timeoutMs: 10_000 }), worker.got.next()]);
    await a.close();
    await eventually(async () => {
      const [{ events }] = await shop.services(name);
      return events.job.running + events.taken.running === 2;
    });
    await shop.send(name, 'taken', 'behind the notices');
    await worker.get({}, { timeoutMs: 10_000 });
    go.resolve('ran');
    await taken.ack('took');
    assert.deepEqual(await Promise.all(jobs.map(({ id }) => shop.result(id))), ['ran', 'took']);
    assert.deepEqual([worker.got.all.length, states.all], [1, []]);
  });

  it('serves other mail while it waits for a running request', async () => {
    const [a, b] = await rig.pair(patient);
    const [slow, quick, go] = [nameIn(a.partitions, 'slow'), nameIn(a.partitions, 'quick'), gate()];
    const worker = await rig.receiver(slow, 'ask', { handler: () => go }, on(b));
    await rig.receiver(quick, 'ask', { handler: (n) => n }, on(b));
    const shop = await rig.connect(on(b));
    const reply = shop.request(slow, 'ask', 0);
    await worker.got.next();
    const closed = a.close();
    await eventually(async () => (await shop.admin('servers', {})).some(({ draining }) => draining));
    assert.equal((await call(a, '/healthz', { method: 'GET' })).status, 503);
    const other = await rig.connect(on(b));
    for (const n of range(20)) assert.equal(await other.request(quick, 'ask', n), n);
    go.resolve('done');
    assert.equal(await reply, 'done');
    await closed;
  });
});
