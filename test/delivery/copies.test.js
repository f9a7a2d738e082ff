import assert from 'node:assert/strict';
import { bodies, gate, listen, range, refused } from '../support/rig.js';
import { fatal, never, takeAll, useMailRig } from './support.js';

describe('limited copies', () => {
  const rig = useMailRig();

  it('go to the highest priority with room', async () => {
    const low = await rig.worker(never);
    const high = await rig.worker(never, { concurrency: 2 }, { priority: 5 });
    for (const n of range(3)) await low.send('worker', 'job', n);
    assert.deepEqual(bodies(await high.got.take(2)), [0, 1]);
    assert.equal((await low.got.next()).body, 2);
  });

  it('go to the least loaded', async () => {
    const loaded = await rig.worker(never, { concurrency: 9 });
    for (const n of range(3)) await loaded.send('worker', 'job', n);
    const fresh = await rig.worker(never, { concurrency: 9 });
    for (const n of [3, 4, 5]) await loaded.send('worker', 'job', n);
    assert.deepEqual(bodies(await fresh.got.take(3)), [3, 4, 5]);
  });

  it('wait on the server, and return to their place when the holder goes away', async () => {
    const first = await rig.linked(never);
    const sender = await rig.connect();
    for (const n of range(3)) await sender.send('worker', 'job', n);
    await first.got.next();
    await first.vanish();
    await rig.queued(3);
    const got = await (await rig.worker()).got.take(3);
    assert.deepEqual(
      got.map(({ body, attempt }) => [body, attempt]),
      [
        [0, 2],
        [1, 1],
        [2, 1],
      ],
    );
  });

  it('pass over an inactive service, and wait for one that turns inactive', async () => {
    const worker = await rig.worker(undefined, {}, { status: 'inactive' });
    await refused(worker.send('worker', 'job', 0), 'NO_ADDRESSEE');
    await worker.send('worker', 'job', 1, { delivery: 'persistent' });
    await worker.update({ status: 'active' });
    assert.equal((await worker.got.next()).body, 1);
  });

  it('go to different services, and no more than there are', async () => {
    await rig.server();
    const boxes = await Promise.all(range(3).map(() => rig.mailbox('worker')));
    assert.equal((await boxes[0].send('worker', 'job', 'two', { copies: 2 })).copies, 2);
    assert.equal((await boxes[0].send('worker', 'job', 'many', { copies: 9 })).copies, 3);
    for (const [n, box] of boxes.entries())
      assert.deepEqual(bodies(await takeAll(box)), n < 2 ? ['two', 'many'] : ['many']);
    await rig.assertEmpty();
  });

  it('reach dozens of different services, each in order', async () => {
    await rig.server();
    const workers = await Promise.all(range(50).map(() => rig.worker(undefined, { concurrency: 3 })));
    await Promise.all(range(20).map((n) => workers[0].send('worker', 'job', n, { copies: 45, until: 'processed' })));
    const got = workers.map((worker) => bodies(worker.got.all));
    for (const own of got)
      assert.deepEqual(
        own,
        range(20).filter((n) => own.includes(n)),
      );
    assert.deepEqual(
      range(20).map((n) => got.filter((own) => own.includes(n)).length),
      Array(20).fill(45),
    );
    await rig.assertEmpty();
  });

  it('reach thousands that all have room', async () => {
    const server = await rig.server();
    let runs = 0;
    const events = { job: { handler: () => runs++ } };
    for (const _ of range(25)) await Promise.all(range(100).map(() => server.connect({ name: 'worker', events })));
    const sender = await rig.connect();
    await sender.send('worker', 'job', 0, { copies: 2500, until: 'processed' });
    assert.equal(runs, 2500);
  });

  it('all end before the next with their orderKey starts', async () => {
    const finish = gate();
    const [quick, slow] = [await rig.worker(), await rig.worker(() => finish)];
    await quick.send('worker', 'job', 0, { copies: 2, orderKey: 'key' });
    await Promise.all([quick.got.next(), slow.got.next()]);
    await quick.send('worker', 'job', 1, { orderKey: 'key' });
    await quick.send('worker', 'job', 2, { until: 'processed' });
    assert.deepEqual(bodies(quick.got.all), [0, 2]);
    finish.resolve();
  });

  it('wait only for those that have none, and fail when the last of these goes', async () => {
    const [a, b] = [await rig.mailbox('worker'), await rig.mailbox('worker')];
    const box = await rig.mailbox('worker', {}, { disconnect: 'failure' });
    const gets = [a, b].map((one) => one.get({}, { timeoutMs: 20_000 }));
    await b.services();
    const sent = refused(a.send('worker', 'job', 0, { copies: 3, until: 'processed' }), 'NO_ADDRESSEE');
    await Promise.all(gets);
    await box.close();
    await sent;
  });

  it('go to different services across a restart', async () => {
    const [a, b] = [await rig.mailbox('worker'), await rig.mailbox('worker')];
    await a.send('worker', 'job', 0, { copies: 2 });
    assert.equal((await takeAll(a)).length, 1);
    await rig.restart(a, b);
    assert.equal(await a.get(), undefined);
    assert.equal((await takeAll(b)).length, 1);
    await rig.assertEmpty();
  });

  it('still reach both services when each has given its copy back', async () => {
    const settings = { retry: { backoffMs: 0 } };
    const [a, b] = [await rig.mailbox('worker', settings), await rig.mailbox('worker', settings)];
    await a.send('worker', 'job', 0, { copies: 2 });
    const [ofA, ofB] = [await a.get(), await b.get()];
    await ofA.nack();
    await ofB.nack();
    const { queues } = rig.main.core.registry.services.get(a.id).consumers[0];
    assert.equal(
      queues.reduce((sum, { length }) => sum + length, 0),
      2,
    );
    for (const box of [b, a]) assert.equal((await takeAll(box)).length, 1);
    await rig.assertEmpty();
  });

  it('are not all spent on one service that fails, which gets its own again when redriven', async () => {
    const [a, b] = [await rig.mailbox('worker'), await rig.mailbox('worker')];
    await a.send('worker', 'job', 0, { copies: 2 });
    await (await a.get()).nack(fatal());
    assert.equal(await a.get(), undefined);
    assert.equal((await takeAll(b)).length, 1);
    await rig.restart(a);
    assert.equal(await a.redrive({}), 1);
    assert.equal((await takeAll(a)).length, 1);
    await rig.assertEmpty();
  });

  it('go to whichever worker accepts them during a rolling deploy', async () => {
    const old = await rig.mailbox('worker', { schema: { type: 'number' } });
    await old.send('worker', 'job', 1);
    await refused(old.send('worker', 'job', 'early'), 'INVALID_BODY');
    const next = await rig.worker(undefined, { schema: { type: 'string' } });
    await next.send('worker', 'job', 'new');
    assert.equal((await next.got.next()).body, 'new');
    await old.close();
    await next.addEvent('job', { handler: (_, message) => next.got.push(message) });
    assert.equal((await next.got.next()).body, 1);
    await rig.assertEmpty();
  });

  it('wait for a warm worker whose schema has refused them, as it may come back with another', async () => {
    const [before, after] = [{ schema: { type: 'number' } }, { schema: { type: 'string' } }];
    const old = await rig.worker(undefined, before, { type: 'crew' });
    await (await rig.worker(undefined, before, { type: 'crew', key: 'restarting' })).close();
    const canary = await rig.mailbox('worker', after, { type: 'crew' });
    await old.send({ type: 'crew' }, 'job', 'new');
    await canary.close();
    // It is behind the other, so that has been refused by now.
    await old.send({ type: 'crew' }, 'job', 1, { until: 'processed' });
    assert.deepEqual(await old.deadLetters(), []);
    const restarted = await rig.worker(undefined, after, { type: 'crew', key: 'restarting' });
    assert.equal((await restarted.got.next()).body, 'new');
  });
});

