import assert from 'node:assert/strict';
import { tokenOf, usePolicyRig } from '../shipped/policy-rig.js';
import { eventually, gate, refused } from '../support/rig.js';
import { isEnd, startTrace, storyOf } from './support.js';

const fatal = () => Promise.reject(Object.assign(new Error('no good'), { retryable: false }));

describe('what an operator can ask', () => {
  const rig = usePolicyRig('access');

  /** One message each that runs, waits, is delayed, is dead, and two that have no service. */
  async function fill() {
    const admin = await rig.connect({ name: 'admin' });
    const desk = await rig.receiver('desk', 'job', { timeoutMs: 999, handler: () => gate() });
    await rig.receiver('broken', 'job', { handler: fatal });
    const ids = {
      dead: (await admin.send('broken', 'job', 0)).id,
      running: (await admin.send('desk', 'job', 1)).id,
      waiting: (await admin.send('desk', 'job', 2)).id,
      delayed: (await admin.send('desk', 'job', 3, { delayMs: 60_000 })).id,
    };
    for (const body of [1, 2]) await admin.send('nobody', 'note', body, { delivery: 'persistent' });
    await desk.got.next();
    await eventually(async () => (await admin.deadLetters()).length === 1);
    return { admin, ids };
  }

  it('counts what became of every message', async () => {
    const { admin } = await fill();
    await rig.receiver('echo', 'say');
    await admin.request('echo', 'say', {});
    await refused(admin.send('absent', 'job', {}), 'NO_ADDRESSEE');
    const { uptimeMs, version, latency, ...status } = await admin.admin('server', {});
    assert.deepEqual(status, {
      name: 'main',
      role: 1,
      store: 'lmdb',
      servers: 1,
      connections: 4,
      services: 4,
      totals: { accepted: 7, refused: 1, acknowledged: 1, cleared: 0, failed: 1 },
      waiting: 4,
      running: 1,
      deadLetters: 1,
      namespacedDeadLetters: 0,
      damagedRows: 0,
    });
    assert.match(version, /^\d+\.\d+\.\d+/);
    assert.ok(latency.p50Ms >= 0 && latency.p99Ms <= uptimeMs);
  });

  it('lists the queues, largest first, also those with no service', async () => {
    const { admin } = await fill();
    await admin.pause('desk');
    const { queues, total } = await admin.admin('queues', {});
    assert.deepEqual(
      queues.map(({ oldestMs, ...queue }) => oldestMs >= 0 && queue),
      [
        {
          to: { name: 'desk' },
          event: 'job',
          waiting: 1,
          running: 1,
          delayed: 1,
          candidates: 1,
          connected: 1,
          paused: true,
        },
        {
          to: { name: 'nobody' },
          event: 'note',
          waiting: 2,
          running: 0,
          delayed: 0,
          candidates: 0,
          connected: 0,
          paused: false,
        },
      ],
    );
    const names = async (params) => (await admin.admin('queues', params)).queues.map(({ to }) => to.name);
    assert.deepEqual(
      [total, await names({ limit: 1 }), await names({ to: 'no*' }), await names({ event: 'x' })],
      [2, ['desk'], ['nobody'], []],
    );
  });

  it('says where a message is', async () => {
    const { admin, ids } = await fill();
    for (const [state, id] of Object.entries(ids))
      assert.deepEqual(
        (await admin.admin('locate', { id })).map((copy) => [copy.id, copy.state]),
        [[id, state]],
      );
    assert.equal((await admin.admin('locate', { id: ids.running }))[0].service.name, 'desk');
    assert.match((await admin.admin('locate', { id: ids.dead }))[0].reason.message, /no good/);
    for (const id of ['nonsense', ids.dead.replace(/\d+$/, 'x'), `${ids.dead}99`])
      assert.deepEqual(await admin.admin('locate', { id }), []);
  });

  it('lists a page of the services, with schemas only on request', async () => {
    const schema = { type: 'object' };
    for (const name of ['c', 'a', 'b']) await rig.receiver(name, `${name}-Job`, { schema });
    const admin = await rig.connect();
    const page = await admin.admin('roster', { limit: 2 });
    assert.deepEqual([page.total, page.services.map(({ name }) => name)], [3, ['a', 'b']]);
    assert.deepEqual(page.services[0].events, { 'a-Job': { waiting: 0, running: 0 } });
    const { services } = await admin.admin('roster', { search: 'C-JOB', schemas: true });
    assert.deepEqual(
      services.map(({ events }) => events['c-Job'].schema),
      [schema],
    );
  });

  it('shows the chain, the time in it, and a load error until it is mended', async () => {
    const slow = `return { async onMessage() { metrics.count('seen'); await new Promise((r) => setTimeout(r, 20)); return { reject: 'no' }; } };`;
    await rig.serve({ quick: 'return { onMessage() {} };', slow });
    const admin = await rig.connect();
    for (const body of [1, 2]) await refused(admin.send('desk', 'job', body), 'REJECTED');
    await rig.change({ quick: 'return { onMessage( };', slow });
    const { reflexes, loadError } = await admin.admin('reflexes', {});
    assert.deepEqual(
      reflexes.map(({ name, hooks, calls, refusals, metrics }) => [name, hooks, calls, refusals, metrics]),
      [
        ['quick', ['onMessage'], 2, 0, {}],
        ['slow', ['onMessage'], 2, 2, { seen: 2 }],
      ],
    );
    assert.ok(reflexes[1].timeMs >= 30);
    assert.deepEqual([loadError.file, loadError.line], [rig.scratch.path('reflexes/quick.ts'), 3]);
    await rig.change({ slow });
    assert.equal((await admin.admin('reflexes', {})).loadError, undefined);
  });

  it("shows an administrator nothing of another namespace's", async () => {
    const users = Object.fromEntries(
      ['red', 'blue'].map((name) => [name, { tokens: [tokenOf(name)], namespace: name }]),
    );
    await rig.start({ users, rules: [{ users: ['*'], register: ['*'], send: [{ to: '*' }], administer: true }] });
    const [red, blue] = [await rig.as('red', { name: 'desk', events: { job: {} } }), await rig.as('blue')];
    const traces = [await startTrace(red), await startTrace(blue)];
    const { id } = await red.send('desk', 'job', {});
    const seenBy = async (admin, trace) => [
      (await admin.admin('queues', {})).total,
      (await admin.admin('roster', {})).total,
      (await admin.admin('locate', { id })).length,
      (await trace.poll()).steps.length,
    ];
    assert.deepEqual(await seenBy(blue, traces[1]), [0, 0, 0, 0]);
    assert.deepEqual(await seenBy(red, traces[0]), [1, 1, 1, 2]);
    for (const method of ['server', 'reflexes']) await refused(red.admin(method, {}), 'FORBIDDEN', /namespace/);
  });
});

