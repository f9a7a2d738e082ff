import assert from 'node:assert/strict';
import { mock } from 'node:test';
import { bodies, gate, listen, range, refused } from '../support/rig.js';
import { fatal, takeAll, useMailRig } from './support.js';

describe('a mailbox', () => {
  const rig = useMailRig();

  it('lists and hands out by profile, oldest first', async () => {
    const box = await rig.connect({ name: 'box', events: { job: {}, audit: {} } });
    const shop = await rig.connect({ name: 'shop' });
    await box.send('box', 'job', 0);
    await shop.send('box', 'audit', 1, { headers: { kind: 'x' } });
    const { id } = await shop.send('box', 'job', 2);
    await shop.send('box', 'job', 3, { headers: { kind: 'x' } });
    const envelopes = await box.envelopes();
    assert.deepEqual(
      envelopes.map(({ event }) => event),
      ['job', 'audit', 'job', 'job'],
    );
    assert.ok(envelopes.every((envelope) => !('body' in envelope)));
    assert.equal((await box.envelopes({ from: 'shop' }, { limit: 2 })).length, 2);
    assert.equal((await box.get({ id })).body, 2);
    assert.equal((await box.get({ event: 'job', headers: { kind: 'x' } })).body, 3);
    assert.equal((await box.get({ from: 'shop' })).body, 1);
    assert.equal(await box.get({ from: 'shop' }, { timeoutMs: 20 }), undefined);
  });

  it('gives each waiting get() its match, past mail that it does not want', async () => {
    const [a, b] = [await rig.mailbox('worker'), await rig.mailbox('worker')];
    await a.send('worker', 'job', 'unwanted');
    for (const n of range(2)) {
      await a.send('worker', 'job', n, { headers: { wanted: true } });
      await (await a.get({ headers: { wanted: true } })).nack(fatal());
    }
    const gets = [a, b].map((box) => box.get({ headers: { wanted: true } }, { timeoutMs: 10_000 }));
    await Promise.all([a.services(), b.services()]);
    await a.redrive({});
    assert.deepEqual(new Set(bodies(await Promise.all(gets))), new Set([0, 1]));
  });

  it('takes back what is not acknowledged in time, and a late ack changes nothing', async () => {
    const slow = await rig.mailbox('worker', { timeoutMs: 50, retry: { backoffMs: 0 } });
    const other = await rig.mailbox('worker');
    await slow.send('worker', 'job', 0);
    const late = await slow.get();
    const again = await other.get({}, { timeoutMs: 10_000 });
    assert.equal(again.attempt, 2);
    await refused(late.ack(), 'TIMEOUT');
    await again.ack();
    await rig.assertEmpty();
  });

  it('clears what waits, for good, and not what is running', async () => {
    const box = await rig.mailbox('worker');
    const running = await box.send('worker', 'job', 0);
    const waiting = await box.send('worker', 'job', 1);
    const delayed = await box.send('worker', 'job', 2, { delayMs: 3_600_000, orderKey: 'k' });
    const message = await box.get();
    const cleared = [];
    for (const { id } of [running, waiting, waiting, delayed]) cleared.push(await box.clear(id));
    assert.deepEqual(cleared, [false, true, false, true]);
    await message.ack();
    await rig.assertEmpty();
  });

  it('dead-letters mail at its ttlMs, across a restart', async () => {
    const box = await rig.mailbox('worker');
    const notices = listen(box, 'undeliverable');
    const { id } = await box.send('worker', 'job', 0, { ttlMs: 500 });
    await rig.restart();
    const notice = await notices.next();
    assert.deepEqual([notice.id, notice.reason.code], [id, 'TIMEOUT']);
    assert.equal(await box.get(), undefined);
  });

  it('holds mail for its delayMs, across a restart, while later mail passes', async () => {
    const worker = await rig.worker();
    const sentAt = performance.now();
    await worker.send('worker', 'job', 'late', { delayMs: 800 });
    await worker.send('worker', 'job', 'now', { until: 'processed' });
    await rig.restart();
    assert.deepEqual(bodies(await worker.got.take(2)), ['now', 'late']);
    assert.ok(performance.now() - sentAt >= 799);
  });

  it('hands out all its mail though the delay of a broadcast ended while its copies were made', async () => {
    const boxes = [];
    for (const _ of range(60)) boxes.push(await rig.mailbox('box'));
    const [first] = boxes;
    const post = (body, mark, delayMs) =>
      first.broadcast('box', 'job', body, { delivery: 'transient', headers: { mark }, delayMs });
    await Promise.all(range(20).map((n) => first.send({ id: first.id }, 'job', n)));
    const looking = first.get({ headers: { mark: 2 } }, { timeoutMs: 10_000 });
    await first.services();
    // Ten milliseconds pass each time that the clock is read.
    const read = performance.now.bind(performance);
    let gained = 0;
    const clock = mock.method(performance, 'now', () => read() + (gained += 10));
    const posting = Promise.all([post('delayed', 1, 300), post('plain', 1), post('behind them', 2), looking]);
    const [{ id }] = await posting.finally(() => clock.mock.restore());
    await boxes.at(-1).get({ id }, { timeoutMs: 10_000 });
    const taken = [];
    for (const _ of range(3)) taken.push((await first.get({ headers: { mark: 1 } }))?.body);
    assert.deepEqual(taken, ['delayed', 'plain', undefined]);
    assert.equal((await first.envelopes()).length, 20);
  });

  it('withdraws a waiting message when its signal is aborted', async () => {
    const box = await rig.mailbox('worker');
    const controller = new AbortController();
    const sent = refused(box.send('worker', 'job', 0, { until: 'processed', signal: controller.signal }), 'ABORTED');
    await box.saved();
    controller.abort();
    await sent;
    assert.equal(await box.get(), undefined);
  });

  it('withdraws a message that a reflex is still looking at', async () => {
    const box = await rig.mailbox('worker');
    const [reached, verdict] = [gate(), gate()];
    rig.main.core.policy.screen = () => (reached.resolve(), verdict);
    const controller = new AbortController();
    const sent = refused(box.send('worker', 'job', 0, { signal: controller.signal }), 'ABORTED');
    await reached;
    controller.abort();
    await sent;
    await box.services();
    verdict.resolve();
    await box.send('worker', 'job', 1);
    assert.deepEqual(bodies(await takeAll(box)), [1]);
  });
});