describe('a broadcast', () => {
  const rig = useMailRig();

  it('reaches the members of a room, warm ones too, less the sender if it says so', async () => {
    const join = (key, ...rooms) => rig.mailbox('tab', {}, { key, properties: { rooms } });
    const [a, b, c] = [await join('a', 'red'), await join('b', 'red', 'blue'), await join('c', 'blue')];
    const red = { properties: { rooms: 'red' } };
    await b.close();
    assert.equal((await a.broadcast(red, 'job', 0)).copies, 2);
    assert.equal((await a.broadcast(red, 'job', 1, { excludeSelf: true })).copies, 1);
    await c.update({ properties: { rooms: ['red'] } });
    await a.broadcast(red, 'job', 2);
    assert.deepEqual(bodies(await takeAll(a)), [0, 2]);
    assert.deepEqual(bodies(await takeAll(await join('b', 'red'))), [0, 1, 2]);
    assert.deepEqual(bodies(await takeAll(c)), [2]);
    await rig.assertEmpty();
  });

  it('dead-letters the copy for a full mailbox and reaches the others', async () => {
    await rig.server({ limits: { queueMessages: 1 } });
    const [full, free] = [await rig.mailbox('tab'), await rig.mailbox('tab')];
    const notices = listen(free, 'undeliverable');
    await free.broadcast('tab', 'job', 0);
    await takeAll(free);
    const { id, ...result } = await free.broadcast('tab', 'job', 1);
    assert.deepEqual(result, { copies: 1, overflowed: 1 });
    assert.deepEqual(bodies(await takeAll(free)), [1]);
    assert.equal((await notices.next()).reason.code, 'CAPACITY_EXCEEDED');
    assert.deepEqual(
      (await free.deadLetters()).map((letter) => [letter.id, letter.service]),
      [[id, full.id]],
    );
  });
});

