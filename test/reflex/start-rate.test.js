import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { upTo, useReflexRig } from '../support/reflexes.js';
import { refused } from '../support/rig.js';

const MESSAGES = 10;
const EVERY_MS = 200;

describe("a quota's startRate", () => {
  const rig = useReflexRig();
  const limit = (startRate = { messages: MESSAGES, everyMs: EVERY_MS }) => ({
    use: 'limit',
    options: { quotas: [{ match: { service: 'crm' }, startRate }] },
  });
  // Timed in the server, since a busy machine can hold a delivery up for any time.
  const timer = `return { onDeliver() { probe.note(performance.now()); } };`;
  const workers = (count) => Promise.all(upTo(count).map(() => rig.receiver('crm', 'call', { concurrency: 4 })));
  const send = (sender, count) => Promise.all(upTo(count).map((n) => sender.send('crm', 'call', n)));

  function assertWithinRate(times) {
    for (const [n, time] of times.slice(MESSAGES).entries())
      assert.ok(time - times[n] >= EVERY_MS, `${MESSAGES + 1} started in ${time - times[n]} ms`);
  }

  it('holds over eight workers, also after a pause and after an idle time', async () => {
    await rig.serve({ timer }, [limit(), 'timer']);
    const [sender] = await workers(8);
    await send(sender, 25);
    await rig.notes.take(25);
    await sender.pause('crm');
    await send(sender, 35);
    await sleep(2 * EVERY_MS);
    await sender.resume('crm');
    await rig.notes.take(35);
    await sleep(1.5 * EVERY_MS);
    await send(sender, 25);
    await rig.notes.take(25);
    assertWithinRate(rig.notes.all);
  });

  it('holds while an async onDeliver decides, and through reloads', async () => {
    const slow = (version) => `return { async onDeliver() {
      await new Promise((resolve) => setTimeout(resolve, ${version})); probe.note(performance.now()); } };`;
    await rig.serve({ slow: slow(5) }, [limit(), 'slow']);
    const [sender] = await workers(8);
    await send(sender, 40);
    for (const version of [6, 7, 8, 9]) {
      await rig.notes.take(10);
      await rig.change({ slow: slow(version) }, [limit(), 'slow']);
    }
    assertWithinRate(rig.notes.all);
  });

  it('counts retries and get(), leaves other mail alone, and lets the rest go when it is removed', async () => {
    await rig.serve({}, [limit({ messages: 2, everyMs: 3_600_000 })]);
    const crm = await rig.connect({ name: 'crm', events: { call: { retry: { backoffMs: 0 } } } });
    const other = await rig.receiver('other', 'call', { handler: () => 'free' });
    await send(crm, 2);
    await (await crm.get()).nack();
    await (await crm.get()).ack();
    assert.equal(await crm.get(), undefined);
    assert.equal(await other.request('other', 'call'), 'free');
    await rig.change({}, []);
    assert.equal((await crm.get()).body, 1);
  });

  it('hands a worker nothing that it cannot start at once', async () => {
    await rig.serve({}, [limit({ messages: 100_000 })]);
    const handler = (body) => (body === 'slow' ? rig.gate('slow') : undefined);
    const worker = await rig.receiver('crm', 'call', { handler });
    // Enough for a quick handler to ask for prefetch.
    await send(worker, 300);
    await worker.got.take(300);
    await worker.pause('crm');
    await Promise.all([worker.send('crm', 'call', 'slow'), send(worker, 5)]);
    const [, [{ events }]] = await Promise.all([worker.resume('crm'), worker.got.next().then(() => worker.services())]);
    assert.deepEqual([events.call.running, events.call.waiting], [1, 5]);
  });

  for (const [end, left] of [
    ['stop', 1],
    ['kill', 0],
  ]) {
    it(`has ${left} of its 2 starts left after one start and a ${end} of the server`, async () => {
      const entries = [limit({ messages: 2, everyMs: 3_600_000 })];
      const first = await rig.serveApart({}, entries);
      const crm = await rig.connect({ name: 'crm', events: { call: {} } });
      await send(crm, 3);
      await (await crm.get()).ack();
      await first[end]();
      const { url } = await rig.serveApart({}, entries, { data: first.data });
      const next = await rig.connect({ servers: url, name: 'crm', events: { call: {} } });
      assert.equal([await next.get(), await next.get()].filter(Boolean).length, left);
    });
  }

  it('starts again a span after a kill of the server', async () => {
    const entries = [limit({ messages: 1, everyMs: 1000 })];
    const first = await rig.serveApart({}, entries);
    await (await rig.connect()).send('crm', 'call', 1, { delivery: 'persistent' });
    await first.kill();
    const { url } = await rig.serveApart({}, entries, { data: first.data });
    await (await rig.receiver('crm', 'call', {}, { servers: url })).got.next();
  });

  it('does not load without its span', () =>
    refused(rig.serve({ own: 'return { quotas: [{ startRate: { messages: 1 } }] };' }), 'INVALID_CONFIG', /everyMs/));
});
