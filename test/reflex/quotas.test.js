import assert from 'node:assert/strict';
import { upTo, useReflexRig } from '../support/reflexes.js';
import { Arrivals, gate, refused } from '../support/rig.js';

describe('quotas', () => {
  const rig = useReflexRig();
  const quota = (limits) => ({ quota: `return { quotas: [{ match: { service: 'worker' }, ${limits} }] };` });
  const codesOf = async (sends) => (await Promise.allSettled(sends)).map(({ reason }) => reason?.code ?? 'ok');
  const fits = (count, of) => upTo(of).map((n) => (n < count ? 'ok' : 'CAPACITY_EXCEEDED'));

  it('run exactly so many at once over all instances, under load and reloads', async () => {
    await rig.serve(quota('concurrency: 3'));
    let [running, most] = [0, 0];
    const full = gate();
    const handler = async () => {
      most = Math.max(most, ++running);
      if (running === 3) full.resolve();
      await full.then(() => new Promise(setImmediate));
      running--;
    };
    const [sender] = await Promise.all(upTo(3).map(() => rig.receiver('worker', 'job', { concurrency: 4, handler })));
    const done = Promise.all(
      upTo(1000).map((n) => sender[n % 10 ? 'send' : 'broadcast']('worker', 'job', n, { until: 'processed' })),
    );
    for (const capacity of [5000, 6000, 7000]) await rig.change(quota(`concurrency: 3, capacity: ${capacity}`));
    await done;
    assert.equal(most, 3);
  });

  it('refuse the overflow at once, quietly, and leave other services alone', async () => {
    const server = await rig.serve(quota('concurrency: 1, capacity: 4'));
    const go = gate();
    const worker = await rig.receiver('worker', 'job', { handler: () => go }, { type: 'busy' });
    const other = await rig.receiver('other', 'job');
    assert.deepEqual(
      await codesOf(upTo(20).map((n) => other.send(n % 2 ? 'worker' : { type: 'busy' }, 'job', n))),
      fits(4, 20),
    );
    await Promise.all(upTo(20).map((n) => other.request('other', 'job', n)));
    go.resolve();
    await worker.got.take(4);
    await other.send('worker', 'job', 'more', { until: 'processed' });
    assert.deepEqual(
      server.logs.all.filter(({ level }) => level >= 40),
      [],
    );
  });

  it('go on counting through a reload and a restart', async () => {
    await rig.serve(quota('capacity: 3'));
    const worker = await rig.connect({ name: 'worker', key: 'w', events: { job: {} } });
    const offer = () => codesOf(upTo(4).map((n) => worker.send('worker', 'job', n)));
    assert.deepEqual(await offer(), fits(3, 4));
    const held = await worker.get();
    await rig.change(quota('capacity: 5'));
    assert.deepEqual(await offer(), fits(2, 4));
    await held.ack();
    await rig.restart();
    assert.deepEqual(await offer(), fits(1, 4));
    await rig.change({}, []);
    assert.deepEqual(await offer(), fits(4, 4));
  });

  it('count every copy, and cost a broadcast only the copies that do not fit', async () => {
    await rig.serve(quota('capacity: 3'));
    const [sender] = await Promise.all(
      ['worker', 'worker', 'other'].map((name) => rig.connect({ name, type: 'all', events: { job: {} } })),
    );
    const { id } = await sender.send('worker', 'job', 1, { copies: 2 });
    await refused(sender.send('worker', 'job', 2, { copies: 2 }), 'CAPACITY_EXCEEDED');
    const { copies, overflowed } = await sender.broadcast({ type: 'all' }, 'job', 3);
    assert.deepEqual([copies, overflowed], [2, 1]);
    await sender.clear(id);
    assert.deepEqual(await codesOf(upTo(3).map((n) => sender.send('worker', 'job', n))), fits(2, 3));
  });

  it('give each freed place to the oldest mail, whichever service it is for', async () => {
    await rig.serve(quota('concurrency: 1'));
    const started = new Arrivals();
    const handler = (n) => new Promise((finish) => started.push({ n, finish }));
    const open = (n) => rig.connect({ name: 'worker', machine: `m${n}`, events: { job: { concurrency: 4, handler } } });
    const [sender, absent] = await Promise.all(upTo(6).map(open));
    await absent.close({ disconnect: 'warm' });
    const machines = [2, 1, 5, 5, 3, 1, 0, 2, 4, 0, 5, 3];
    for (const [n, machine] of machines.entries())
      await sender.send({ name: 'worker', machine: `m${machine}` }, 'job', n);
    for (const expected of upTo(machines.length).filter((n) => machines[n] !== 1)) {
      const { n, finish } = await started.next();
      finish();
      assert.equal(n, expected);
    }
  });

  it('answer a get() with a filter when a place is freed, past mail that nobody asks for', async () => {
    await rig.serve(quota('concurrency: 1'));
    const [holder, asker] = await Promise.all(upTo(2).map(() => rig.connect({ name: 'worker', events: { job: {} } })));
    const [, , { id }] = await Promise.all(upTo(3).map((n) => holder.send('worker', 'job', n)));
    const held = await holder.get();
    const asked = asker.get({ id }, { timeoutMs: 10_000 });
    await asker.services();
    await held.ack();
    assert.equal((await asked)?.body, 2);
  });

  describe('that have passed over mail which nobody wanted', () => {
    /** Has the quota look at all that waits, and then holds its only place. */
    async function fill() {
      const holder = await rig.connect({ name: 'worker', events: { filler: {} } });
      for (const n of upTo(2)) await holder.send('worker', 'filler', n);
      const first = await holder.get();
      const second = holder.get({}, { timeoutMs: 10_000 });
      await holder.services();
      await first.ack();
      return second;
    }

    it('give it to a get() that begins later', async () => {
      await rig.serve(quota('concurrency: 1'));
      const box = await rig.connect({ name: 'worker', events: { job: {} } });
      await box.send('worker', 'job', 'old');
      const held = await fill();
      const asked = box.get({}, { timeoutMs: 10_000 });
      await box.services();
      await held.ack();
      assert.equal((await asked)?.body, 'old');
    });

    it('give a waiting get() the mail that comes behind it', async () => {
      await rig.serve(quota('concurrency: 1'));
      const box = await rig.connect({ name: 'worker', events: { job: {} } });
      const asked = box.get({ headers: { wanted: true } }, { timeoutMs: 10_000 });
      await box.send('worker', 'job', 'old');
      const held = await fill();
      await box.send('worker', 'job', 'new', { headers: { wanted: true } });
      await held.ack();
      assert.equal((await asked)?.body, 'new');
    });

    it('start it before newer mail once its service is resumed', async () => {
      await rig.serve(quota('concurrency: 1'));
      const [worker, shop] = [await rig.receiver('worker', 'job', {}, { type: 'late' }), await rig.connect()];
      await shop.pause({ type: 'late' });
      await shop.send('worker', 'job', 'old');
      const held = await fill();
      await shop.resume({ type: 'late' });
      await shop.send({ id: worker.id }, 'job', 'new');
      await held.ack();
      assert.deepEqual(
        (await worker.got.take(2)).map(({ body }) => body),
        ['old', 'new'],
      );
    });

    it('start it once its service has room for another session', async () => {
      await rig.serve(quota('concurrency: 1'));
      const worker = await rig.receiver('worker', 'job', {}, { maxSessions: 1 });
      await worker.send('worker', 'job', 'first', { sticky: 'one', until: 'processed' });
      await worker.send('worker', 'job', 'second', { sticky: 'two' });
      const held = await fill();
      await worker.endSession('one');
      await held.ack();
      assert.deepEqual(
        (await worker.got.take(2)).map(({ body }) => body),
        ['first', 'second'],
      );
    });
  });

  it('start shared mail when the mail that filled them is cleared', async () => {
    await rig.serve(quota('capacity: 1'));
    const other = await rig.connect({ name: 'other', type: 'shared', events: { job: {} } });
    const worker = await rig.receiver('worker', 'job', {}, { type: 'shared' });
    const { id } = await other.send('worker', 'job', 'later', { delayMs: 3_600_000 });
    await other.send({ type: 'shared' }, 'job', 'shared');
    await worker.services();
    assert.deepEqual(worker.got.all, []);
    await other.clear(id);
    await worker.got.next();
  });

  it('start what waits when a reload lifts them', async () => {
    await rig.serve(quota('concurrency: 0'));
    const worker = await rig.receiver('worker', 'job');
    await worker.send('worker', 'job', 1);
    await worker.services();
    assert.deepEqual(worker.got.all, []);
    await rig.change({}, []);
    await worker.got.next();
  });
});
