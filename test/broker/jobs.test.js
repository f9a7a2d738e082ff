import assert from 'node:assert/strict';
import { tokenOf, usePolicyRig, usersOf } from '../shipped/policy-rig.js';
import { Arrivals, eventually, gate, range, refused } from '../support/rig.js';
import { openRpc } from '../wire/sockets.js';
import { held, untilAborted } from './support.js';

const persistent = { delivery: 'persistent' };
const idsOf = (jobs) => jobs.map(({ id }) => id);

async function allJobs(service, query, limit) {
  const all = [];
  for (let page; page === undefined || page.cursor !== undefined; all.push(...page.jobs))
    page = await service.jobs({ ...query, limit, cursor: page?.cursor });
  return all;
}

describe('jobs()', () => {
  const rig = usePolicyRig('access');

  it('lists every state, newest first, with progress and errors', async () => {
    const handler = (body, { progress }) => {
      if (body === 'fail') throw Object.assign(new Error('no paper'), { retryable: false });
      if (body === 'done') return 1;
      progress({ page: 3 });
      return gate();
    };
    await rig.receiver('printer', 'print', { handler });
    const shop = await rig.connect({ name: 'shop' });
    const before = Date.now() - 1000;
    const ids = [];
    for (const body of ['done', 'fail', 'hang', 'wait']) ids.unshift((await shop.submit('printer', 'print', body)).id);
    await shop.send('printer', 'print', 'no job');
    await refused(shop.result(ids[2]), 'HANDLER_FAILED');
    await eventually(async () => (await shop.status(ids[1])).progress);

    const { jobs, cursor } = await shop.jobs();
    assert.deepEqual([idsOf(jobs), cursor], [ids, undefined]);
    const [, running, failed, done] = jobs;
    for (const [at, state] of ['waiting', 'running', 'failed', 'done'].entries()) {
      const { to, event, from, attempt, acceptedAt } = jobs[at];
      assert.deepEqual([jobs[at].state, to, event, from.name, attempt], [state, 'printer', 'print', 'shop', 1]);
      assert.ok(acceptedAt > before && acceptedAt < Date.now() + 1000);
      assert.deepEqual((await shop.jobs({ state })).jobs, [jobs[at]]);
      assert.deepEqual((await shop.jobs({ id: ids[at] })).jobs, [jobs[at]]);
    }
    assert.deepEqual(running.progress, { page: 3 });
    assert.match(failed.thrown.stack, /no paper[^]*jobs\.test\.js/);
    assert.ok(done.endedAt >= done.acceptedAt);
  });

  it('pages through jobs in memory, on disk and ended, each once, also after a restart', async () => {
    const options = { limits: { residentMessages: 64 } };
    await rig.serve({}, [], options);
    await rig.receiver('quick', 'a', { handler: (body) => body });
    const shop = await rig.connect();
    const ways = [
      ['quick', 'a'],
      ['absent', 'a'],
      ['absent', 'b', { priority: 5 }],
      ['later', 'a', { delayMs: 3_600_000 }],
    ];
    const sent = [];
    for (const _round of range(6)) {
      const submits = range(200).map(async (n) => {
        const [to, event, more] = ways[n % 4];
        return { to, event, ...(await shop.submit(to, event, n, { ...persistent, ...more })) };
      });
      sent.push(...(await Promise.all(submits)));
    }
    await Promise.all(sent.filter(({ to }) => to === 'quick').map(({ id }) => shop.result(id)));

    async function check(service) {
      const all = await allJobs(service, {}, 70);
      assert.deepEqual(idsOf(all).sort(), idsOf(sent).sort());
      assert.ok(all.every((job, at) => at === 0 || job.acceptedAt <= all[at - 1].acceptedAt));
      const [acceptedAfter, acceptedBefore] = [all[900].acceptedAt, all[300].acceptedAt];
      for (const [query, fits] of [
        [{ to: 'absent' }, ({ to }) => to === 'absent'],
        [{ to: 'absent', event: 'b' }, ({ event }) => event === 'b'],
        [{ to: '*e*', state: 'waiting' }, ({ to }) => to !== 'quick'],
        [{ to: { name: 'quick' }, state: 'done' }, ({ to }) => to === 'quick'],
        [{ to: 'quick', state: 'waiting' }, () => false],
        [{ acceptedAfter, acceptedBefore }, ({ acceptedAt: at }) => at > acceptedAfter && at < acceptedBefore],
      ])
        assert.deepEqual(await allJobs(service, query, 110), all.filter(fits), JSON.stringify(query));
    }
    await check(shop);
    await rig.restart();
    await check(await rig.connect());
  });

  it('lists a redriven job once, and no job whose result has expired', async () => {
    let fails = true;
    const handler = () => assert.ok(!fails);
    const shop = await rig.receiver('printer', 'print', { handler, retry: { attempts: 1 } });
    const { id } = await shop.submit('printer', 'print', 1, { keepMs: 2000 });
    await refused(shop.result(id), 'HANDLER_FAILED');
    fails = false;
    await shop.redrive({ id });
    await shop.result(id);
    assert.deepEqual((await shop.jobs({ state: 'failed' })).jobs, []);
    assert.deepEqual(idsOf((await shop.jobs()).jobs), [id]);
    await eventually(async () => (await shop.jobs()).jobs.length === 0);
  });

  it('refuses what it does not understand', async () => {
    const shop = await rig.connect();
    await refused(shop.jobs({ state: 'lost' }), 'INVALID_ARGUMENT', /"state" must be one of/);
    await refused(shop.jobs({ cursor: 'next' }), 'INVALID_ARGUMENT', /cursor/);
    await refused(shop.jobs({ all: true }), 'INVALID_ARGUMENT', /"all" is unknown/);
  });

  it('is reached over JSON-RPC, with cancel and clear', async () => {
    await rig.server();
    const rpc = await openRpc(rig);
    const submit = () => rpc.request('submit', { to: 'absent', event: 'a', ...persistent });
    const [first, second] = [await submit(), await submit()];
    assert.deepEqual(await rpc.request('cancel', first), { cleared: true });
    assert.deepEqual(idsOf((await rpc.request('jobs', { state: 'waiting' })).jobs), [second.id]);
    assert.deepEqual(await rpc.request('clearMatching', { match: { to: 'absent' } }), { count: 1 });
  });

  describe('among users', () => {
    const rules = [
      { users: ['ann', 'bob'], send: [{ to: '*' }] },
      { users: ['worker'], register: ['*'] },
      { users: ['ops'], administer: true },
    ];
    const users = usersOf('ann', 'bob', 'worker', 'ops');

    it("shows a user its own, and an administrator everybody's with their stacks", async () => {
      await rig.start({ users, rules });
      const handler = (body) => body ?? Promise.reject(new Error('the password is tea'));
      await rig.receiver('desk', 'job', { handler, retry: { attempts: 1 } }, { token: tokenOf('worker') });
      const [ann, bob, ops] = await Promise.all(['ann', 'bob', 'ops'].map((user) => rig.as(user)));
      const [failed, done] = [await ann.submit('desk', 'job', null), await ann.submit('desk', 'job', 7)];
      const waiting = await ann.submit('absent', 'job', 1, persistent);
      await refused(ann.result(failed.id), 'HANDLER_FAILED');
      assert.equal(await ops.result(done.id), 7);
      assert.equal((await ops.status(waiting.id)).state, 'waiting');

      const own = await ann.jobs();
      assert.equal(own.jobs.length, 3);
      assert.doesNotMatch(JSON.stringify(own), /password/);
      const [{ error, thrown, from }] = (await ops.jobs({ state: 'failed' })).jobs;
      for (const text of [error.message, thrown.stack]) assert.match(text, /the password is tea/);
      assert.equal(from.user, 'ann');

      for (const query of [{}, { to: 'desk' }, done, waiting]) assert.deepEqual((await bob.jobs(query)).jobs, []);
      await refused(bob.result(done.id), 'NOT_FOUND');
      assert.deepEqual([await bob.cancel(waiting.id), await bob.clear({ to: '*' })], [false, 0]);
      assert.equal(await ops.cancel(waiting.id), true);
    });

    it("lets an administrator remove a user's seeds", async () => {
      await rig.start({ users, rules });
      const [ann, ops] = await Promise.all(['ann', 'ops'].map((user) => rig.as(user)));
      const [first] = await Promise.all(range(3).map((n) => ann.broadcast('screen', 'show', n, persistent)));
      assert.equal(await ops.clear(first.id), true);
      assert.equal(await ops.clear({ to: 'screen', from: { user: 'ann' } }), 2);
      const screen = await rig.receiver('screen', 'show', {}, { token: tokenOf('worker') });
      await ann.send('screen', 'show', 'later');
      assert.equal((await screen.got.next()).body, 'later');
    });

    it('keeps an administrator in its namespace, and those who have no user apart', async () => {
      const gatekeeper = `return {
        onConnect: ({ token }) => (token === 'guest' ? { namespace: 'a' } : { user: 'ops', namespace: token }),
        authorize: (action, { user }) => (user === 'ops' ? { allow: true } : undefined) };`;
      await rig.serve({ gatekeeper });
      const [a, b, guest] = await Promise.all(['a', 'b', 'guest'].map((token) => rig.connect({ token })));
      const [{ id }, ended] = await Promise.all(range(2).map(() => a.submit('absent', 'job', 1, persistent)));
      await a.cancel(ended.id);
      for (const query of [{}, { id }, ended]) assert.deepEqual((await b.jobs(query)).jobs, []);
      assert.deepEqual([await b.cancel(id), await b.clear({ to: '*' })], [false, 0]);
      await refused(b.status(id), 'NOT_FOUND');
      await refused(guest.jobs(), 'FORBIDDEN', /takes a user/);
      await refused(guest.clear({ to: '*' }), 'FORBIDDEN', /takes a user/);
    });
  });
});

