import assert from 'node:assert/strict';
import { SequenceRanges } from '../../dist/server/core/model/sequence-ranges.js';
import { play } from '../client/helpers.js';
import { never, takeAll } from '../delivery/support.js';
import { startProxy } from '../support/proxy.js';
import { bodies, eventually, nextState, range, refused } from '../support/rig.js';
import { nameIn, on, useCluster } from './support.js';

describe('a client that goes on at another server of a cluster', () => {
  const rig = useCluster();
  const [first, second, audit] = [nameIn([1]), nameIn([2]), nameIn([3], 'audit')];
  const moveTo = (proxy, server) => (proxy.retarget(server.url), proxy.heal());

  it('has each message screened and delivered once, and learns every outcome that it missed', async () => {
    const steer = `return { onMessage({ to, body }) { probe.note(body);
      if (to === 'alias') return { change: { to: '${second}' } };
      if (to === 'both') return { forward: [{ to: '${first}' }, { to: '${audit}' }] }; } };`;
    const scoped = `return { onMessage: ({ event, body }) => void (event === 'news' && probe.note('scoped ' + body)) };`;
    const [a, b] = await rig.pair(
      rig.running({ steer, scoped }, ['steer', { use: 'scoped', match: { service: audit } }]),
    );
    const workers = await Promise.all(
      [first, second, audit].map((name) => rig.receiver(name, 'job', { handler: (n) => n }, on(b, { type: name }))),
    );
    for (const worker of workers) await worker.addEvent('news', {});
    const proxy = await rig.proxy(a);
    const sender = await rig.connect(on(proxy));
    proxy.halfOpen('toClient');
    const outcomes = Promise.all([
      refused(sender.send('nobody', 'job', 'lost'), 'NO_ADDRESSEE'),
      sender.broadcast({ type: audit }, 'news', 'seen'),
      sender.broadcast({ type: first }, 'news', 'unseen'),
      ...range(30).map((n) => sender.send([first, 'alias', 'both'][n % 3], 'job', n)),
      sender.request(first, 'job', 'asked'),
    ]);
    await Promise.all([21, 10, 10].map((count, n) => workers[n].got.take(count)));
    moveTo(proxy, b);
    const all = await outcomes;
    assert.deepEqual([all[1].copies, all.at(-1)], [1, 'asked']);
    await sender.send('both', 'job', 'last', { until: 'processed' });
    assert.deepEqual(
      workers.map(({ got }) => got.all.length),
      [22, 10, 11],
    );
    const screened = ['lost', 'seen', 'scoped seen', 'unseen', ...range(30), 'asked', 'last'];
    assert.deepEqual(rig.notes.all.map(String).sort(), screened.map(String).sort());
  });

  it('sends what its outbox on disk still had once, after a kill -9', async () => {
    const [a, b] = await rig.pair();
    const worker = await rig.receiver('worker', 'job', {}, on(b));
    const proxy = await rig.proxy(a);
    const options = { key: 'k', outbox: { directory: rig.scratch.path('outbox') } };
    const killed = play(rig, 'sender', on(proxy, options));
    await killed.said('connected');
    proxy.halfOpen('toClient');
    killed.child.send(range(100));
    await Promise.all([killed.said('saved'), worker.got.take(100)]);
    await killed.kill();
    moveTo(proxy, b);
    await (await rig.connect(on(proxy, options))).send('worker', 'job', 100, { until: 'processed' });
    assert.deepEqual(bodies(worker.got.all), range(101));
  });

  it('takes a key over with its mail, whatever its disconnect mode', async () => {
    const [a, b] = await rig.pair();
    for (const [disconnect, server] of [
      ['failure', a],
      ['success', b],
    ]) {
      const name = nameIn([3], disconnect);
      const old = await rig.receiver(name, 'job', { handler: never }, on(a, { key: name, disconnect }));
      await Promise.all([old.broadcast(name, 'job', 0), old.send(name, 'job', 1), old.got.next()]);
      const closed = nextState(old, 'closed');
      const next = await rig.connect(on(server, { name, key: name, events: { job: {} } }));
      assert.equal((await closed).reason.code, 'REPLACED');
      assert.deepEqual(bodies(await takeAll(next)), [0, 1]);
    }
  });

  it('keeps its mail when it is a link between servers that breaks, and not its own', async () => {
    const link = await startProxy();
    rig.later(() => link.close());
    link.retarget((await rig.member('owner', { role: 0, cluster: { url: link.url } })).url);
    const edge = await rig.member('edge');
    const box = await rig.connect(on(edge, { name: first, disconnect: 'success', events: { job: {} } }));
    await box.send(first, 'job', 'kept');
    const { accepted } = link;
    link.cut();
    await eventually(() => link.accepted > accepted);
    assert.deepEqual(bodies(await takeAll(box)), ['kept']);
  });

  it('leaves a bounded record in a partition if it never gives a receipt', () => {
    const taken = new SequenceRanges([0]);
    for (const n of range(1000)) taken.add(2 * n + 1, 10);
    assert.ok(taken.toRecord().length <= 40);
    for (const n of range(20)) assert.equal(taken.has(1999 - n), n % 2 === 0);
  });
});
