import assert from 'node:assert/strict';
import { bodiesOf, upTo, useReflexRig } from '../support/reflexes.js';
import { gate, refused } from '../support/rig.js';

describe('{ forward }', () => {
  const rig = useReflexRig();
  const tee = `return { onMessage: ({ to }) => to === 'shop' ? { forward: [{}, { to: 'audit' }] } : undefined };`;
  const mailbox = (name) => rig.connect({ name, key: name, events: { pay: {} } });

  it('makes a message for each entry, which the rest of the chain sees', async () => {
    await rig.serve({ tee, mark: `return { onMessage: async ({ to, body }) => ({ change: { body: to + body } }) };` });
    const [shop, audit] = [await rig.receiver('shop', 'pay'), await rig.receiver('audit', 'pay')];
    const sent = await Promise.all(upTo(50).map((n) => shop.send('shop', 'pay', n)));
    const [own, copies] = [await shop.got.take(50), await audit.got.take(50)];
    assert.deepEqual(
      own.map(({ id, body }) => [id, body]),
      sent.map(({ id }, n) => [id, `shop${n}`]),
    );
    assert.deepEqual(
      bodiesOf(copies),
      upTo(50).map((n) => `audit${n}`),
    );
    assert.equal(copies[0].from.id, shop.id);
  });

  it('accepts all or none', async () => {
    await rig.serve({
      tee,
      veto: `return { onMessage: ({ to, body }) => to === 'audit' && body === 2 ? { reject: 'no' } : undefined };`,
    });
    const shop = await mailbox('shop');
    await refused(shop.send('shop', 'pay', 1), 'NO_ADDRESSEE', /audit/);
    const audit = await mailbox('audit');
    await refused(shop.send('shop', 'pay', 2), 'REJECTED');
    await shop.send('shop', 'pay', 3);
    await rig.restart();
    for (const box of [shop, audit]) {
      assert.equal((await box.get({}, { timeoutMs: 60_000 })).body, 3);
      assert.equal(await box.get(), undefined);
    }
  });

  it("gives a request the first one's reply once all have ended, or any one's failure", async () => {
    await rig.serve({ tee });
    const audited = gate();
    const shop = await rig.receiver('shop', 'pay', { handler: () => 'paid' });
    await rig.receiver('audit', 'pay', {
      handler: (body) => (body === 1 ? audited : Promise.reject(new Error('no audit'))),
    });
    const reply = shop.request('shop', 'pay', 1);
    await shop.got.next();
    assert.equal(await Promise.race([reply, shop.services().then(() => 'waits')]), 'waits');
    audited.resolve('audited');
    assert.equal(await reply, 'paid');
    await refused(shop.request('shop', 'pay', 2), 'HANDLER_FAILED', /no audit/);
  });

  for (const until of ['delivered', 'processed']) {
    it(`resolves until: '${until}' when all are`, async () => {
      await rig.serve({ tee });
      const [shop, audit] = [await mailbox('shop'), await mailbox('audit')];
      const sent = shop.send('shop', 'pay', 1, { until });
      await (await shop.get({}, { timeoutMs: 60_000 })).ack();
      assert.equal(await Promise.race([sent, shop.services().then(() => 'waits')]), 'waits');
      await (await audit.get()).ack();
      await sent;
    });
  }

  it('forwards an idempotent send once', async () => {
    await rig.serve({ tee });
    const [shop, audit] = [await mailbox('shop'), await mailbox('audit')];
    const send = (from) => from.send('shop', 'pay', 1, { idempotencyKey: 'k' });
    const [first, second] = await Promise.all([send(shop), send(audit)]);
    await rig.restart();
    assert.deepEqual([second.id, (await send(shop)).id], [first.id, first.id]);
    for (const box of [shop, audit]) assert.equal((await box.envelopes()).length, 1);
  });

  it('clears them together, also after a restart', async () => {
    await rig.serve({ tee });
    const [shop, audit] = [await mailbox('shop'), await mailbox('audit')];
    const [first, second, third] = await Promise.all(upTo(3).map((n) => shop.send('shop', 'pay', n)));
    assert.equal(await shop.clear(second.id), true);
    await (await shop.get()).ack();
    await rig.restart();
    await shop.send('audit', 'pay', 'last');
    assert.deepEqual([await shop.clear(first.id), await shop.clear(third.id)], [true, true]);
    assert.equal((await audit.get({}, { timeoutMs: 60_000 })).body, 'last');
    assert.equal(await shop.get(), undefined);
  });

  it('tells a sender that waits across a restart once all have ended', async () => {
    await rig.serve({ tee });
    const [shop, audit] = [await mailbox('shop'), await mailbox('audit')];
    const sent = shop.send('shop', 'pay', 1, { until: 'processed' });
    await (await shop.get({}, { timeoutMs: 60_000 })).ack();
    await rig.restart();
    await (await audit.get({}, { timeoutMs: 60_000 })).ack();
    await sent;
  });

  it('counts the copies of a broadcast over all, though the first has none', async () => {
    await rig.serve({ tee });
    const audit = await rig.receiver('audit', 'pay');
    assert.equal((await audit.broadcast('shop', 'pay', 1, { until: 'processed' })).copies, 1);
    assert.equal(audit.got.all.length, 1);
  });
});
