import assert from 'node:assert/strict';
import { setImmediate as turn } from 'node:timers/promises';
import { bodies, eventually, gate, range, refused } from '../support/rig.js';
import { fatal, takeAll, useMailRig } from './support.js';

describe('an orderKey', () => {
  const rig = useMailRig();

  it('runs its messages one at a time across workers, through their retries', async () => {
    const runs = { a: [], b: [] };
    const handler = async ([key, n], { attempt }) => {
      runs[key].push(n);
      await turn();
      runs[key].push(n);
      if (attempt === 1) throw new Error('again');
    };
    const settings = { concurrency: 4, retry: { backoffMs: 1 } };
    const [sender] = [await rig.worker(handler, settings), await rig.worker(handler, settings)];
    const send = (orderKey, n) => sender.send('worker', 'job', [orderKey, n], { orderKey, until: 'processed' });
    await Promise.all(range(10).flatMap((n) => [send('a', n), send('b', n)]));
    const expected = range(10).flatMap((n) => [n, n, n, n]);
    assert.deepEqual(runs, { a: expected, b: expected });
    await rig.assertEmpty();
  });

  it('holds across a restart, and moves on past cleared and dead messages', async () => {
    const box = await rig.mailbox('worker');
    const sent = await Promise.all(range(3).map((n) => box.send('worker', 'job', n, { orderKey: 'k' })));
    await rig.restart(box);
    const first = await box.get();
    assert.equal(await box.get(), undefined);
    await box.clear(sent[1].id);
    await first.nack(fatal());
    assert.deepEqual(bodies([first, ...(await takeAll(box))]), [0, 2]);
  });

  it('finishes every copy of one message before the next message starts', async () => {
    const [a, b] = [await rig.mailbox('worker'), await rig.mailbox('worker')];
    for (const n of range(2)) await a.send('worker', 'job', n, { orderKey: 'k', copies: 2 });
    for (const [box, expected] of [
      [a, [0]],
      [b, [0, 1]],
      [a, [1]],
    ])
      assert.deepEqual(bodies(await takeAll(box)), expected);
    await rig.assertEmpty();
  });

  it('orders a key again after it has run empty, while other keys are in use', async () => {
    const box = await rig.mailbox('worker');
    for (const n of range(3)) await box.send('worker', 'job', 'held', { orderKey: `other-${n}` });
    const held = [await box.get(), await box.get(), await box.get()];
    for (const round of range(3)) {
      for (const n of range(2)) await box.send('worker', 'job', [round, n], { orderKey: 'k' });
      for (const n of range(2)) {
        const message = await box.get();
        assert.deepEqual([message.body, await box.get()], [[round, n], undefined]);
        await message.ack();
      }
    }
    for (const message of held) await message.ack();
    await rig.assertEmpty();
  });

  it('is per addressee, however its profile is spelled', async () => {
    const box = await rig.mailbox('worker', {}, { properties: { x: 1, y: 2 } });
    const addressees = [{ properties: { x: 1, y: 2 } }, { properties: { y: 2, x: 1 } }, 'worker'];
    for (const [n, to] of addressees.entries()) await box.send(to, 'job', n, { orderKey: 'k' });
    assert.deepEqual([(await box.get()).body, (await box.get()).body, await box.get()], [0, 2, undefined]);
  });
});

describe('an idempotencyKey', () => {
  const rig = useMailRig();
  const options = { idempotencyKey: 'order-17' };

  it('makes one message of sends from several processes, at once and across a restart', async () => {
    const box = await rig.mailbox('worker');
    const senders = [await rig.connect(), await rig.connect()];
    const sent = await Promise.all([...senders, ...senders].map((sender) => sender.send('worker', 'job', 0, options)));
    await rig.restart(box);
    sent.push(await box.send('worker', 'job', 0, options));
    assert.equal(new Set(sent.map(({ id }) => id)).size, 1);
    assert.equal((await takeAll(box)).length, 1);
    await box.send('worker', 'job', 0, { ...options, until: 'processed' });
    await rig.assertEmpty();
  });

  it('gives every caller the reply of the one run', async () => {
    const done = gate();
    const worker = await rig.worker(() => done, { concurrency: 4 });
    const replies = [worker, await rig.connect()].map((caller) => caller.request('worker', 'job', 0, options));
    await worker.got.next();
    done.resolve(42);
    assert.deepEqual(
      [...(await Promise.all(replies)), await worker.request('worker', 'job', 0, options)],
      [42, 42, 42],
    );
    assert.equal(worker.got.all.length, 1);
  });

  it('lets a send that was refused, or a request that never started, be tried again', async () => {
    await rig.server({ limits: { requestGraceMs: 20 } });
    const caller = await rig.connect();
    await refused(caller.request('worker', 'job', 0, options), 'NO_ADDRESSEE');
    await rig.warm();
    await refused(caller.request('worker', 'job', 0, options), 'NO_ADDRESSEE');
    await rig.worker(() => 1);
    assert.equal(await caller.request('worker', 'job', 0, options), 1);
  });

  it('is stored beside those that came at about the same time', async () => {
    const box = await rig.mailbox('box');
    const rowsAfter = async (keys) => {
      await Promise.all(keys.map((key) => box.send('box', 'job', 0, { idempotencyKey: `${key}` })));
      return rig.main.journal.keys('idempotency');
    };
    const early = await rowsAfter(range(20));
    const time = Date.now();
    await eventually(() => Date.now() > time);
    assert.deepEqual((await rowsAfter(range(20, 20))).slice(0, 20), early);
  });

  it('is per addressee, and forgotten after its window', async () => {
    await rig.server({ limits: { idempotencyMs: 100 } });
    const [a, b] = [await rig.mailbox('a'), await rig.mailbox('b')];
    for (const name of ['a', 'b']) await a.send(name, 'job', 0, options);
    await eventually(async () => (await rig.main.journal.keys('idempotency')).length === 0);
    await a.send('a', 'job', 1, options);
    assert.deepEqual([bodies(await takeAll(a)), bodies(await takeAll(b))], [[0, 1], [0]]);
  });
});
