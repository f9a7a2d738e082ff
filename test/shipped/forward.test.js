import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { held, untilAborted } from '../broker/support.js';
import { fatal, never, throwing } from '../delivery/support.js';
import { eventually, range, refused } from '../support/rig.js';
import { tokenOf, usePolicyRig, usersOf } from './policy-rig.js';
import { bodiesOf, reloadProblem } from './routing-support.js';

describe('forward', () => {
  const rig = usePolicyRig('forward');
  const groups = { a: ['a'], b: ['b'], both: ['a', 'b'], typed: { type: 'screen' } };
  const match = { service: 'front' };
  /** Resolves to a caller. */
  async function start(to, row, options) {
    await rig.start({ groups, table: [{ event: 'job', to, ...row }], ...options }, { match });
    return rig.connect();
  }
  const member = (name, handler = () => name, options) => rig.receiver(name, 'job', { handler }, options);
  const ask = (shop, options) => shop.request('front', 'job', 1, options);
  const running = (shop, name, count) => eventually(async () => (await shop.processing(name, 'job')).running === count);

  it("runs the manual's example", async () => {
    await rig.startExample('forward.md');
    await rig.receiver('billing-eu', 'order.place', { handler: () => 'billed' });
    const stock = await rig.receiver('stock', 'order.place', { handler: () => 'reserved' });
    const shop = await rig.connect();
    assert.equal(await shop.request('orders', 'order.place', 1), 'billed');
    assert.deepEqual(bodiesOf(stock.got.all), [1]);
    await refused(shop.request('orders', 'typo'), 'REJECTED', /no row for "typo"/);
  });

  it('balances over a whole group, by names or by profile', async () => {
    const shop = await start(['both', { group: 'typed', ignored: true }]);
    await Promise.all([member('a'), member('b')]);
    const screen = await member('c', undefined, { type: 'screen' });
    const replies = [];
    for (const _ of range(4)) replies.push(await ask(shop));
    assert.deepEqual([new Set(replies), screen.got.all.length], [new Set(['a', 'b']), 4]);
  });

  it('answers once every required group has, with the first reply that is not ignored', async () => {
    const shop = await start([{ group: 'typed', ignored: true }, 'a', 'b']);
    const [slow, last] = [held('a'), held('ignored')];
    const [a, b] = await Promise.all([member('a', slow), member('b'), member('c', last, { type: 'screen' })]);
    let answered = false;
    const reply = ask(shop).finally(() => (answered = true));
    await Promise.all([a.got.next(), b.got.next()]);
    await running(shop, 'b', 0);
    slow.open();
    await running(shop, 'a', 0);
    assert.equal(answered, false);
    last.open();
    assert.equal(await reply, 'b');
  });

  it('fails with a required group, and starts nothing if one is absent', async () => {
    const shop = await start(['a', 'b']);
    const a = await member('a');
    await refused(ask(shop), 'NO_ADDRESSEE', /"b"/);
    await member('b', throwing(fatal()));
    await refused(ask(shop), 'HANDLER_FAILED', /no use/);
    await running(a, 'a', 0);
    assert.equal(a.got.all.length, 1);
  });

  it('neither waits for an optional group nor fails with it', async () => {
    const shop = await start([{ group: 'b', required: false }, 'a']);
    await member('a');
    assert.equal(await ask(shop), 'a');
    const b = await member('b', throwing(fatal()));
    assert.equal(await ask(shop), 'a');
    await b.addEvent('job', { handler: never });
    assert.equal(await ask(shop), 'a');
  });

  it('gives no value when every group is ignored', async () => {
    const shop = await start([{ group: 'a', ignored: true }]);
    await member('a');
    assert.equal(await ask(shop), undefined);
  });

  it('gives all instances of a group a copy, and waits for each', async () => {
    const shop = await start([{ group: 'both', copies: 'all' }]);
    await refused(ask(shop), 'NO_ADDRESSEE');
    const slow = held('slow');
    const [a] = await Promise.all([member('a'), member('b', slow)]);
    const { id, copies } = await shop.submit('front', 'job');
    await a.got.next();
    await running(shop, 'a', 0);
    assert.deepEqual([copies, (await shop.status(id)).state], [2, 'running']);
    slow.open();
    assert.equal(await shop.result(id), 'a');
    await refused(shop.submit('front', 'job', 1, { delivery: 'persistent' }), 'REJECTED', /never end/);
  });

  for (const required of [true, false]) {
    it(`ends a request to ${required ? 'a required' : 'an optional'} group at the row's timeoutMs`, async () => {
      const shop = await start([{ group: 'a', required }], { timeoutMs: 200 });
      await member('a', never);
      await refused(ask(shop), 'TIMEOUT', /^"job" got no reply/);
    });
  }

  it("never lengthens the caller's time, and passes its abort on", async () => {
    const shop = await start(['a'], { timeoutMs: 60_000 });
    const [late, aborted, caller] = [untilAborted(), untilAborted(), new AbortController()];
    const a = await member('a', (body, message) => (a.got.all.length === 1 ? late : aborted)(body, message));
    await refused(ask(shop, { timeoutMs: 2000 }), 'TIMEOUT');
    assert.equal((await late.aborted).code, 'TIMEOUT');
    const reply = refused(ask(shop, { signal: caller.signal }), 'ABORTED');
    await a.got.take(2);
    caller.abort();
    await Promise.all([reply, aborted.aborted]);
  });

  it("makes a session of the caller's key, or else its id, except with all of a group", async () => {
    const shop = await start(['both', { group: 'typed', copies: 'all', ignored: true }], { sticky: true });
    const keyOf =
      (name) =>
      (_body, { headers }) =>
        `${name} ${headers['reflexmq-sticky']}`;
    await Promise.all(['a', 'b'].map((name) => member(name, keyOf(name))));
    const screen = await member('c', undefined, { type: 'screen' });
    for (const sticky of [undefined, 'k']) {
      const replies = await Promise.all(range(6).map(() => ask(shop, { sticky })));
      assert.deepEqual(
        [...new Set(replies)].map((reply) => reply.slice(2)),
        [sticky ?? shop.id],
      );
    }
    assert.deepEqual([screen.got.all[0].headers, await shop.endSession()], [{}, true]);
  });

  it('takes the first row that matches, with its priority, and leaves other mail alone', async () => {
    const table = [
      { event: ['x', 'j*'], to: ['a'], priority: 7 },
      { event: 'job', to: ['b'] },
    ];
    await rig.start({ groups, table }, { match });
    const a = await rig.connect({ name: 'a', events: { job: {} }, properties: { room: 1 } });
    await rig.receiver('front', 'other', { handler: () => 'front' });
    await member('c', undefined, { type: 'screen' });
    await a.send({ name: 'front', properties: { room: 1 } }, 'job');
    await refused(a.send({ name: 'front', properties: { room: 2 } }, 'job'), 'NO_ADDRESSEE');
    assert.equal(await a.request('front', 'other'), 'front');
    assert.equal(await a.request({ type: 'screen' }, 'job'), 'c');
    assert.deepEqual(
      (await a.envelopes()).map(({ priority }) => priority),
      [7],
    );
  });

  it('refuses at load a table that cannot be right, and keeps the last good one', async () => {
    const shop = await start(['a']);
    await member('a');
    for (const [row, problem] of [
      [{ event: 'job', to: ['constructor'] }, /names the group "constructor"/],
      [{ event: 'job', to: [{ group: 'a', requierd: false }] }, /requierd/],
      [{ event: 'job', to: [{ group: 'a', copies: 'all' }], sticky: true }, /is sticky/],
    ]) {
      await rig.reconfigure({ groups, table: [row] }, { match });
      assert.match(reloadProblem(rig.main), problem);
    }
    assert.equal(await ask(shop), 'a');
  });

  it('is judged by the access rules for the name that the caller wrote', async () => {
    const rules = [
      { users: ['shop'], send: [{ to: 'front' }] },
      { users: ['a'], register: ['a'] },
    ];
    await rig.serve({}, [
      { use: 'access', options: { users: usersOf('shop', 'a'), rules } },
      { use: 'forward', match, options: { groups, table: [{ event: 'job', to: ['a'] }] } },
    ]);
    const a = await member('a', (_body, { from }) => from.user, { token: tokenOf('a') });
    const shop = await rig.as('shop');
    assert.equal(await ask(shop), 'shop');
    await refused(shop.request('a', 'job'), 'FORBIDDEN');
    await refused(ask(a), 'FORBIDDEN');
  });

  describe('with a job', () => {
    it('keeps the reply through a restart while other groups still run', async () => {
      const shop = await start(['a', { group: 'b', ignored: true }, { group: 'typed', required: false }]);
      const slow = held();
      const [a] = await Promise.all([member('a'), member('b', slow), member('c', never, { type: 'screen' })]);
      const { id } = await shop.submit('front', 'job');
      await a.got.next();
      await running(shop, 'a', 0);
      await rig.restart();
      slow.open();
      assert.equal(await shop.result(id), 'a');
    });

    it('stays failed until every required group has been redriven', async () => {
      const shop = await start(['a', 'b']);
      let works = false;
      await Promise.all(['a', 'b'].map((name) => member(name, () => (works ? name : Promise.reject(fatal(name))))));
      const { id } = await shop.submit('front', 'job');
      const letters = await eventually(async () => shop.deadLetters().then((all) => all.length === 2 && all));
      const [a, b] = letters.toSorted((one) => (one.id === id ? -1 : 1));
      works = true;
      await shop.redrive({ id: a.id });
      await refused(shop.result(id), 'HANDLER_FAILED', /failed: b/);
      await shop.redrive({ id: b.id });
      assert.equal(await shop.result(id), 'a');
    });

    it('gets no second result from a group that ends after a restart', async () => {
      const shop = await start(['a', 'b']);
      const slow = held('b');
      await Promise.all([member('a', throwing(fatal())), member('b', slow)]);
      const { id } = await shop.submit('front', 'job');
      await refused(shop.result(id), 'HANDLER_FAILED');
      await shop.purge({});
      await rig.restart();
      await running(shop, 'b', 1);
      await refused(shop.result(id), 'HANDLER_FAILED');
      slow.open();
      await running(shop, 'b', 0);
      await refused(shop.result(id), 'HANDLER_FAILED');
    });

    it('gets no second result from a group that ends after keepMs', async () => {
      const shop = await start(['a', 'b']);
      const slow = held('b');
      await Promise.all([member('a', throwing(fatal())), member('b', slow)]);
      const { id } = await shop.submit('front', 'job', 1, { keepMs: 3000 });
      await refused(shop.result(id), 'HANDLER_FAILED');
      await shop.purge({});
      await sleep(3100);
      slow.open();
      await running(shop, 'b', 0);
      await assert.rejects(shop.result(id), ({ code }) => ['HANDLER_FAILED', 'NOT_FOUND'].includes(code));
    });
  });
});
