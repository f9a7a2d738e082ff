import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { fatal, never, takeAll, useMailRig } from '../delivery/support.js';
import { tokenOf, usersOf } from '../shipped/policy-rig.js';
import { useReflexRig } from '../support/reflexes.js';
import { bodies, eventually, listen, range, refused } from '../support/rig.js';
import { openRpc } from '../wire/sockets.js';
import { crash, held, startWorker } from './support.js';

const ask = (shop, sticky, body, event = 'job') => shop.request('worker', event, body, { sticky });

describe('sticky sessions', () => {
  const rig = useMailRig();
  /** Each answers with its number. */
  const workers = async (count, options, settings) => {
    if (rig.main === undefined) await rig.server();
    return Promise.all(range(count).map((n) => rig.worker(() => n, settings, options)));
  };
  const sessionCommits = () =>
    rig.main.journal.commits.filter((keys) => keys.some((key) => key.startsWith('sessions/'))).length;

  it('take turns under maxSessions though they share an orderKey, and keep its order', async () => {
    const worker = await rig.worker(undefined, {}, { maxSessions: 1, sessionIdleMs: 200 });
    const ended = listen(worker, 'sessionEnded');
    await worker.send('worker', 'job', 'a1', { sticky: 'a', until: 'processed' });
    await Promise.all([
      worker.send('worker', 'job', 'b1', { sticky: 'b', orderKey: 'k' }),
      worker.send('worker', 'job', 'a2', { sticky: 'a', orderKey: 'k' }),
      worker.send('worker', 'job', 'c1', { sticky: 'c' }),
    ]);
    assert.deepEqual(bodies(await worker.got.take(4)), ['a1', 'b1', 'a2', 'c1']);
    assert.deepEqual(
      (await ended.take(4)).map(({ sticky }) => sticky),
      ['a', 'b', 'a', 'c'],
    );
    await rig.assertEmpty();
  });

  it('do not end while their mail waits behind a long run under the same orderKey', async () => {
    const worker = await rig.worker((ms) => sleep(ms), {}, { maxSessions: 2, sessionIdleMs: 300 });
    const ended = listen(worker, 'sessionEnded');
    await worker.send('worker', 'job', 0, { sticky: 'a', until: 'processed' });
    void worker.send('worker', 'job', 1000, { sticky: 'b', orderKey: 'k' });
    await worker.send('worker', 'job', 0, { sticky: 'a', orderKey: 'k', until: 'processed' });
    assert.deepEqual(ended.all, []);
  });

  it('keep all messages of a key on one instance, across events and connections, and spread the keys', async () => {
    const all = await workers(3);
    await Promise.all(all.map((worker, n) => worker.addEvent('other', { handler: () => n })));
    const [shop, again] = [await rig.connect(), await rig.connect()];
    const homes = [];
    for (const key of ['a', 'b', 'c']) {
      const replies = await Promise.all(
        range(12).map((n) => ask(n % 2 ? shop : again, key, n, n % 3 ? 'job' : 'other')),
      );
      homes.push(...new Set(replies));
    }
    assert.equal(homes.length, 3);
    assert.ok(new Set(homes).size > 1);
    const home = all[await ask(shop, true)];
    assert.equal(home.got.all.at(-1).headers['reflexmq-sticky'], shop.id);
    const ended = listen(home, 'sessionEnded');
    assert.deepEqual([await shop.endSession(), await shop.endSession()], [true, false]);
    assert.deepEqual(await ended.next(), { sticky: shop.id });
  });

  it("are each user's own", async () => {
    const rules = [{ users: ['*'], send: [{ to: '*' }], register: ['worker'] }];
    await rig.server({ reflexes: [{ use: 'access', options: { users: usersOf('ann', 'bob'), rules } }] });
    const all = await workers(2, { token: tokenOf('bob'), maxSessions: 1 });
    const [ann, bob] = await Promise.all(['ann', 'bob'].map((user) => rig.connect({ token: tokenOf(user) })));
    const home = await ask(ann, 'k');
    assert.equal(await bob.endSession('k'), false);
    assert.equal(await ask(bob, 'k'), 1 - home);
    const ended = listen(all[home], 'sessionEnded');
    await ann.endSession('k');
    assert.deepEqual(await ended.next(), { sticky: 'k', user: 'ann' });
  });

  it('wait at maxSessions, without holding up the others, until one ends or a place is added', async () => {
    const [[worker], shop] = [await workers(1, { maxSessions: 1 }), await rig.connect()];
    await ask(shop, 'a', 'a1');
    const [b, c] = [ask(shop, 'b', 'b'), ask(shop, 'c', 'c')];
    await Promise.all([ask(shop, 'a', 'a2'), ask(shop, undefined, 'plain')]);
    await shop.endSession('a');
    await b;
    assert.deepEqual(bodies(worker.got.all), ['a1', 'a2', 'plain', 'b']);
    await worker.update({ maxSessions: 2 });
    await c;
    assert.equal((await shop.services('worker'))[0].sessions, 2);
  });

  it('begin in the order in which they came, however they are addressed', async () => {
    const [[worker], shop] = [await workers(1, { maxSessions: 1 }), await rig.connect()];
    await ask(shop, 'first', 'first');
    const addressees = ['w*', 'worker', '*r', 'w*'];
    const replies = addressees.map((to, n) => shop.request(to, 'job', n, { sticky: `key ${n}` }));
    await ask(shop, undefined, 'plain');
    for (const [n, reply] of replies.entries()) {
      await shop.endSession(n === 0 ? 'first' : `key ${n - 1}`);
      await reply;
    }
    assert.deepEqual(bodies(worker.got.all), ['first', 'plain', 0, 1, 2, 3]);
  });

  it('end when idle, are bounded, and leave nothing behind', async () => {
    const { journal } = await rig.server({ limits: { sessions: 1 } });
    const handler = held();
    const [worker, shop] = [await rig.worker(handler, {}, { sessionIdleMs: 20 }), await rig.connect()];
    const [ended, reply] = [listen(worker, 'sessionEnded'), ask(shop, 'a')];
    await worker.got.next();
    await sleep(60);
    await refused(ask(shop, 'b'), 'CAPACITY_EXCEEDED', /limits.sessions/);
    handler.open();
    await Promise.all([reply, ended.next()]);
    await rig.assertEmpty();
    assert.deepEqual(await journal.keys('sessions'), []);
  });

  it('deliver nothing before the binding is on disk', async () => {
    const [[worker], shop] = [await workers(1), await rig.connect()];
    rig.main.journal.failing = true;
    const reply = ask(shop, 'a');
    await rig.main.logs.find(({ msg }) => msg === 'the store refuses writes');
    await worker.services();
    assert.equal(worker.got.all.length, 0);
    rig.main.journal.failing = false;
    await reply;
  });

  it('that wait together begin in one commit, shared evenly', async () => {
    const all = await workers(4, {}, { concurrency: 200 });
    const shop = await rig.connect();
    await Promise.all(range(400).map((n) => ask(shop, `key-${n}`, n)));
    assert.ok(sessionCommits() < 20, `it took ${sessionCommits()} commits`);
    for (const { got } of all) assert.ok(Math.abs(got.all.length - 100) < 20, `one has ${got.all.length}`);
  });

  it('that wait together keep their order among other mail', async () => {
    const [[worker], shop] = [await workers(1, {}, { concurrency: 100 }), await rig.connect()];
    await Promise.all(range(90).map((n) => ask(shop, n % 3 === 0 ? undefined : `key-${n % 40}`, n)));
    assert.deepEqual(bodies(worker.got.all), range(90));
  });

  it('that wait together begin in one commit, however many instances are away', async () => {
    await rig.server();
    for (const n of range(20)) await rig.warm({ key: `away-${n}` });
    await workers(1, {}, { concurrency: 500 });
    const shop = await rig.connect();
    await Promise.all(range(200).map((n) => ask(shop, `key-${n}`, n)));
    assert.ok(sessionCommits() < 10, `it took ${sessionCommits()} commits`);
  });

  it('keep their order across events when their sender goes on in the commit of their binding', async () => {
    await rig.server();
    const order = [];
    const handler = (body) => void order.push(body);
    await rig.connect({ name: 'worker', events: { add: { handler }, total: { handler } } });
    await rig.mailbox('audit');
    const shop = await rig.connect();
    // The repeat holds its sender's later mail up until that commit.
    const audit = () => shop.send('audit', 'job', 0, { idempotencyKey: 'once' });
    await Promise.all([ask(shop, 'a', 'add', 'add'), audit(), audit(), ask(shop, 'a', 'total', 'total')]);
    assert.deepEqual(order, ['add', 'total']);
  });

  it('are left for another instance when the later mail of other sessions will fill the first', async () => {
    await rig.server();
    const handler = held('first');
    const [first, shop] = [await rig.worker(handler, { concurrency: 5 }), await rig.connect()];
    const replies = 'a b b b b c d e'.split(' ').map((key) => ask(shop, key));
    await first.got.take(5);
    await rig.worker(() => 'second');
    assert.deepEqual(await Promise.all(replies.slice(5)), Array(3).fill('second'));
    handler.open();
    await Promise.all(replies);
  });

  for (const { bound, settings, options } of [
    { bound: 'concurrency', settings: { concurrency: 5 } },
    { bound: 'maxSessions', settings: { concurrency: 100 }, options: { maxSessions: 5 } },
  ]) {
    it(`that wait together are left for another instance past the ${bound} of the first`, async () => {
      await rig.server();
      const handler = held('first');
      const [first, shop] = [await rig.worker(handler, settings, options), await rig.connect()];
      const replies = range(20).map((n) => ask(shop, `key-${n}`, n));
      await first.got.take(5);
      await rig.worker(() => 'second');
      assert.deepEqual(await Promise.all(replies.slice(5)), Array(15).fill('second'));
      handler.open();
      await Promise.all(replies);
    });
  }

  it('outlast a broken link', async () => {
    const home = await rig.linked(() => 'home');
    const shop = await rig.connect();
    await ask(shop, 'a');
    await workers(1, { priority: 1 });
    await home.vanish();
    const reply = ask(shop, 'a');
    await home.comeBack();
    assert.equal(await reply, 'home');
  });

  it('outlast a killed server', async () => {
    await rig.process();
    await rig.worker(() => 'home');
    const shop = await rig.connect();
    await ask(shop, 'a');
    await crash(rig);
    await workers(1, { priority: 1 });
    await shop.services();
    assert.equal(await ask(shop, 'a'), 'home');
  });

  it('are lost with their process, even to one with its key, until they are ended', async () => {
    await rig.server();
    const [first, shop] = [await startWorker(rig, { key: 'w' }), await rig.connect()];
    const running = refused(ask(shop, 'a', 'hang'), 'SESSION_LOST');
    await first.running();
    const { id } = await shop.submit('worker', 'job', 'queued', { sticky: 'a' });
    await first.kill();
    const [second] = await workers(1, { key: 'w' });
    assert.equal((await running).outcome, 'unknown');
    assert.equal((await refused(shop.result(id), 'SESSION_LOST')).outcome, 'refused');
    await rig.restart(shop, second);
    await refused(ask(shop, 'a'), 'SESSION_LOST', /endSession/);
    await refused(ask(shop, 'a'), 'SESSION_LOST');
    await shop.endSession('a');
    await ask(shop, 'a', 'anew');
    assert.deepEqual(bodies(second.got.all), ['anew']);
  });

  it('are lost when the instance stays away, which hears of it on its return', async () => {
    await rig.server({ limits: { requestGraceMs: 50 } });
    const [home, shop] = [await rig.linked(), await rig.connect()];
    const ended = listen(home, 'sessionEnded');
    await ask(shop, 'a');
    await home.vanish();
    await refused(ask(shop, 'a'), 'SESSION_LOST');
    await home.comeBack();
    assert.deepEqual(await ended.next(), { sticky: 'a' });
  });

  it('stay apart from an ended one with the same key, through a restart', async () => {
    const { core } = await rig.server();
    const [old, shop] = [await rig.worker(never), await rig.connect()];
    await shop.send('worker', 'job', 'old', { sticky: 'a', until: 'delivered' });
    await shop.endSession('a');
    await shop.send('worker', 'job', 'unbound', { sticky: 'b', delayMs: 60_000 });
    await shop.endSession('b');
    await old.close({ timeoutMs: 0 });
    const home = await rig.worker(() => 'home');
    assert.deepEqual([await ask(shop, 'a'), await ask(shop, 'b')], ['home', 'home']);
    await core.committer.flush();
    await rig.restart(shop, home);
    await workers(1, { priority: 1 });
    assert.deepEqual([await ask(shop, 'a'), await ask(shop, 'b')], ['home', 'home']);
  });

  it('keep retries and delayed messages on the instance, and a redriven one leaves its session', async () => {
    const failing = (body, { attempt, headers }) => {
      if (body === 'fatal' && headers['reflexmq-sticky']) throw fatal();
      if (attempt < 3 && body === 'flaky') throw new Error('again');
    };
    const all = [
      await rig.worker(failing, { retry: { backoffMs: 1 } }),
      await rig.worker(failing, { retry: { backoffMs: 1 } }),
    ];
    const shop = await rig.connect();
    const send = (body, delayMs) => shop.send('worker', 'job', body, { sticky: 'a', until: 'processed', delayMs });
    await Promise.all([send('late', 50), send('flaky'), refused(send('fatal'), 'HANDLER_FAILED')]);
    assert.deepEqual(new Set(all.map(({ got }) => got.all.length)), new Set([0, 5]));
    await shop.redrive({});
    await rig.assertEmpty();
  });

  it('run messages with one orderKey one at a time, from before the binding to after it', async () => {
    const handler = held();
    const [worker, shop] = [await rig.worker(handler, { concurrency: 4 }), await rig.connect()];
    await shop.send('worker', 'job', 1, { sticky: 'a', orderKey: 'k', until: 'delivered' });
    await shop.send('worker', 'job', 2, { sticky: 'a', orderKey: 'k' });
    await shop.send('worker', 'job', 'free', { sticky: 'a' });
    assert.deepEqual(bodies(await worker.got.take(2)), [1, 'free']);
    handler.open();
    assert.equal((await worker.got.next()).body, 2);
  });

  it('keep their order with a quick handler that is sent mail ahead', async () => {
    const [all, shop] = [await workers(2), await rig.connect()];
    await Promise.all(range(2000).map((n) => ask(shop, 'a', n)));
    assert.deepEqual(bodies(all.find(({ got }) => got.all.length > 0).got.all), range(2000));
  });

  it('bind to the first that calls get()', async () => {
    const [a, b, shop] = [await rig.mailbox('worker'), await rig.mailbox('worker'), await rig.connect()];
    await Promise.all(range(3).map((n) => shop.send('worker', 'job', n, { sticky: 'a' })));
    assert.equal((await a.get()).body, 0);
    assert.deepEqual([bodies(await takeAll(b)), bodies(await takeAll(a))], [[], [1, 2]]);
  });

  it('refuse several copies, and an event that only other instances handle', async () => {
    const [, shop] = [await workers(1), await rig.connect()];
    await refused(shop.broadcast('worker', 'job', 1, { sticky: 'a' }), 'INVALID_ARGUMENT', /one copy/);
    await ask(shop, 'a');
    await rig.receiver('worker', 'other');
    await refused(shop.send('worker', 'other', 1, { sticky: 'a' }), 'NO_ADDRESSEE', /has the session "a"/);
  });

  it('are lost, and not merely unanswered, when their only instance has gone', async () => {
    const [[worker], shop] = [await workers(1), await rig.connect()];
    await ask(shop, 'a');
    await worker.close();
    await refused(ask(shop, 'a'), 'SESSION_LOST');
  });

  it('cannot be claimed by a header', async () => {
    const [[worker], shop] = [await workers(1), await rig.connect()];
    for (const sticky of [undefined, 'a'])
      await shop.request('worker', 'job', 1, { sticky, headers: { 'reflexmq-sticky': 'b', n: 1 } });
    assert.deepEqual(
      worker.got.all.map(({ headers }) => headers),
      [{ n: 1 }, { n: 1, 'reflexmq-sticky': 'a' }],
    );
  });

  it('work over JSON-RPC', async () => {
    await workers(2);
    const rpc = await openRpc(rig);
    const replies = await Promise.all(
      range(6).map(() => rpc.request('request', { to: 'worker', event: 'job', sticky: 'a' })),
    );
    assert.equal(new Set(replies).size, 1);
    assert.deepEqual(await rpc.request('endSession', { sticky: 'a' }), { count: 1 });
  });
});

