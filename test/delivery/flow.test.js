import assert from 'node:assert/strict';
import { Handled, Origin } from '../../dist/sdk/inbox/handled.js';
import { bodies, eventually, gate, range } from '../support/rig.js';
import { never, useMailRig } from './support.js';

describe('flow', () => {
  const rig = useMailRig();
  const transient = { delivery: 'transient' };
  const consumerOf = ({ id }) => rig.main.core.registry.services.get(id).consumers[0];

  it('makes a fast transient sender wait for its receiver', async () => {
    await rig.server({ limits: { paceMessages: 10, sendWindow: 20, queueTransientMessages: 50 } });
    const go = gate();
    const worker = await rig.worker(() => go);
    const sender = await rig.connect();
    const sent = Promise.all(range(500).map((n) => sender.send('worker', 'job', n, transient)));
    await eventually(() => rig.main.core.capacity.copies >= 30);
    await sender.services();
    assert.equal(rig.main.core.capacity.copies, 30);
    go.resolve();
    await sent;
    assert.deepEqual(bodies(await worker.got.take(500)), range(500));
    await rig.assertEmpty();
  });

  it('tells a paced broadcast how many copies it made', async () => {
    await rig.server({ limits: { paceMessages: 2 } });
    const worker = await rig.worker();
    const sent = await Promise.all(range(6).map((n) => worker.broadcast('worker', 'job', n, transient)));
    assert.ok(sent.every(({ copies }) => copies === 1));
  });

  it('lets paced senders go when their receiver does', async () => {
    await rig.server({ limits: { paceMessages: 2 } });
    const worker = await rig.linked(never);
    const sender = await rig.connect();
    const sent = Promise.all(range(10).map((n) => sender.send('worker', 'job', n, transient)));
    await sender.services();
    await worker.vanish();
    await sent;
  });

  it('runs on, in bounded memory, when one of many receivers stops reading', async () => {
    await rig.server({ limits: { queueTransientMessages: 20, paceMessages: 10 } });
    const stuck = await rig.linked();
    const healthy = await rig.worker();
    stuck.proxy.halfOpen();
    let last;
    for (const n of range(100)) {
      last = await healthy.broadcast('worker', 'job', n, transient);
      assert.equal((await healthy.got.next()).body, n);
    }
    assert.deepEqual([last.copies, last.overflowed], [1, 1]);
    await eventually(() => rig.main.core.capacity.copies === 20);
  });

  it('gives an event no more bytes than its window', async () => {
    await rig.server({ limits: { receiveWindowBytes: 2500 } });
    const worker = await rig.worker(never, { concurrency: 10 });
    await Promise.all(range(10).map(() => worker.send('worker', 'job', new Uint8Array(1000))));
    const { running, waiting } = (await worker.services('worker'))[0].events.job;
    assert.deepEqual([running, waiting], [3, 7]);
  });

  /** Sends quick work until the worker reads ahead, and has nothing left. */
  async function warmUp(worker) {
    const options = { ...transient, until: 'processed' };
    const round = () => Promise.all(range(32).map(() => worker.send('worker', 'job', 'quick', options)));
    await eventually(() => round().then(() => consumerOf(worker).prefetch >= 10));
  }

  it('takes prefetched mail from a quick handler that turns slow, without spending attempts', async () => {
    const first = await rig.worker((body) => (body === 'quick' ? undefined : never()));
    await warmUp(first);
    await Promise.all(range(10).map((n) => first.send('worker', 'job', n)));
    const got = await (await rig.worker()).got.take(9);
    assert.deepEqual(
      got.map(({ body, attempt }) => [body, attempt]),
      range(10)
        .slice(1)
        .map((n) => [n, 1]),
    );
    assert.equal(consumerOf(first).held, 1);
  });

  it('counts a lost link against what can have started, not against what was prefetched', async () => {
    const first = await rig.linked();
    await warmUp(first);
    first.proxy.halfOpen('toClient');
    const sender = await rig.connect();
    await Promise.all(range(3).map((n) => sender.send('worker', 'job', n)));
    await first.vanish();
    await rig.queued(3);
    assert.deepEqual(
      (await (await rig.worker()).got.take(3)).map(({ attempt }) => attempt),
      [2, 1, 1],
    );
  });

  it('keeps sight of a running id of a quiet sender while very many others pass', () => {
    const handled = new Handled();
    const quiet = new Origin('quiet', handled);
    quiet.add(1, false);
    for (const n of range(66_000)) new Origin(`other${n}`, handled).add(1, false);
    quiet.start({ seq: 2 });
    assert.deepEqual(handled.deliveries(), [{ seq: 2 }]);
    assert.equal(new Origin('other0', handled).has(1), false);
  });
});
