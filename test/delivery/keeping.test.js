import assert from 'node:assert/strict';
import { tokenOf, usersOf } from '../shipped/policy-rig.js';
import { useReflexRig } from '../support/reflexes.js';
import { bodies, eventually, listen, range, refused } from '../support/rig.js';
import { fatal, takeAll, throwing, useMailRig } from './support.js';

describe('stored mail whose worker is away', () => {
  const rig = useMailRig();

  it('waits limits.absentMs, though the registration has ended, and only if it was addressed by name', async () => {
    await rig.server({ limits: { absentMs: 1500 } });
    const worker = await rig.mailbox('worker', {}, { type: 'kind' });
    const sender = await rig.connect();
    const notices = listen(sender, 'undeliverable');
    const byName = await sender.send('worker', 'job', 1);
    const byType = await sender.send({ type: 'kind' }, 'job', 2);
    await worker.close();
    assert.equal((await notices.next()).id, byType.id);
    assert.deepEqual(await sender.services('worker'), []);
    assert.equal((await notices.next()).id, byName.id);
    const [{ acceptedAt, diedAt, reason }] = await sender.deadLetters({ id: byName.id });
    assert.equal(reason.code, 'NO_ADDRESSEE');
    assert.ok(diedAt - acceptedAt >= 1499);
  });

  it('waits only as long as its worker has asked for', async () => {
    const worker = await rig.mailbox('worker', {}, { reconnectTimeoutMs: 10 });
    const sender = await rig.connect();
    const sent = refused(sender.send('worker', 'job', 1, { until: 'processed' }), 'NO_ADDRESSEE');
    await sender.saved();
    await worker.close();
    await sent;
  });
});

describe('dead letters of stored mail', () => {
  const rig = useMailRig();

  for (const [limit, value] of [
    ['messages', 3],
    ['storeBytes', 3500],
  ]) {
    it(`are never discarded for room, and fill limits.${limit} also after a restart`, async () => {
      await rig.server({ limits: { deadLetters: 1, deadLetterBytes: 1, [limit]: value } });
      const worker = await rig.worker(throwing(fatal()));
      const send = () => worker.send('worker', 'job', 'x'.repeat(1000), { until: 'processed' });
      for (const _ of range(3)) await refused(send(), 'HANDLER_FAILED');
      await refused(send(), 'CAPACITY_EXCEEDED', new RegExp(`limits.${limit}.*3 dead letters`));
      await rig.restart(worker);
      await refused(send(), 'CAPACITY_EXCEEDED');
      assert.equal(await worker.purge({}), 3);
      await rig.assertEmpty();
      await refused(send(), 'HANDLER_FAILED');
    });
  }
});

describe('what the reflexes bound', () => {
  const rig = useReflexRig();

  it("keeps one namespace's dead letters, whatever fails in another", async () => {
    const users = usersOf('quiet', 'noisy');
    for (const [namespace, user] of Object.entries(users)) user.namespace = namespace;
    const rules = [{ users: ['*'], register: ['*'], send: [{ to: '*' }], administer: true }];
    await rig.serve({}, [{ use: 'access', options: { users, rules } }], { limits: { deadLetters: 3 } });
    const fail = async (user, count) => {
      const app = await rig.receiver('app', 'job', { handler: throwing(fatal()) }, { token: tokenOf(user) });
      for (const n of range(count))
        await refused(app.send('app', 'job', n, { delivery: 'transient', until: 'processed' }), 'HANDLER_FAILED');
      return app;
    };
    const [quiet, noisy] = [await fail('quiet', 3), await fail('noisy', 10)];
    assert.deepEqual(bodies(await quiet.deadLetters({ bodies: true })), [0, 1, 2]);
    assert.deepEqual(bodies(await noisy.deadLetters({ bodies: true })), [7, 8, 9]);
  });

  const ways = {
    'expire after a restart': async (sender) => {
      await rig.restart();
      await eventually(async () => (await sender.deadLetters().catch(() => [])).length === 1);
    },
    'count as acknowledged when their workers leave': async () => {
      const workers = range(3).map((n) => rig.connect({ name: 'worker', key: `w${n}`, events: { job: {} } }));
      for (const worker of await Promise.all(workers)) await worker.close({ disconnect: 'success' });
    },
  };
  for (const [what, end] of Object.entries(ways)) {
    it(`has all the places of a quota free after several copies ${what}`, async () => {
      await rig.serve({ quota: `return { quotas: [{ match: { service: 'worker' }, capacity: 3 }] };` });
      const worker = (key) => rig.connect({ name: 'worker', key, events: { job: {} } });
      for (const n of range(3)) await (await worker(`w${n}`)).close();
      const sender = await rig.connect();
      await sender.send('worker', 'job', 0, { copies: 3, ttlMs: what.startsWith('expire') ? 1500 : undefined });
      await end(sender);
      const successor = await worker('w0');
      for (const n of range(3)) await sender.send('worker', 'job', n + 1);
      await refused(sender.send('worker', 'job', 4), 'CAPACITY_EXCEEDED');
      assert.deepEqual(bodies(await takeAll(successor)), [1, 2, 3]);
    });
  }
});