describe('sticky sessions with reflexes', () => {
  const rig = useReflexRig();
  const worker = (handler, settings, options) => rig.receiver('worker', 'job', { handler, ...settings }, options);

  it('keep their order when onDeliver is slow for the first message', async () => {
    await rig.serve({
      slow: `return { onDeliver: ({ body }) => body === 0 ? new Promise((go) => setTimeout(() => go(), 50)) : undefined };`,
    });
    const [all, shop] = [[await worker(), await worker()], await rig.connect()];
    await Promise.all(range(4).map((n) => ask(shop, 'a', n)));
    assert.deepEqual(
      all.map(({ got }) => bodies(got.all)).filter(({ length }) => length),
      [range(4)],
    );
  });

  it('are not held back by an onDeliver that fails for a later one', async () => {
    await rig.serve({
      r: `return { onDeliver({ body }) { if (body === 'bad') throw new Error('always'); } };`,
    });
    const [worker, shop] = [await rig.receiver('worker', 'job', { concurrency: 50 }), await rig.connect()];
    const failed = rig.main.logs.find(({ level }) => level >= 50).then(() => worker.services());
    for (const key of ['a', 'b', 'c', 'bad']) ask(shop, key, key).catch(() => {});
    await failed;
    assert.deepEqual(bodies(worker.got.all), ['a', 'b', 'c']);
  });

  it('keep their order, and that of other mail, when choose sends the first message to a busy instance', async () => {
    await rig.serve({
      pick: `return { choose: ({ body }, all) => all.find(({ type }) => type === (body === 0 ? 'busy' : 'free')) };`,
    });
    const handler = held();
    const busy = await worker(handler, {}, { type: 'busy' });
    const shop = await rig.connect();
    await shop.send({ id: busy.id }, 'job', 'hold');
    const free = await worker(undefined, {}, { type: 'free' });
    const replies = Promise.all(range(3).map((n) => ask(shop, n === 1 ? undefined : 'a', n)));
    await shop.request('worker', 'job', 3);
    handler.open();
    await replies;
    assert.deepEqual(bodies(busy.got.all), ['hold', 0, 2]);
    assert.deepEqual(bodies(free.got.all), [1, 3]);
  });

  it('follow the choice for their first message with an event that no hook is asked about', async () => {
    await rig.serve({ pick: `return { choose: (_message, all) => all.find(({ type }) => type === 'busy') };` }, [
      { use: 'pick', match: { event: 'job' } },
    ]);
    const [busy, free] = [await worker(never, {}, { type: 'busy' }), await worker(undefined, {}, { priority: 1 })];
    await Promise.all([busy, free].map((one) => one.addEvent('who', { handler: () => one.id })));
    const shop = await rig.connect();
    await shop.send({ id: busy.id }, 'job', 'hold');
    await shop.send('worker', 'job', 0, { sticky: 'a' });
    assert.equal(await ask(shop, 'a', null, 'who'), busy.id);
  });

  it('go elsewhere when the instance that was chosen fills up', async () => {
    await rig.serve({ pick: `return { choose: (_message, all) => all.find(({ type }) => type === 'small') };` });
    const handler = held('small');
    const small = await worker(handler, {}, { type: 'small', maxSessions: 1 });
    await worker(() => 'other');
    const shop = await rig.connect();
    await shop.send({ id: small.id }, 'job', 'hold');
    const replies = Promise.all([ask(shop, 'a'), ask(shop, 'b')]);
    await eventually(async () => (await shop.processing('worker', 'job')).waiting === 2);
    handler.open();
    assert.deepEqual(await replies, ['small', 'other']);
  });

  it('count against quotas', async () => {
    await rig.serve({ cap: `return { quotas: [{ match: { service: 'worker' }, concurrency: 1, capacity: 3 }] };` });
    const handler = held();
    await Promise.all(range(2).map(() => worker(handler, { concurrency: 4 })));
    const shop = await rig.connect();
    await shop.send('worker', 'job', 1, { sticky: 'a', until: 'delivered' });
    const rest = [ask(shop, 'a'), ask(shop, 'b')];
    await refused(ask(shop, 'a'), 'CAPACITY_EXCEEDED');
    assert.deepEqual(await shop.processing('worker', 'job'), { running: 1, waiting: 2, capacity: 1, instances: 2 });
    handler.open();
    await Promise.all(rest);
  });
});
