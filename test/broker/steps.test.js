import assert from 'node:assert/strict';
import { timeoutOf } from '../../dist/server/core/dispatch/leases.js';
import { useMailRig } from '../delivery/support.js';
import { tokenOf, usePolicyRig, usersOf } from '../shipped/policy-rig.js';
import { startNode } from '../support/processes.js';
import { eventually, gate, range, refused } from '../support/rig.js';
import { crash, untilAborted } from './support.js';

const once = { retry: { attempts: 1 } };
const quickly = { retry: { backoffMs: 0 } };
const bodiesAt = ({ got }) => got.all.map(({ body }) => body);

describe('steps', () => {
  const rig = usePolicyRig('access');

  it('are submitted once each while their parent, their workers and the server are killed', async () => {
    rig.scratch.write({ 'config/server.json': JSON.stringify({ limits: { requestGraceMs: 100 } }) });
    const options = { config: rig.scratch.path('config') };
    await rig.process(options);
    const started = [];
    async function start(name) {
      const worker = startNode(new URL('step-worker.js', import.meta.url), [rig.main.url, name]);
      rig.later(() => worker.kill());
      started.push(worker);
      await worker.logged(({ msg }) => msg === 'ready');
      return worker;
    }
    const runs = () => started.flatMap(({ logs }) => logs).filter(({ id }) => id !== undefined);
    const reached = (n) => eventually(() => runs().some((run) => run.n >= n), 30_000);
    const workers = { square: await start('square'), parent: await start('parent') };
    const shop = await rig.connect();
    const { id } = await shop.submit('parent', 'job', 1000);

    for (const [at, victim] of ['parent', 'square', 'server', 'parent', 'server', 'square'].entries()) {
      await reached(50 + 140 * at);
      if (victim === 'server') await crash(rig, options);
      else workers[victim] = await workers[victim].kill().then(() => start(victim));
    }
    assert.equal(await shop.result(id), (999 * 1000 * 1999) / 6);
    assert.equal(new Set(runs().map((run) => run.id)).size, 1000);
    const { jobs, cursor } = await shop.jobs({ parent: id, limit: 1000 });
    assert.deepEqual([new Set(jobs.map(({ step }) => step)).size, cursor], [1000, undefined]);
    assert.ok(jobs.every(({ state }) => state === 'done'));
  }).timeout(120_000);

  it('keep their results past keepMs and idempotencyMs until the parent has ended, for a plain send too', async () => {
    await rig.server({ limits: { idempotencyMs: 1000 } });
    const square = await rig.receiver('square', 'job', { handler: (n) => n * n });
    const [first, go, total] = [gate(), gate(), gate()];
    async function handler(_body, { step, attempt }) {
      const part = await step('a', 'square', 'job', 3, { keepMs: 1000 });
      if (attempt === 2) return total.resolve(part);
      first.resolve();
      await go;
      throw new Error('once more');
    }
    const shop = await rig.receiver('parent', 'job', { handler, ...quickly });
    await shop.send('parent', 'job', null);
    await first;
    const isGone = ({ id }) => shop.jobs({ id }).then(({ jobs }) => jobs.length === 0);
    const later = await shop.submit('square', 'job', 4, { keepMs: 2500 });
    await eventually(() => isGone(later));
    go.resolve();
    assert.equal(await total, 9);
    assert.deepEqual(bodiesAt(square), [3, 4]);
    await eventually(() => isGone(square.got.all[0]));
  });

  it('fail their parent for good, and only the failed one runs again when that is redriven', async () => {
    await rig.serve({});
    let isBroken = true;
    const handler = (n) => (n === 2 && isBroken ? Promise.reject(new Error('no ink')) : n);
    const part = await rig.receiver('part', 'job', { handler, ...once });
    const parent = async (_body, { step }) => (await step('a', 'part', 'job', 1)) + (await step('b', 'part', 'job', 2));
    const shop = await rig.receiver('parent', 'job', { handler: parent });
    const { id } = await shop.submit('parent', 'job', null);
    await refused(shop.result(id), 'HANDLER_FAILED', /the step "b" has failed.*no ink/);
    assert.equal(shop.got.all.length, 1);

    isBroken = false;
    await rig.restart();
    const ops = await rig.connect();
    await ops.redrive({ id });
    assert.equal(await ops.result(id), 3);
    assert.deepEqual(bodiesAt(part), [1, 2, 2]);
  });

  it('run once more, not twice, when a failed one is redriven with its parent', async () => {
    let isBroken = true;
    const part = await rig.receiver('part', 'job', { handler: () => assert.ok(!isBroken), ...once });
    const shop = await rig.receiver('parent', 'job', { handler: (_body, { step }) => step('a', 'part', 'job', 1) });
    const { id } = await shop.submit('parent', 'job', null);
    await refused(shop.result(id), 'HANDLER_FAILED');
    isBroken = false;
    for (const to of ['part', 'parent']) await shop.redrive({ to });
    await shop.result(id);
    assert.equal(part.got.all.length, 2);
  });

  it('do not run again when their parent is only retried after a failure', async () => {
    const part = await rig.receiver('part', 'job', { handler: () => assert.fail('no ink'), ...once });
    async function handler(_body, { step, attempt }) {
      const { retryable } = await step('a', 'part', 'job', 1).catch((error) => error);
      assert.equal(attempt, 3);
      return retryable;
    }
    const shop = await rig.receiver('parent', 'job', { handler, ...quickly });
    assert.equal(await shop.result((await shop.submit('parent', 'job', null)).id), false);
    assert.equal(part.got.all.length, 1);
  });

  for (const [fate, verb] of [
    ['cancelled', 'submit'],
    ['cancelled', 'send'],
    ['dead-lettered', 'submit'],
  ]) {
    it(`are cancelled once their parent from ${verb}() is ${fate}`, async () => {
      const [handler, failure] = [untilAborted(), gate()];
      const part = await rig.receiver('part', 'job', { handler });
      const parent = (_body, { step }) =>
        Promise.all([failure, ...range(3).map((n) => step(`${n}`, 'part', 'job', n))]);
      const shop = await rig.receiver('parent', 'job', { handler: parent, ...once });
      const { id } = await shop[verb]('parent', 'job', null);
      const inState = async (state) => (await shop.jobs({ parent: id, state })).jobs;
      await eventually(async () => (await inState('waiting')).length === 2);
      if (fate === 'cancelled') await shop.cancel(id);
      else failure.reject(new Error('no ink'));
      assert.equal((await handler.aborted).code, 'CLEARED');
      await eventually(async () => (await inState('failed')).length === 3);
      assert.equal(part.got.all.length, 1);
    });
  }

  it('are cancelled with their grandparent', async () => {
    const handler = untilAborted();
    const leaf = await rig.receiver('leaf', 'job', { handler });
    const asking = (to) => ({ handler: (_body, { step }) => step('a', to, 'job', null) });
    await rig.receiver('middle', 'job', asking('leaf'));
    const shop = await rig.receiver('top', 'job', asking('middle'));
    const { id } = await shop.submit('top', 'job', null);
    await leaf.got.next();
    await shop.cancel(id);
    assert.equal((await handler.aborted).code, 'CLEARED');
  });

  it('go on when their parent has succeeded without them', async () => {
    const options = { delivery: 'persistent', delayMs: 2500 };
    const handler = async (_body, { step }) => {
      void step('slow', 'part', 'job', 'slow', options);
      await step('quick', 'part', 'job', 'quick');
    };
    const part = await rig.receiver('part', 'job');
    const shop = await rig.receiver('parent', 'job', { handler });
    await shop.send('parent', 'job', null);
    assert.equal((await part.got.take(2))[1].body, 'slow');
  });

  it("take the worker's rights, and outlast a change of the worker's user", async () => {
    const rules = [
      { users: ['ann'], send: [{ to: 'parent' }, { to: 'secret' }] },
      { users: ['w1', 'w2'], register: ['parent', 'part'], send: [{ to: 'part' }] },
    ];
    await rig.start({ users: usersOf('ann', 'w1', 'w2'), rules });
    const part = await rig.receiver('part', 'job', { handler: (n) => n }, { token: tokenOf('w1') });
    const stuck = gate();
    const worker = (user, then) => {
      async function handler(_body, { step }) {
        const { code } = await step('b', 'secret', 'job', 1).catch((error) => error);
        return then([code, await step('a', 'part', 'job', user)]);
      }
      return rig.receiver('parent', 'job', { handler }, { token: tokenOf(user) });
    };
    const first = await worker('w1', () => (stuck.resolve(), gate()));
    const ann = await rig.as('ann');
    const { id } = await ann.submit('parent', 'job', null);
    await stuck;
    await worker('w2', (parts) => parts);
    await first.close({ timeoutMs: 0 });
    assert.deepEqual(await ann.result(id), ['FORBIDDEN', 'w1']);
    assert.equal(part.got.all.length, 1);
    await refused(ann.result(part.got.all[0].id), 'NOT_FOUND');
  });

  it('are refused for transient mail, for broadcasts, and to the service and event of their parent', async () => {
    const handler = (to, { step }) => step('a', to, 'job', null);
    const shop = await rig.receiver('parent', 'job', { handler });
    const processed = { until: 'processed' };
    await refused(shop.request('parent', 'job', 'part'), 'HANDLER_FAILED', /stored message with one copy/);
    await refused(shop.broadcast('parent', 'job', 'part', processed), 'HANDLER_FAILED', /stored message with one copy/);
    await refused(shop.send('parent', 'job', 'parent', processed), 'HANDLER_FAILED', /own service and event/);
  });
});

describe('the first step of a parent', () => {
  const rig = useMailRig();

  it('makes its default timeoutMs an hour', async () => {
    const { core } = await rig.server();
    const part = await rig.receiver('part', 'job', { handler: () => gate() });
    const shop = await rig.receiver('parent', 'job', { handler: (_body, { step }) => step('a', 'part', 'job', 1) });
    await shop.submit('parent', 'job', null);
    await part.got.next();
    const timeoutAt = ({ id }) => timeoutOf(core.registry.services.get(id).leases.all()[0]);
    assert.deepEqual([timeoutAt(shop), timeoutAt(part)], [3_600_000, 30_000]);
  });
});
