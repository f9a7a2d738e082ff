import assert from 'node:assert/strict';
import { eventually } from '../support/rig.js';
import { on, PARTITIONS, useCluster } from './support.js';

const EVERY_MS = 50;
const NAMES = ['a', 'b', 'c'];

describe('schedules in a cluster', () => {
  const rig = useCluster();

  it('give one job for each slot that they do not skip, over restarts and takeovers', async () => {
    const { config } = rig.running({}, ['schedule']);
    const cluster = { partitions: PARTITIONS, leaseMs: 1500 };
    rig.scratch.write({ 'config/server.json': JSON.stringify({ store: rig.store, cluster }) });
    const servers = {};
    const start = async (name) => (servers[name] = await rig.process({ config, name, port: servers[name]?.port }));
    await Promise.all(NAMES.map(start));
    await rig.settled(servers.a, NAMES);
    const everywhere = { servers: NAMES.map((name) => servers[name].url) };
    const worker = await rig.receiver('reports', 'build', {}, everywhere);
    const call = (event, body) => eventually(() => worker.request('schedule', event, body).catch(() => undefined));
    const tick = { name: 'tick', everyMs: EVERY_MS, overlap: true, to: 'reports', event: 'build' };
    const { nextRunAt: firstSlot } = await call('add', tick);
    const slotOf = ({ headers }) => headers['reflexmq-slot'];

    for (const end of ['kill', 'stop', 'kill']) {
      const { name } = (await rig.settled(servers.a, NAMES)).find(({ partitions }) => partitions.includes(0));
      await servers[name][end]();
      const stoppedAt = Date.now();
      await worker.got.find((job) => slotOf(job) > stoppedAt + 3 * EVERY_MS);
      await start(name);
    }

    const [{ runs, skipped, nextRunAt, lastRun }] = await call('list');
    assert.equal(runs + skipped, (nextRunAt - firstSlot) / EVERY_MS);
    await worker.got.find(({ id }) => id === lastRun.id);
    // A job may be delivered again after a kill, with the same id.
    const jobs = new Map(worker.got.all.map((job) => [job.id, slotOf(job)]));
    const slots = [...jobs.values()].filter((slot) => slot < nextRunAt);
    assert.equal(new Set(slots).size, slots.length);
    assert.equal(slots.length, runs);
  });

  it('have one leader, which hands over when it leaves', async () => {
    const tell = `return { service: { name: context.server.name, events: { leads: { handler: context.isLeader } } } };`;
    const servers = await rig.pair(rig.running({ tell }));
    const [leader, other] = servers[0].partitions.includes(0) ? [0, 1] : [1, 0];
    const client = await rig.connect(on(servers[other]));
    const leads = (index) => client.request(NAMES[index], 'leads');
    await eventually(() => leads(leader));
    assert.equal(await leads(other), false);
    await servers[leader].close();
    await eventually(() => leads(other));
  });
});
