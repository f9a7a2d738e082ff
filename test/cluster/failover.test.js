import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { temporaryFolder } from '../support/processes.js';
import { eventually, gate, nextState, refused } from '../support/rig.js';
import { nameIn, PARTITIONS, useCluster } from './support.js';

const LEASE_MS = 2000;
const upTo = (count) => [...Array(count).keys()];
const bodiesOf = (messages) => messages.map(({ body }) => body);
const healthOf = async ({ port }) => (await fetch(`http://127.0.0.1:${port}/healthz`)).status;

describe('a cluster of real processes', () => {
  const rig = useCluster();

  function serve(name, role) {
    const config = temporaryFolder();
    const cluster = { leaseMs: LEASE_MS, partitions: PARTITIONS };
    writeFileSync(join(config, 'server.json'), JSON.stringify({ store: rig.store, cluster }));
    return rig.process({ config, name, role });
  }

  async function ownerAndSpare() {
    const [owner, spare] = await Promise.all([serve('owner', 1), serve('spare', 2)]);
    await rig.settled(spare, ['owner']);
    return { owner, spare };
  }

  it("lets a killed owner's waiting mail flow again, in order, and keeps the rest of its state", async () => {
    const { owner, spare } = await ownerAndSpare();
    const open = gate();
    const names = upTo(PARTITIONS).map((partition) => nameIn([partition]));
    const receivers = await Promise.all(
      names.map((name) => rig.receiver(name, 'n', { handler: () => open }, { servers: spare.url })),
    );
    const sender = await rig.connect({ servers: [owner.url, spare.url] });
    await Promise.all(names.flatMap((name) => upTo(50).map((n) => sender.send(name, 'n', n))));
    const sendSeed = () => sender.send('late', 'n', 'seed', { delivery: 'persistent', idempotencyKey: 'once' });
    const seed = await sendSeed();

    await owner.kill();
    open.resolve();
    for (const { got } of receivers) assert.deepEqual(bodiesOf(await got.take(50)), upTo(50));
    assert.equal((await sendSeed()).id, seed.id);
    const late = await rig.receiver('late', 'n', {}, { servers: spare.url });
    assert.equal((await late.got.next()).id, seed.id);
  });

  it('lets an owner that wakes from a pause neither deliver nor write', async () => {
    const { owner, spare } = await ownerAndSpare();
    // Through a proxy, which keeps these two from coming back once the owner has sent them away.
    const proxy = await rig.proxy(owner);
    const finish = gate();
    const stale = await rig.receiver('worker', 'job', { handler: () => finish }, { servers: proxy.url });
    const staleSender = await rig.connect({ servers: proxy.url });
    await Promise.all(upTo(5).map((n) => staleSender.send('worker', 'job', n)));
    await stale.got.next();
    proxy.refuse();

    owner.child.kill('SIGSTOP');
    // When it wakes it reads an acknowledgement, which makes room for the next job, and a send to store.
    finish.resolve();
    let confirmed = false;
    staleSender.send('worker', 'job', 'stale').then(
      () => (confirmed = true),
      () => {},
    );
    await spare.logged(({ msg }) => msg === 'took a partition');
    const fresh = await rig.receiver('worker', 'job', {}, { servers: spare.url });
    assert.deepEqual(bodiesOf(await fresh.got.take(5)), upTo(5));

    const sentAway = Promise.all([stale, staleSender].map((client) => nextState(client, 'connecting')));
    owner.child.kill('SIGCONT');
    await sentAway;
    await rig.settled(spare, ['owner']);
    // It owns the mail again, as the database has it. Whatever it had written would be ahead of this.
    await fresh.send('worker', 'job', 'last', { until: 'processed' });
    assert.deepEqual(bodiesOf(fresh.got.all), [...upTo(5), 'last']);
    assert.deepEqual(bodiesOf(stale.got.all), [0]);
    assert.equal(confirmed, false);
  });

  it('confirms nothing while the database is down, says why, and resumes by itself', async () => {
    const server = await serve('only', 1);
    const receiver = await rig.receiver('worker', 'job');
    const sender = await rig.connect();
    await sender.send('worker', 'job', 'before', { until: 'processed' });

    await rig.postgres.stop({ immediate: true });
    const confirmed = [];
    const send = (body) => sender.send('worker', 'job', body).then(() => confirmed.push(body));
    // Within the lease a send fails, or waits if its commit may have been made. After it, the client waits to connect.
    const early = send('early').catch((error) => assert.equal(error.code, 'STORE_FAILED'));
    await eventually(async () => (await healthOf(server)) === 503);
    // A failed commit makes it unhealthy too, while its lease still holds.
    await eventually(async () =>
      /no lease/.test(await (await fetch(`http://127.0.0.1:${server.port}/healthz`)).text()),
    );
    const late = send('late');
    await refused(rig.connect({ connectTimeoutMs: 3000 }), 'STORE_FAILED', /no lease in its cluster.*the store at 127/);
    assert.deepEqual(confirmed, []);
    assert.deepEqual(bodiesOf(receiver.got.all), ['before']);

    await rig.postgres.start();
    await Promise.all([early, late]);
    await receiver.got.find(({ body }) => body === 'late');
    assert.deepEqual(bodiesOf(receiver.got.all), ['before', ...confirmed]);
    assert.equal(await healthOf(server), 200);
  });
});