describe('cancel()', () => {
  const rig = usePolicyRig('access');

  it('withdraws a job that waits, and says whether it had ended', async () => {
    const shop = await rig.connect();
    const { id } = await shop.submit('absent', 'job', 1, persistent);
    assert.deepEqual([await shop.cancel(id), await shop.cancel(id), await shop.cancel('no.1')], [true, false, false]);
    assert.equal((await refused(shop.result(id), 'CLEARED', /cancelled/)).outcome, 'refused');
  });

  for (const ending of ['throws', 'returns', 'times out', 'loses its worker']) {
    it(`fails a running job at once, and keeps its orderKey until it ${ending}`, async () => {
      await rig.server({ limits: { requestGraceMs: 100 } });
      const end = gate();
      const settings = { concurrency: 2, timeoutMs: ending === 'times out' ? 1500 : undefined };
      const handler = (body) => (body === 'first' ? end : body);
      const proxy = await rig.proxy();
      const worker = await rig.receiver('desk', 'job', { ...settings, handler }, { servers: proxy.url });
      const shop = await rig.connect();
      const submit = (body) => shop.submit('desk', 'job', body, { orderKey: 'k' });
      const [first, second] = [await submit('first'), await submit('second')];
      const { signal } = await worker.got.next();

      assert.equal(await shop.cancel(first.id), true);
      assert.equal((await refused(shop.result(first.id), 'CLEARED')).outcome, 'unknown');
      await eventually(() => signal.aborted);
      assert.equal(signal.reason.code, 'CLEARED');
      if (ending !== 'times out') assert.equal((await shop.status(second.id)).state, 'waiting');
      assert.equal(await shop.cancel(first.id), false);

      const other = await rig.receiver('desk', 'job', { handler });
      if (ending === 'throws') end.reject(new Error('stopped'));
      if (ending === 'returns') end.resolve('too late');
      if (ending === 'loses its worker') await proxy.close();
      assert.equal(await shop.result(second.id), 'second');
      await refused(shop.result(first.id), 'CLEARED');
      assert.equal(worker.got.all.length + other.got.all.length, 2);
      assert.deepEqual(await shop.deadLetters(), []);
    });
  }

  it('leaves a running job its place in a quota until its worker answers', async () => {
    await rig.serve({}, [{ use: 'limit', options: { quotas: [{ match: { service: 'desk' }, concurrency: 1 }] } }]);
    const handler = held();
    const desk = await rig.receiver('desk', 'job', { handler, concurrency: 2 });
    const [first, second] = await Promise.all(range(2).map((n) => desk.submit('desk', 'job', n)));
    await desk.got.next();
    await desk.cancel(first.id);
    assert.equal((await desk.status(second.id)).state, 'waiting');
    handler.open();
    assert.equal(await desk.result(second.id), 1);
  });

  it('keeps a running message from running again after a crash of the server', async () => {
    const { data, port } = await rig.process();
    const worker = await rig.receiver('desk', 'job', { handler: () => gate() });
    const shop = await rig.connect();
    const { id } = await shop.send('desk', 'job', 'first');
    await worker.got.next();
    await shop.cancel(id);
    await rig.main.kill();
    await worker.close({ timeoutMs: 0 });
    rig.main = await rig.process({ data, port });
    const next = await rig.receiver('desk', 'job');
    await shop.send('desk', 'job', 'second');
    assert.equal((await next.got.next()).body, 'second');
  });

  it('stops every copy of a broadcast, and tells a sender that waits', async () => {
    const handlers = [untilAborted(), untilAborted()];
    const screens = [];
    for (const handler of handlers) screens.push(await rig.receiver('screen', 'show', { handler }));
    const shop = await rig.connect();
    const shown = refused(shop.broadcast('screen', 'show', 1, { until: 'processed' }), 'CLEARED');
    const [{ id }] = await Promise.all(screens.map(({ got }) => got.next()));
    assert.equal(await shop.cancel(id), true);
    await Promise.all([shown, ...handlers.map(({ aborted }) => aborted)]);
  });
});

