import assert from 'node:assert/strict';
import { bodies, gate, nextState, range, refused, useRig } from '../support/rig.js';
import { sever } from './helpers.js';

describe('the outbox', () => {
  const rig = useRig();

  async function cast({ limits, outbox, handler } = {}) {
    await rig.server({ limits });
    const proxy = await rig.proxy();
    const worker = await rig.receiver('worker', 'job', { handler });
    const sender = await rig.connect({ servers: proxy.url, outbox });
    const goOffline = () => (sever(proxy), nextState(sender, 'connecting'));
    return { proxy, worker, sender, goOffline, send: (body, options) => sender.send('worker', 'job', body, options) };
  }

  for (const outbox of [{ maxMessages: 3 }, { maxBytes: 2500 }]) {
    it(`refuses sends past its ${Object.keys(outbox)[0]}, and takes them again once there is room`, async () => {
      const { proxy, goOffline, send } = await cast({ outbox });
      await goOffline();
      const body = 'x'.repeat(1000);
      const sends = range(3).map(() => send(body));
      assert.equal((await refused(send(body), 'CAPACITY_EXCEEDED', /outbox is full/)).outcome, 'refused');
      proxy.heal();
      await Promise.all(sends);
      await send(body);
    });
  }

  it('keeps large bodies and replies apart while their memory is reused, also when they are sent again', async () => {
    const { proxy, sender } = await cast({ handler: (body) => body });
    const bodyOf = (number) => ({ number, bytes: new Uint8Array(20_000 + ((number * 7919) % 200_000)).fill(number) });
    const echoInTurn = async (first) => {
      for (let number = first; number < 240; number += 8) {
        const reply = sender.request('worker', 'job', bodyOf(number));
        if (number % 100 === 50) proxy.cut();
        assert.deepEqual(await reply, bodyOf(number));
      }
    };
    await Promise.all(range(8).map(echoInTurn));
  });

  for (const [limits, fits] of [
    [{ sendWindow: 4 }, 4],
    [{ sendWindowBytes: 2500 }, 2],
    [{ sendWindowBytes: 10 }, 1],
  ]) {
    it(`leaves no more unconfirmed than ${JSON.stringify(limits)} allows`, async () => {
      const { proxy, worker, send } = await cast({ limits });
      proxy.halfOpen('toClient');
      const sends = range(20).map((n) => send({ n, padding: 'x'.repeat(1000) }));
      await worker.got.take(fits);
      await worker.send('worker', 'job', 'marker', { until: 'processed' });
      assert.equal(worker.got.all.length, fits + 1);
      proxy.cut();
      await Promise.all(sends);
      assert.deepEqual(
        bodies(await worker.got.take(21 - fits))
          .slice(1)
          .map(({ n }) => n),
        range(20 - fits, fits),
      );
    });
  }

  it('never sends what expired or was aborted while it waited', async () => {
    const { proxy, worker, sender, goOffline, send } = await cast();
    await goOffline();
    const controller = new AbortController();
    const calls = [
      refused(send(1, { ttlMs: 20 }), 'TIMEOUT'),
      refused(sender.request('worker', 'job', 2, { timeoutMs: 20 }), 'TIMEOUT'),
      refused(send(3, { signal: controller.signal }), 'ABORTED'),
    ];
    const saved = sender.saved();
    controller.abort();
    for (const { outcome } of await Promise.all(calls)) assert.equal(outcome, 'refused');
    await saved;
    proxy.heal();
    await send(4);
    assert.equal((await worker.got.next()).body, 4);
  });

  it('resolves saved() while later sends are still unconfirmed', async () => {
    const { proxy, sender, send } = await cast({ limits: { sendWindow: 1 } });
    const first = send(1).then(() => proxy.halfOpen());
    const saved = sender.saved();
    const later = Promise.allSettled([send(2), send(3)]);
    await Promise.all([first, saved]);
    const lost = refused(sender.saved(), 'CLOSED');
    sever(proxy);
    await sender.close({ timeoutMs: 0 });
    await Promise.all([lost, later]);
  });

  it('counts the copies of a broadcast that had to wait for its receiver', async () => {
    const released = gate();
    const { worker, sender } = await cast({ limits: { paceMessages: 1 }, handler: () => released });
    const sends = range(300).map((n) => sender.broadcast('worker', 'job', n, { delivery: 'transient' }));
    await Promise.all([worker.got.next(), sender.saved()]);
    released.resolve();
    assert.deepEqual(new Set((await Promise.all(sends)).map(({ copies }) => copies)), new Set([1]));
  });

  it('goes by the limits of the server that it sends to', async () => {
    const [main, spare] = [await rig.server(), await rig.server({ limits: { bodyBytes: 100 } })];
    const worker = await rig.receiver('worker', 'job', {}, { servers: [main.url, spare.url], allServers: true });
    await (await rig.connect({ servers: spare.url })).send('worker', 'job', 1, { delivery: 'persistent' });
    await worker.got.next();
    await worker.send('worker', 'job', 'x'.repeat(1000));
  });
});
