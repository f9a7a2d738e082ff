import assert from 'node:assert/strict';
import { startNode } from '../support/processes.js';
import { bodies, eventually, gate, listen, range, refused } from '../support/rig.js';
import { fatal, takeAll, throwing, useMailRig } from './support.js';

describe('a failing handler', () => {
  const rig = useMailRig();
  const retry = { attempts: 3, backoffMs: 1 };

  it('is tried again, then dead-lettered, and its sender is told', async () => {
    const worker = await rig.worker(throwing(new Error('broken')), { retry });
    const notices = listen(worker, 'undeliverable');
    const { id } = await worker.send('worker', 'job', 'body');
    assert.equal((await notices.next()).id, id);
    assert.deepEqual(
      worker.got.all.map(({ attempt }) => attempt),
      [1, 2, 3],
    );
    const [{ attempts, body, reason }] = await worker.deadLetters({ bodies: true });
    assert.deepEqual([attempts, body, reason.code], [3, 'body', 'HANDLER_FAILED']);
  });

  it('is not tried again after retryable: false, even if that answer goes down with the link', async () => {
    const worker = await rig.linked(() => (worker.proxy.cut(), Promise.reject(fatal())), { retry });
    await refused((await rig.connect()).send('worker', 'job', 0, { until: 'processed' }), 'HANDLER_FAILED');
    assert.equal(worker.got.all.length, 1);
  });

  it('is aborted at its timeoutMs, and its late answer changes nothing', async () => {
    const [late, second] = [gate(), gate()];
    const slow = await rig.worker(() => late, { timeoutMs: 300, retry });
    await slow.send('worker', 'job', 0);
    const { signal } = await slow.got.next();
    await slow.update({ status: 'inactive' });
    const other = await rig.worker(() => second);
    assert.equal((await other.got.next()).attempt, 2);
    late.reject(fatal());
    await slow.services();
    assert.equal(signal.reason.code, 'TIMEOUT');
    assert.equal(rig.main.core.capacity.copies, 1);
    second.resolve();
    await rig.assertEmpty();
  });

  it('is not run again while it is still running there', async () => {
    const done = gate();
    const worker = await rig.linked(() => done, { concurrency: 2 });
    const sent = (await rig.connect()).send('worker', 'job', 0, { until: 'processed' });
    await worker.got.next();
    await worker.vanish();
    await worker.comeBack();
    await worker.services();
    done.resolve();
    await sent;
    assert.equal(worker.got.all.length, 1);
  });

  it('spends an attempt each time it crashes its process, and spares the mail behind it', async () => {
    await rig.server({ limits: { requestGraceMs: 50 } });
    const sender = await rig.connect();
    const notices = listen(sender, 'undeliverable');
    const { id } = await sender.send('worker', 'job', 'poison', { delivery: 'persistent' });
    await sender.send('worker', 'job', 'good', { delivery: 'persistent' });
    for (let attempt = 0; attempt < 2; attempt++) {
      const worker = startNode(new URL('crashing-worker.js', import.meta.url), [rig.main.url]);
      rig.later(worker.kill);
      assert.equal((await worker.exited).signal, 'SIGKILL');
    }
    assert.equal((await notices.next()).id, id);
    assert.equal((await sender.deadLetters())[0].attempts, 2);
    const { body, attempt } = await (await rig.worker()).got.next();
    assert.deepEqual([body, attempt], ['good', 1]);
  });

  it('leaves a dead letter of transient mail too', async () => {
    const worker = await rig.worker(throwing(fatal()));
    await refused(
      worker.send('worker', 'job', 'kept', { delivery: 'transient', until: 'processed' }),
      'HANDLER_FAILED',
    );
    await rig.restart(worker);
    assert.deepEqual(bodies(await worker.deadLetters({ bodies: true })), ['kept']);
  });
});