describe('a seed', () => {
  const rig = useMailRig();
  const persistent = { delivery: 'persistent' };

  it('with limited copies goes to that many later services, once each, across a restart', async () => {
    await (await rig.connect()).send('worker', 'job', 0, { ...persistent, copies: 2 });
    const take = async (key) => (await takeAll(await rig.mailbox('worker', {}, { key }))).length;
    assert.equal(await take('a'), 1);
    await rig.restart();
    assert.deepEqual([await take('a'), await take('b'), await take('c')], [0, 1, 0]);
    await rig.assertEmpty();
  });

  it('for all goes once to each key, else to each process, until it is cleared', async () => {
    const sender = await rig.connect();
    const { id } = await sender.broadcast('worker', 'job', 0, persistent);
    const take = async (key) => {
      const box = await rig.mailbox('worker', {}, { key });
      return takeAll(box).then((all) => box.close().then(() => all.length));
    };
    assert.deepEqual([await take('a'), await take('a'), await take(), await take()], [1, 0, 1, 1]);
    await rig.restart(sender);
    assert.deepEqual([await take('a'), await take('b')], [0, 1]);
    assert.equal(await sender.clear(id), true);
    assert.equal(await take('c'), 0);
    await rig.assertEmpty();
  });

  it('does not fill a later service’s mailbox past its limit', async () => {
    await rig.server({ limits: { queueMessages: 1 } });
    const sender = await rig.connect();
    await sender.broadcast('worker', 'job', 0, persistent);
    const { id } = await sender.broadcast('work*', 'job', 1, persistent);
    assert.deepEqual(bodies(await takeAll(await rig.mailbox('worker'))), [0]);
    assert.equal((await sender.deadLetters({ id }))[0].reason.code, 'CAPACITY_EXCEEDED');
  });

  it('expires quietly once somebody has had it, and as a dead letter otherwise', async () => {
    const worker = await rig.worker();
    await worker.broadcast('worker', 'job', 0, { ...persistent, ttlMs: 500 });
    const { id } = await worker.broadcast('nobody', 'job', 1, { ...persistent, ttlMs: 500 });
    await rig.settled();
    assert.deepEqual(
      (await worker.deadLetters()).map((letter) => [letter.id, letter.reason.code]),
      [[id, 'TIMEOUT']],
    );
    await rig.restart(worker);
    await worker.redrive({ id });
    assert.deepEqual(bodies(await takeAll(await rig.mailbox('nobody'))), [1]);
  });
});
