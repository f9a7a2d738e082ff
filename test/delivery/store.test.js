import assert from 'node:assert/strict';
import { bodies, eventually, range, refused } from '../support/rig.js';
import { takeAll, throwing, useMailRig } from './support.js';

describe('stored mail', () => {
  const rig = useMailRig();
  const filled = (n, size) => new Uint8Array(size).fill(n);
  const waiting = ({ id }) =>
    rig.main.core.registry.services.get(id).consumers[0].queues.flatMap((queue) => [...queue]);

  it('is neither confirmed nor delivered before its commit, nor overtaken', async () => {
    const worker = await rig.worker();
    const { reached, release } = rig.main.journal.hold();
    const confirmed = [];
    const sent = ['guaranteed', 'transient'].map((delivery) =>
      worker.send('worker', 'job', delivery, { delivery }).then(() => confirmed.push(delivery)),
    );
    await reached;
    await worker.services();
    const early = [...confirmed, ...worker.got.all];
    release();
    assert.deepEqual(early, []);
    await Promise.all(sent);
    assert.deepEqual(bodies(await worker.got.take(2)), ['guaranteed', 'transient']);
  });

  it('is refused while commits fail, leaves no trace, and flows again afterwards', async () => {
    const box = await rig.mailbox('worker');
    await box.send('worker', 'job', 'old');
    rig.main.journal.failing = true;
    const options = { idempotencyKey: 'k', orderKey: 'k' };
    await Promise.all(
      [
        box.send('worker', 'job', 'lost', options),
        box.send('worker', 'job', 'lost', options),
        box.broadcast('worker', 'job', 'lost'),
      ].map((sent) => refused(sent, 'STORE_FAILED')),
    );
    await box.send('worker', 'job', 'transient', { delivery: 'transient' });
    assert.equal((await box.envelopes()).length, 2);
    rig.main.journal.failing = false;
    await box.send('worker', 'job', 'new', options);
    await rig.restart(box);
    assert.deepEqual(bodies(await takeAll(box)), ['old', 'new']);
    await rig.assertEmpty();
  });

  it('has an acknowledgement written once commits work again', async () => {
    const box = await rig.mailbox('worker');
    await box.send('worker', 'job', 0);
    rig.main.journal.failing = true;
    assert.equal((await refused((await box.get()).ack(), 'STORE_FAILED')).outcome, 'unknown');
    rig.main.journal.failing = false;
    await rig.main.logs.find(({ msg }) => msg === 'the store takes writes again');
    assert.deepEqual(await rig.main.journal.readBodies(['1'.padStart(16, '0')]), [undefined]);
    await rig.assertEmpty();
  });

  it('is refused at the quota, which acknowledgements free', async () => {
    await rig.server({ limits: { storeBytes: 3000 } });
    const box = await rig.mailbox('worker');
    const send = () => box.send('worker', 'job', filled(0, 1000));
    await Promise.all([send(), send(), refused(send(), 'CAPACITY_EXCEEDED', /storeBytes/)]);
    await (await box.get()).ack();
    await send();
  });

  it('is whole after sparse segments are compacted and the server restarts', async () => {
    const box = await rig.mailbox('worker');
    await rig.receiver('sink', 'job', { concurrency: 100 });
    await Promise.all(range(1000).map((n) => box.send(n % 100 ? 'sink' : 'worker', 'job', filled(n / 100, 1000))));
    const before = await rig.main.journal.keys('envelopes');
    await eventually(async () =>
      (await rig.main.journal.readBodies(before)).every((row) => !row || row.length < 20_000),
    );
    await rig.restart(box);
    assert.deepEqual(
      bodies(await takeAll(box)),
      range(10).map((n) => filled(n, 1000)),
    );
    await rig.assertEmpty();
  });

  it('has its bodies evicted from memory, and read back in order', async () => {
    const box = await rig.mailbox('worker');
    await Promise.all(range(40).map((n) => box.send('worker', 'job', filled(n, 2 ** 20))));
    await eventually(() => waiting(box).filter(({ message }) => message.body).length <= 32);
    assert.deepEqual(
      bodies(await takeAll(box)).map((body) => body.at(-1)),
      range(40),
    );
    assert.ok(rig.main.journal.reads > 0);
  });

  it('has its bodies evicted while it waits for a retry', async () => {
    const worker = await rig.worker(throwing(new Error('down')), { concurrency: 64, retry: { backoffMs: 60_000 } });
    for (const n of range(40)) await worker.send('worker', 'job', filled(n, 2 ** 20));
    const { timers: timed } = rig.main.core.backlog;
    await eventually(() => timed.size === 40);
    await eventually(() => [...timed.keys()].filter(({ message }) => message.body).length <= 32);
  });

  it('does not keep other queues’ bodies in memory when it is read back', async () => {
    const box = await rig.mailbox('worker');
    await rig.mailbox('other');
    await Promise.all(range(3000).map((n) => box.send(n % 10 ? 'other' : 'worker', 'job', filled(0, 500))));
    await rig.restart(box);
    await box.get();
    const chunks = new Set(waiting(box).map(({ message }) => message.body?.chunk));
    assert.ok([...chunks].reduce((sum, chunk) => sum + (chunk?.bytes.length ?? 0), 0) < 400_000);
  });

  it('survives kill -9 once it is confirmed, with its warm receiver', async () => {
    const { data, kill } = await rig.process();
    await rig.warm();
    const sender = await rig.connect();
    await Promise.all(range(50).map((n) => sender.send('worker', 'job', n)));
    await kill();
    rig.main = await rig.server({ data });
    await (await rig.connect()).send('worker', 'job', 50);
    assert.deepEqual(bodies(await (await rig.worker()).got.take(51)), range(51));
  });

  it('fails a long chain of one orderKey, and redrives it ahead of a backlog, in order', async () => {
    const box = await rig.mailbox('worker', {}, { disconnect: 'failure' });
    const sender = await rig.connect();
    await Promise.all(range(10_000).map((n) => sender.send('worker', 'job', n, n % 2 ? { orderKey: 'k' } : {})));
    await box.close();
    await rig.settled();
    await rig.warm();
    await Promise.all(range(5000).map((n) => sender.send('worker', 'job', 10_000 + n)));
    assert.equal(await sender.redrive({}), 10_000);
    const got = bodies(await (await rig.worker(undefined, { concurrency: 512 })).got.take(15_000));
    const even = (all) => all.filter((n) => n % 2 === 0);
    assert.deepEqual(even(got), even(range(15_000)));
    await rig.assertEmpty();
  });
});