describe('dead letters', () => {
  const rig = useMailRig();
  const kill = (sender, body, options) =>
    refused(sender.send('worker', 'job', body, { until: 'processed', ...options }), 'HANDLER_FAILED');

  it('are listed, redriven and purged by profile, across a restart', async () => {
    let mended = false;
    const worker = await rig.worker(() => mended || Promise.reject(fatal()));
    for (const n of range(3)) await kill(worker, n, { headers: { n } });
    await rig.restart(worker);
    assert.deepEqual(bodies(await worker.deadLetters({ bodies: true, to: 'worker', limit: 2 })), [0, 1]);
    mended = true;
    assert.equal(await worker.purge({ headers: { n: 1 } }), 1);
    assert.equal(await worker.redrive({ event: 'job' }), 2);
    assert.deepEqual(
      (await worker.got.take(5)).slice(3).map(({ body, attempt }) => [body, attempt]),
      [
        [0, 1],
        [2, 1],
      ],
    );
    await rig.assertEmpty();
  });

  it('of transient mail lose the oldest at their quota, and all at their retention, and the log says so', async () => {
    await rig.server({ limits: { deadLetters: 2, deadLetterMs: 1500 } });
    const worker = await rig.worker(throwing(fatal()));
    for (const n of range(3)) await kill(worker, n, { delivery: 'transient' });
    assert.deepEqual(bodies(await worker.deadLetters({ bodies: true })), [1, 2]);
    await rig.main.logs.find(({ msg }) => /discarded/.test(msg));
    await eventually(async () => (await worker.deadLetters()).length === 0);
    await rig.assertEmpty();
  });

  it('are announced only once they are on disk', async () => {
    const finish = gate();
    const worker = await rig.worker(() => finish);
    const notices = listen(worker, 'undeliverable');
    const told = [];
    const sent = kill(worker, 1).then(() => told.push('until'));
    await worker.got.next();
    const { reached, release } = rig.main.journal.hold();
    finish.reject(fatal());
    await reached;
    await eventually(async () => (await worker.deadLetters()).length === 1);
    assert.deepEqual([told, notices.all], [[], []]);
    release();
    await Promise.all([sent, notices.next()]);
  });

  it('are announced to a warm sender when it returns, once', async () => {
    const box = await rig.mailbox('worker');
    const sender = await rig.linked(undefined, {}, { name: 'sender' });
    const notices = listen(sender, 'undeliverable');
    const { id } = await sender.send('worker', 'job', 0);
    await sender.vanish();
    await (await box.get()).nack(fatal());
    await rig.restart();
    await sender.comeBack();
    assert.equal((await notices.next()).id, id);
    await sender.services();
    await rig.restart(sender);
    await sender.services();
    assert.equal(notices.all.length, 1);
  });

  it('can be redriven after their address was forgotten', async () => {
    const box = await rig.mailbox('worker');
    await box.send('worker', 'job', 'sent');
    await box.broadcast('worker', 'job', 'broadcast');
    for (let message; (message = await box.get());) await message.nack(fatal());
    const { address } = [...rig.main.core.registry.services.get(box.id).consumers[0].addresses][0].main;
    await Promise.all(range(8200).map((n) => box.broadcast(`nobody${n}`, 'job', 0)));
    assert.ok(address.retired);
    await box.redrive({});
    assert.deepEqual(bodies(await takeAll(box)), ['sent', 'broadcast']);
    await rig.assertEmpty();
  });

  it('take in a message that the server cannot hand out, while the rest goes on', async () => {
    const worker = await rig.worker();
    const { policy } = rig.main.core;
    policy.inspect = ({ message }) => assert.notEqual(message.seq, 1);
    await refused(worker.send('worker', 'job', 0, { until: 'processed' }), 'INTERNAL');
    await worker.send('worker', 'job', 1);
    assert.equal((await worker.got.next()).body, 1);
    assert.deepEqual(bodies(await worker.deadLetters({ bodies: true })), [0]);
  });
});