describe('clear(filter)', () => {
  const rig = usePolicyRig('access');

  it('withdraws what matches and waits, in memory and on disk', async () => {
    await rig.server({ limits: { residentMessages: 64 } });
    const handler = held();
    const worker = await rig.receiver('email', 'send', { handler });
    const shop = await rig.connect();
    const submit = (n, more) => shop.submit('email', 'send', n, { headers: { campaign: n % 3 ? 'y' : 'x' }, ...more });
    const jobs = await Promise.all(range(900).map((n) => submit(n)));
    await submit(900, { delayMs: 3_600_000 });
    await worker.got.next();

    assert.equal(await shop.clear({ to: 'sms' }), 0);
    assert.equal(await shop.clear({ to: 'email', headers: { campaign: 'x' } }), 300);
    await refused(shop.result(jobs[3].id), 'CLEARED');
    handler.open();
    await shop.result(jobs.at(-1).id);
    assert.deepEqual(
      worker.got.all.map(({ body }) => body),
      range(900).filter((n) => n === 0 || n % 3),
    );
  });

  it('reaches delayed jobs on disk after a restart, as cancel does, and leaves dead letters alone', async () => {
    await rig.serve({}, [], { limits: { residentMessages: 64 } });
    const shop = await rig.receiver('broken', 'job', { handler: () => assert.fail('no ink'), retry: { attempts: 1 } });
    const dead = await shop.submit('broken', 'job', 1);
    await refused(shop.result(dead.id), 'HANDLER_FAILED');
    const later = { ...persistent, delayMs: 3_600_000 };
    const delayed = await Promise.all(range(600).map((n) => shop.submit('absent', 'job', n, later)));
    await rig.restart();
    const ops = await rig.connect();
    assert.deepEqual([await ops.cancel(delayed[300].id), await ops.cancel(dead.id)], [true, false]);
    assert.equal(await ops.clear({ to: '*' }), 599);
    assert.deepEqual((await ops.jobs({ state: 'waiting' })).jobs, []);
    assert.deepEqual(idsOf(await ops.deadLetters()), [dead.id]);
  });

  it('needs "to", and refuses a field that is undefined', async () => {
    const shop = await rig.connect();
    await refused(shop.clear({ event: 'send' }), 'INVALID_ARGUMENT', /"match.to" is missing/);
    for (const filter of [
      { to: undefined },
      { to: { name: undefined } },
      { to: { properties: { region: undefined } } },
      { to: 'email', event: undefined },
      { to: 'email', headers: { campaign: undefined } },
      { to: 'email', from: { user: undefined } },
      { to: 'email', from: { properties: { region: undefined } } },
    ])
      await refused(shop.clear(filter), 'INVALID_ARGUMENT', /is undefined/);
  });
});

