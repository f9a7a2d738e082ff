import assert from 'node:assert/strict';
import { nameIn, useCluster } from '../cluster/support.js';
import { httpUrl, isEnd, startTrace, storyOf } from './support.js';

describe('observing a cluster', () => {
  const rig = useCluster();

  it('covers every server from any one of them', async () => {
    const options = { reflexes: [{ use: 'no-spam' }] };
    const [a, b] = [await rig.member('a', options), await rig.member('b', options)];
    const servers = await rig.settled(a, ['a', 'b']);
    const [atA, atB] = ['a', 'b'].map((name) => nameIn(servers.find((one) => one.name === name).partitions, name));
    const admin = await rig.connect({ servers: a.url });
    const sender = await rig.connect({ servers: b.url });
    await rig.receiver(atA, 'job');
    await rig.connect({ name: atB, events: { note: {} } });

    const trace = await startTrace(admin, { match: { event: 'job' } });
    await sender.request(atA, 'job', { text: 'hello' });
    const steps = await trace.until(isEnd);
    assert.deepEqual(storyOf(steps), [
      'no-spam onMessage passed',
      'accepted',
      `delivered ${atA}`,
      `acknowledged ${atA}`,
    ]);
    assert.deepEqual(
      steps.map(({ server }) => server),
      ['b', 'a', 'a', 'a'],
    );
    assert.equal(new Set(steps.map(({ id }) => id)).size, 1);

    const { id } = await sender.send(atB, 'note', { text: 'hello' });
    const { queues } = await admin.admin('queues', {});
    assert.deepEqual(
      queues.map(({ to, waiting }) => [to.name, waiting]),
      [[atB, 1]],
    );
    assert.deepEqual(
      (await admin.admin('locate', { id })).map(({ state, server }) => [state, server]),
      [['waiting', 'b']],
    );
    const { services, total } = await admin.admin('roster', {});
    assert.deepEqual([total, services.map(({ name }) => name), services[1].events.note.waiting], [2, [atA, atB], 1]);
    const status = await admin.admin('server', {});
    assert.deepEqual(
      [status.servers, status.services, status.waiting, status.totals.accepted, status.totals.acknowledged],
      [2, 2, 1, 2, 1],
    );
    assert.match(await (await fetch(httpUrl(b, '/metrics'))).text(), /^reflexmq_cluster_partitions 2$/m);
    const scrapes = await Promise.all([a, b].map(async (server) => (await fetch(httpUrl(server, '/metrics'))).text()));
    const onEach = (name) => scrapes.map((text) => Number(text.match(`_${name}{service="${atB}".* (\\d+)`)?.[1] ?? 0));
    assert.deepEqual(
      [onEach('instances'), onEach('copies_waiting')],
      [
        [1, 0],
        [0, 1],
      ],
    );
  });
});
