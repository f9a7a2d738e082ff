import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { fatal, never, throwing, useMailRig } from '../delivery/support.js';
import { tokenOf, usersOf } from '../shipped/policy-rig.js';
import { contentOf, router } from '../shipped/routing-support.js';
import { eventually, range, refused } from '../support/rig.js';
import { openRpc } from '../wire/sockets.js';
import { crash, held, startWorker } from './support.js';

describe('submitted jobs', () => {
  const rig = useMailRig();
  const run = async (shop, body, options) => shop.result((await shop.submit('worker', 'job', body, options)).id);
  const isGone = (shop, id) =>
    shop.status(id).then(
      () => false,
      ({ code }) => code === 'NOT_FOUND',
    );

  it('wait, run with their progress, and end with a result that any connection can read again', async () => {
    const finish = held();
    await rig.worker((body, { progress }) => (progress(0.5), finish(body)));
    const shop = await rig.connect();
    const replies = [{ bytes: Uint8Array.of(1) }, undefined, null];
    const jobs = await Promise.all(replies.map((body) => shop.submit('worker', 'job', body)));
    await eventually(async () => (await shop.status(jobs[0].id)).progress);
    assert.deepEqual(await shop.status(jobs[0].id), { state: 'running', attempt: 1, progress: 0.5 });
    assert.deepEqual(await shop.status(jobs[1].id), { state: 'waiting', attempt: 1 });
    await shop.close();
    const later = await rig.connect();
    const results = () => Promise.all(jobs.map(({ id }) => later.result(id)));
    const early = results();
    finish.open();
    assert.deepEqual([await early, await results()], [replies, replies]);
    const { state, expiresAt } = await later.status(jobs[0].id);
    assert.deepEqual([state, Math.round((expiresAt - Date.now()) / 3_600_000)], ['done', 24]);
  });

  it('are tried again like sends, and the last failure is the result until a redrive', async () => {
    let works = false;
    const worker = await rig.worker(() => works || Promise.reject(new Error('busy')), {
      retry: { attempts: 3, backoffMs: 1 },
    });
    const shop = await rig.connect();
    const { id } = await shop.submit('worker', 'job');
    await refused(shop.result(id), 'HANDLER_FAILED', /busy/);
    assert.deepEqual([worker.got.all.length, (await shop.status(id)).state], [3, 'failed']);
    await rig.restart(shop, worker);
    await refused(shop.result(id), 'HANDLER_FAILED', /busy/);
    works = true;
    await shop.redrive({ id });
    assert.equal(await shop.result(id), true);
  });

  it('fail when they are cleared, run out of time or have a reply that the schema refuses', async () => {
    const shop = await rig.connect();
    const { id } = await shop.submit('worker', 'job', 1, { delivery: 'persistent' });
    await shop.clear(id);
    await refused(shop.result(id), 'CLEARED');
    await refused(run(shop, 1, { delivery: 'persistent', ttlMs: 300 }), 'TIMEOUT', /ttlMs/);
    await rig.worker(() => 'text', { reply: { type: 'number' } });
    await refused(run(shop), 'HANDLER_FAILED', /reply/);
  });

  for (const disconnect of ['success', 'failure']) {
    it(`fail when their only worker leaves with disconnect: '${disconnect}'`, async () => {
      const [worker, shop] = [await rig.worker(never, { retry: { attempts: 1 } }), await rig.connect()];
      const [running, waiting] = await Promise.all(range(2).map((n) => shop.submit('worker', 'job', n)));
      await worker.got.next();
      await worker.close({ timeoutMs: 0, disconnect });
      await refused(shop.result(running.id), 'DISCONNECTED');
      await refused(shop.result(waiting.id), 'NO_ADDRESSEE');
    });
  }

  it('share one run and one result when they share an idempotencyKey', async () => {
    const worker = await rig.worker((body) => body);
    assert.equal(await run(await rig.connect(), 1, { idempotencyKey: 'k' }), 1);
    assert.equal(await run(await rig.connect(), 2, { idempotencyKey: 'k' }), 1);
    assert.equal(worker.got.all.length, 1);
  });

  it('go on when a wait for them is given up', async () => {
    const handler = held();
    await rig.worker(handler);
    const shop = await rig.connect();
    const { id } = await shop.submit('worker', 'job', 1);
    await refused(shop.result(id, { timeoutMs: 20 }), 'TIMEOUT', /goes on/);
    await refused(shop.result(id, { signal: AbortSignal.timeout(20) }), 'ABORTED');
    handler.open();
    assert.equal(await shop.result(id), 1);
  });

  it('show no result before it is on disk', async () => {
    const handler = held();
    const [worker, shop] = [await rig.worker(handler), await rig.connect()];
    const { id } = await shop.submit('worker', 'job', 1);
    await worker.got.next();
    rig.main.journal.failing = true;
    handler.open();
    await rig.settled();
    await refused(shop.result(id, { timeoutMs: 50 }), 'TIMEOUT');
    assert.equal((await shop.status(id)).state, 'running');
    rig.main.journal.failing = false;
    assert.equal(await shop.result(id), 1);
  });

  it('keep a result for keepMs, refuse new jobs at limits.results, and leave nothing behind', async () => {
    const { journal } = await rig.server({ limits: { results: 1 } });
    await rig.worker((body) => body);
    const shop = await rig.connect();
    await refused(shop.submit('worker', 'job', 1, { keepMs: 2 ** 40 }), 'INVALID_ARGUMENT', /resultMs/);
    const { id } = await shop.submit('worker', 'job', 1, { keepMs: 1000, until: 'processed' });
    await refused(shop.submit('worker', 'job', 2), 'CAPACITY_EXCEEDED', /limits.results/);
    await eventually(() => isGone(shop, id));
    await eventually(async () => (await journal.keys('results')).length === 0);
    await rig.assertEmpty();
    for (const table of ['bodies', 'times', 'totals']) assert.deepEqual(await journal.keys(table), []);
    assert.equal(await run(shop, 3), 3);
  });

  it('cost no read of the store while they run or have just ended', async () => {
    const [worker, shop] = [await rig.worker((body) => body), await rig.connect()];
    const { journal } = rig.main;
    const before = journal.reads;
    const { id } = await shop.submit('worker', 'job', 1);
    assert.deepEqual([await shop.result(id), await shop.result(id), (await shop.status(id)).state], [1, 1, 'done']);
    assert.equal(journal.reads, before);
    await rig.restart(shop, worker);
    const started = rig.main.journal.reads;
    assert.equal(await shop.result(id), 1);
    assert.ok(rig.main.journal.reads > started);
  });

  it('are not shown past keepMs, also while the store cannot delete them', async () => {
    const [worker, shop] = [await rig.worker((body) => body), await rig.connect()];
    const { id } = await shop.submit('worker', 'job', 1, { keepMs: 3000, until: 'processed' });
    await rig.restart(shop, worker);
    const hold = rig.main.journal.hold();
    await eventually(() => isGone(shop, id));
    assert.deepEqual(await rig.main.journal.keys('results'), [id]);
    hold.release();
    await eventually(async () => (await rig.main.journal.keys('results')).length === 0);
  });

  it('keep the result of a redrive past the time of the failure that it replaced', async () => {
    let works = false;
    await rig.worker(() => works || Promise.reject(fatal()));
    const shop = await rig.connect();
    const { id } = await shop.submit('worker', 'job', 1, { keepMs: 4000 });
    await refused(shop.result(id), 'HANDLER_FAILED');
    const { expiresAt } = await shop.status(id);
    const [listing] = await rig.main.journal.keys('times');
    await eventually(() => Date.now() > expiresAt - 500);
    works = true;
    await shop.redrive({ id });
    assert.equal(await shop.result(id), true);
    await eventually(async () => !(await rig.main.journal.keys('times')).includes(listing));
    assert.equal(await shop.result(id), true);
  });

  it('belong to their user, and an id that is no job is not found', async () => {
    const rules = [{ users: ['*'], send: [{ to: '*' }], register: ['worker'] }];
    await rig.server({ reflexes: [{ use: 'access', options: { users: usersOf('ann', 'bob'), rules } }] });
    const handler = held();
    await rig.worker(handler, {}, { token: tokenOf('bob') });
    const [ann, again, bob] = await Promise.all(
      ['ann', 'ann', 'bob'].map((user) => rig.connect({ token: tokenOf(user) })),
    );
    const { id } = await ann.submit('worker', 'job', 1);
    await refused(bob.status(id), 'NOT_FOUND');
    for (const other of [(await ann.send('worker', 'job')).id, 'nonsense', `${id}0`])
      await refused(ann.result(other), 'NOT_FOUND');
    handler.open();
    assert.equal(await again.result(id), 1);
    await refused(bob.result(id), 'NOT_FOUND');
  });

  it('have their replies stored through the codecs', async () => {
    const options = { keys: { a: randomBytes(32).toString('base64') }, current: 'a' };
    const { data } = await rig.server({ reflexes: [{ use: 'cipher', options }] });
    await rig.worker(() => 'a secret reply');
    const shop = await rig.connect();
    const { id } = await shop.submit('worker', 'job', 1, { until: 'processed' });
    await rig.restart(shop);
    assert.equal(await shop.result(id), 'a secret reply');
    assert.ok(!contentOf(data).includes('a secret reply'));
  });

  it('work over JSON-RPC', async () => {
    const worker = await openRpc(rig, ({ body, request }) => request && body * 2);
    await worker.request('hello', { service: { name: 'worker', events: { job: {} } } });
    const rpc = await openRpc(rig);
    const { id } = await rpc.request('submit', { to: 'worker', event: 'job', body: 21 });
    const { state, reply } = await rpc.request('result', { id, timeoutMs: 5000 });
    assert.deepEqual([state, reply, (await rpc.request('status', { id })).state], ['done', 42, 'done']);
  });

  describe('whose reply the server has missed', () => {
    /** The next commit never ends well, and the server comes back without it. */
    async function loseReplyOf(answer, ...clients) {
      rig.main.journal.failing = true;
      answer();
      await rig.settled();
      await rig.restart(...clients);
    }

    it('get the same reply from the handler, which does not run again', async () => {
      const handler = held();
      const [worker, shop] = [await rig.worker(handler), await rig.connect()];
      const result = run(shop, 'once');
      await worker.got.next();
      await loseReplyOf(handler.open, worker, shop);
      assert.deepEqual([await result, worker.got.all.length], ['once', 1]);
    });

    it('get the same reply from a caller of get()', async () => {
      const [mailbox, shop] = [await rig.mailbox('worker'), await rig.connect()];
      const result = run(shop);
      const message = await mailbox.get({}, { timeoutMs: 5000 });
      await loseReplyOf(() => message.ack('once').catch(() => {}), mailbox, shop);
      assert.equal(await mailbox.get(), undefined);
      assert.equal(await result, 'once');
    });

    it('get the reply of a handler that blocked past its time', async () => {
      await rig.server();
      const worker = await startWorker(rig, { job: { timeoutMs: 100, retry: { backoffMs: 400 } } });
      assert.deepEqual([await run(await rig.connect(), { blockMs: 300 }), worker.runs()], [worker.pid, 1]);
    });

    it('get the late reply to a transient job too', async () => {
      const worker = await rig.worker(() => sleep(150, 'late'), { timeoutMs: 100 });
      assert.deepEqual(
        [await run(await rig.connect(), 1, { delivery: 'transient' }), worker.got.all.length],
        ['late', 1],
      );
    });

    it('get the reply of a handler that missed its signs of life and went on', async () => {
      await rig.server();
      const worker = await startWorker(rig, { job: { retry: { attempts: 2, backoffMs: 0 } } });
      const reply = await run(await rig.connect(), { blockMs: 500, waitMs: 900 }, { aliveMs: 150 });
      assert.deepEqual([reply, worker.runs()], [worker.pid, 1]);
    });
  });

  it('each have one result and one run, through kills of the server', async () => {
    await rig.process();
    const runs = [];
    await rig.worker((body) => sleep(2, [body, runs.push(body)]), { concurrency: 4, retry: { attempts: 20 } });
    const shop = await rig.connect();
    const jobs = await Promise.all(range(200).map((n) => shop.submit('worker', 'job', n)));
    const results = () => Promise.all(jobs.map(({ id }) => shop.result(id)));
    const first = results();
    await eventually(() => runs.length > 50);
    await crash(rig);
    assert.deepEqual(
      await first,
      range(200).map((n) => [n, runs.indexOf(n) + 1]),
    );
    await crash(rig);
    assert.deepEqual([await results(), runs.length], [await first, 200]);
  });

  it('take their aliveMs through the router', async () => {
    const worker = await openRpc(rig, ({ aliveMs }) => aliveMs);
    await worker.request('hello', { service: { name: 'worker', events: { job: {} } } });
    rig.main = await rig.server({ reflexes: [router([{ to: { server: rig.main.url } }])] });
    assert.equal(await run(await rig.connect(), 1, { aliveMs: 5000 }), 5000);
  });

  it('keep their result through the router, and are not run again there once they have failed', async () => {
    const there = await rig.server();
    const worker = await rig.worker((body) => body ?? Promise.reject(new Error('busy')), { retry: { attempts: 1 } });
    await rig.receiver('broken', 'job', { handler: throwing(fatal()) });
    rig.main = await rig.server({ reflexes: [router([{ to: { server: there.url } }])] });
    const shop = await rig.connect();
    assert.equal(await run(shop, 7), 7);
    await refused(run(shop), 'HANDLER_FAILED', /busy/);
    await refused(shop.result((await shop.submit('broken', 'job')).id), 'HANDLER_FAILED', /no use/);
    assert.equal(worker.got.all.length, 2);
  });
});
