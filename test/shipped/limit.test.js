import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { Arrivals, errorsIn, gate, refused } from '../support/rig.js';
import { times, usePolicyRig } from './policy-rig.js';

describe('limit', () => {
  const rig = usePolicyRig('limit');
  const HOUR = 3_600_000;

  /** Sends `count` at once, and resolves to how many are accepted. */
  async function accepted(sender, count, to = 'desk', event = 'job') {
    const results = await Promise.allSettled(times(count, () => sender.send(to, event, {})));
    for (const { reason } of results) if (reason) assert.equal(reason.code, 'CAPACITY_EXCEEDED', reason.message);
    return results.filter(({ reason }) => !reason).length;
  }

  for (const [per, expected] of Object.entries({ user: [3, 0, 3], service: [3, 3, 0], all: [3, 0, 0] })) {
    it(`keeps a rate per ${per}, for the mail that its entry matches`, async () => {
      const server = await rig.start({ rate: { per, messages: 3, everyMs: HOUR } }, { match: { service: 'desk' } });
      for (const name of ['desk', 'free']) await rig.receiver(name, 'job');
      const counts = [];
      for (const [user, name] of [
        ['ann', 'shop'],
        ['ann', 'till'],
        ['bob', 'shop'],
      ]) {
        const sender = await rig.connect({ user, name });
        counts.push(await accepted(sender, 5));
        assert.equal(await accepted(sender, 5, 'free'), 5);
      }
      assert.deepEqual(counts, expected);
      assert.deepEqual(errorsIn(server), []);
    });
  }

  it('allows a burst, and another message after retryAfterMs', async () => {
    await rig.start({ rate: { messages: 1, everyMs: 400, burst: 2 } });
    const desk = await rig.receiver('desk', 'job');
    const [first, second, third] = times(3, () => desk.send('desk', 'job', {}));
    const [{ retryAfterMs }] = await Promise.all([refused(third, 'CAPACITY_EXCEEDED'), first, second]);
    assert.ok(retryAfterMs > 0 && retryAfterMs <= 400);
    await sleep(retryAfterMs + 2);
    await desk.send('desk', 'job', {});
  });

  it('remembers what is spent through a reload, unless the rate changes', async () => {
    const rate = { messages: 1, everyMs: HOUR };
    await rig.start({ rate });
    const desk = await rig.receiver('desk', 'job');
    assert.equal(await accepted(desk, 2), 1);
    await rig.reconfigure({ rate, quotas: [{ match: {}, capacity: 100 }] });
    assert.equal(await accepted(desk, 1), 0);
    await rig.reconfigure({ rate: { messages: 100 } });
    assert.equal(await accepted(desk, 10), 10);
  });

  it("holds the manual's quota exactly over several instances, refuses the rest at once and spares others", async () => {
    const server = await rig.startExample('policies.md');
    const [started, release] = [new Arrivals(), gate()];
    const handler = () => (started.push(), release);
    await Promise.all(times(3, () => rig.receiver('reports', 'job', { concurrency: 4, handler })));
    await rig.receiver('desk', 'job');
    const senders = await Promise.all(times(4, () => rig.connect()));
    const counts = await Promise.all(senders.map((sender) => accepted(sender, 20, 'reports')));
    assert.equal(
      counts.reduce((a, b) => a + b),
      10,
    );
    await started.take(2);
    await refused(senders[0].request('reports', 'job', {}), 'CAPACITY_EXCEEDED', /quota of 10/);
    assert.equal(await accepted(senders[0], 20), 20);
    assert.equal(started.all.length, 2);
    release.resolve();
    await started.take(8);
    assert.deepEqual(
      server.logs.all.filter(({ level }) => level > 30),
      [],
    );
  });

  it('never runs more than its concurrency under load, while instances come and go and it reloads', async () => {
    const quota = { match: { service: 'desk', event: 'job' }, concurrency: 3, capacity: 8 };
    const server = await rig.start({ quotas: [quota] });
    const tally = { running: 0, most: 0, done: 0, refused: 0 };
    const handler = async () => {
      tally.most = Math.max(tally.most, ++tally.running);
      await sleep(2);
      tally.running--;
    };
    const hire = () => rig.receiver('desk', 'job', { concurrency: 4, handler });
    const workers = await Promise.all(times(3, hire));
    let busy = true;
    const load = times(4, async () => {
      const sender = await rig.connect();
      while (busy || tally.done < 200) {
        const sends = times(5, () => sender.send('desk', 'job', {}, { until: 'processed' }));
        for (const { reason } of await Promise.allSettled(sends)) {
          assert.equal(reason?.code ?? 'CAPACITY_EXCEEDED', 'CAPACITY_EXCEEDED');
          tally[reason ? 'refused' : 'done']++;
        }
      }
    });
    for (const [index, worker] of workers.entries()) {
      await (await hire()).got.next();
      await worker.close();
      await rig.reconfigure({ quotas: [quota, { match: { service: `other${index}` }, capacity: 1 }] });
    }
    busy = false;
    await Promise.all(load);
    assert.equal(tally.most, 3);
    assert.ok(tally.refused > 0);
    const last = await rig.connect({ name: 'desk', priority: 1, events: { job: {}, other: {} } });
    const paused = { ...quota, concurrency: 0 };
    await rig.reconfigure({ quotas: [paused] });
    assert.deepEqual([await accepted(last, 20), await accepted(last, 20, 'desk', 'other')], [8, 20]);
    assert.deepEqual(errorsIn(server), []);
  });

  it('counts mail against a capacity however it is addressed or held back, beside balance', async () => {
    const quotas = [{ match: { service: 'desk' }, concurrency: 1, capacity: 7 }];
    await rig.serve({}, [{ use: 'limit', options: { quotas } }, 'balance']);
    const [started, release] = [new Arrivals(), gate()];
    const handler = () => (started.push(), release);
    const [one] = await Promise.all(times(2, () => rig.receiver('desk', 'job', { handler }, { type: 'clerk' })));
    for (const to of ['d*', { type: 'clerk' }, { id: one.id }]) await one.send(to, 'job', {});
    await one.send('desk', 'job', {}, { delayMs: HOUR });
    await one.send('desk', 'job', {}, { orderKey: 'k' });
    await one.broadcast('desk', 'job', {});
    for (const to of ['desk', '*', { type: 'clerk' }, { id: one.id }]) assert.equal(await accepted(one, 1, to), 0);
    assert.equal(started.all.length, 1);
    release.resolve();
    await started.take(6);
  });

  it('does not load with nothing to enforce', async () => {
    await refused(rig.start({}), 'INVALID_CONFIG', /"rate"/);
    await refused(rig.start({ quotas: [{ match: {} }] }), 'INVALID_CONFIG', /"capacity"/);
  });
});