describe('a trace', () => {
  const rig = usePolicyRig('access');

  it('has what each reflex decided, who got the message and how it ended', async () => {
    await rig.serve({
      idle: 'return { async onMessage() {} };',
      move: `return { onMessage: () => ({ change: { to: 'desk' } }) };`,
      pick: 'return { choose: (message, candidates) => candidates[0] };',
      mask: `return { onDeliver: async () => ({ change: { body: '***' } }) };`,
    });
    await rig.receiver('desk', 'job');
    const admin = await rig.connect();
    const trace = await startTrace(admin, { match: { to: 'alias' } });
    await admin.request('desk', 'job', 'not traced');
    const { id } = await admin.send('alias', 'job', 'secret');
    const steps = await trace.until(isEnd);
    assert.deepEqual(storyOf(steps), [
      'idle onMessage passed',
      'move onMessage changed',
      'accepted',
      'pick choose chose',
      'mask onDeliver changed',
      'delivered desk',
      'acknowledged desk',
    ]);
    assert.deepEqual([...new Set(steps.map((step) => step.id))], [id]);
    assert.doesNotMatch(JSON.stringify(steps), /secret/);
  });

  it('has refusals, failures and attempts, and bodies on request', async () => {
    await rig.serve({
      judge: `return { onMessage({ body }) { if (body === 'bug') throw new Error('x'); if (body === 'spam') return { reject: 'No spam' }; } };`,
    });
    await rig.receiver('desk', 'job', {
      retry: { attempts: 2, backoffMs: 0 },
      handler: () => Promise.reject(new Error('no')),
    });
    const admin = await rig.connect();
    const trace = await startTrace(admin, { bodies: true });
    for (const body of ['spam', 'bug', 'fine']) await admin.send('desk', 'job', body).catch(() => {});
    const steps = await trace.until(({ is }) => is === 'failed');
    assert.deepEqual(storyOf(steps), [
      'judge onMessage rejected',
      'refused',
      'judge onMessage failed',
      'refused',
      'judge onMessage passed',
      'accepted',
      'delivered desk',
      'delivered desk',
      'failed desk',
    ]);
    assert.deepEqual(
      steps.flatMap(({ body, attempt }) => body ?? attempt ?? []),
      ['spam', 'bug', 'fine', 1, 2],
    );
  });

  it('follows the parts of a forwarded message under its id', async () => {
    await rig.serve({ fan: `return { onMessage: () => ({ forward: [{ to: 'a' }, { to: 'b' }] }) };` });
    for (const name of ['a', 'b']) await rig.connect({ name, events: { job: {} } });
    const admin = await rig.connect();
    const trace = await startTrace(admin, { match: { to: 'both' } });
    const { id } = await admin.send('both', 'job', {});
    const { steps } = await trace.poll();
    assert.deepEqual(
      steps.map((step) => [step.id, step.decision ?? step.to]),
      [
        [id, 'forwarded'],
        [id, 'a'],
        [id, 'b'],
      ],
    );
    const parts = await admin.admin('locate', { id });
    assert.deepEqual(
      parts.map(({ to }) => to),
      ['a', 'b'],
    );
    assert.deepEqual(
      (await admin.admin('locate', { id: parts[1].id })).map(({ to }) => to),
      ['b'],
    );
  });

  it('keeps 2,000 steps and counts the rest', async () => {
    const admin = await rig.connect();
    const trace = await startTrace(admin);
    await Promise.all(Array.from({ length: 2500 }, () => admin.broadcast('x', 'y', 0, { delivery: 'transient' })));
    const { steps, missed } = await trace.poll();
    assert.deepEqual([steps.length, missed], [2000, 500]);
  });

  it('records nothing once stopped, and gives up its place when its connection ends', async () => {
    const [first, second] = [await rig.connect(), await rig.connect()];
    const trace = await startTrace(first);
    await trace.poll({ stop: true });
    await first.broadcast('x', 'y', 0);
    assert.deepEqual((await trace.poll()).steps, []);
    for (let count = 1; count < 16; count++) await startTrace(first);
    await refused(startTrace(second), 'CAPACITY_EXCEEDED', /traces/);
    await first.close();
    await startTrace(second);
  });
});