describe('the progress of a job', () => {
  const rig = usePolicyRig('access');

  it('reaches a plain submit, which resolves before the job ends', async () => {
    const go = gate();
    const handler = (_body, { progress }) => (progress(1), go.then(() => [2, 3].forEach((n) => progress(n))));
    await rig.receiver('desk', 'job', { handler });
    const [shop, seen, abort] = [await rig.connect(), new Arrivals(), new AbortController()];
    const { id } = await shop.submit('desk', 'job', 1, { onProgress: seen.push, signal: abort.signal });
    abort.abort();
    go.resolve();
    assert.deepEqual(await seen.take(3), [1, 2, 3]);
    await shop.result(id);
  });

  it('reaches result() on another connection, from the latest value to the last', async () => {
    const go = gate();
    async function handler(_body, { progress }) {
      for (const n of [0, 1]) progress(n);
      await go;
      for (const n of range(20, 2)) await new Promise(setImmediate).then(() => progress(n));
      return 'done';
    }
    await rig.receiver('desk', 'job', { handler });
    const [shop, other, seen] = [await rig.connect(), await rig.connect(), new Arrivals()];
    const { id } = await shop.submit('desk', 'job', 1);
    await eventually(async () => (await shop.status(id)).progress === 1);
    const result = other.result(id, { onProgress: seen.push });
    await seen.next();
    go.resolve();
    assert.equal(await result, 'done');
    assert.deepEqual(seen.all, range(21, 1));
  });
});
