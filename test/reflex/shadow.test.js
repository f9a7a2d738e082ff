import assert from 'node:assert/strict';
import { join } from 'node:path';
import { root, startNode } from '../support/processes.js';
import { upTo, useReflexRig } from '../support/reflexes.js';
import { eventually, refused } from '../support/rig.js';

describe('a shadow', () => {
  const rig = useReflexRig();
  const shadow = (setup, entry) => rig.serve({ trial: setup }, [{ use: 'trial', shadow: true, ...entry }]);
  const echo = () => rig.receiver('shop', 'pay', { handler: (body) => body });
  const findings = () => rig.main.reflexes().find(({ name }) => name === 'trial').shadow;
  const counts = () => ({ ...findings(), samples: findings().samples.length });
  const judge = `return { async onMessage({ body }) {
    if (body === 'refuse') return { reject: 'Too much' };
    if (body === 'change') return { change: { body: 'a private text' } };
    if (body === 'forward') return { forward: [{}, { to: 'audit' }] };
    if (body === 'throw') throw new Error('a mistake');
    if (body === 'nonsense') return { chnage: {} };
  } };`;

  it('has its verdicts counted and sampled, and none applied until it is made live', async () => {
    await shadow(judge);
    const shop = await echo();
    for (const body of ['pass', 'refuse', 'change', 'forward', 'throw', 'nonsense'])
      assert.equal(await shop.request('shop', 'pay', body), body);

    assert.deepEqual(counts(), { refused: 1, changed: 2, failed: 2, skipped: 0, samples: 5 });
    const { hook, detail, message } = findings().samples.find(({ decision }) => decision === 'rejected');
    assert.deepEqual([hook, detail, message.event, message.from.name], ['onMessage', 'Too much', 'pay', 'shop']);
    assert.doesNotMatch(JSON.stringify(findings()), /private/);

    await rig.change({ trial: judge });
    await refused(shop.request('shop', 'pay', 'refuse'), 'REJECTED');
    assert.equal(findings(), undefined);
  });

  it('counts the forwarding of a publication as the failure that it would be', async () => {
    await shadow(judge);
    const member = await rig.connect();
    for (const body of ['forward', 'change']) await member.publish('lobby', 'say', body);
    assert.deepEqual(counts(), { refused: 0, changed: 1, failed: 1, skipped: 0, samples: 2 });
    await rig.change({ trial: judge });
    await refused(member.publish('lobby', 'say', 'forward'), 'REFLEX_FAILED');
  });

  it('is tried on authorize, onRegister, onDeliver and observers', async () => {
    await shadow(`const no = () => ({ reject: 'No' });
      return { authorize: no, onRegister: no, onDeliver: no, onSettle() { throw new Error('late'); } };`);
    assert.equal(await (await echo()).request('shop', 'pay', 1), 1);
    await eventually(() => findings().failed === 1);
    const hooks = new Set(findings().samples.map(({ hook }) => hook));
    assert.deepEqual(hooks, new Set(['authorize', 'onRegister', 'onDeliver', 'onSettle']));
  });

  it('grants nothing', async () => {
    await rig.serve(
      {
        users: `return { onConnect: () => ({ user: 'ann' }) };`,
        trial: `return { authorize: () => ({ allow: true }) };`,
      },
      ['users', { use: 'trial', shadow: true }],
    );
    await refused((await echo()).admin('reflexes', {}), 'FORBIDDEN');
  });

  it('has all else that setup returns ignored, but is disposed', async () => {
    await shadow(`const no = () => { throw new Error('it ran'); };
      return { onConnect: no, choose: no, quotas: [{ capacity: 0 }], codec: { name: 'no', encode: no, decode: no },
        service: { name: 'local', events: { ask: { handler: no } } }, dispose: () => probe.note('disposed') };`);
    const shop = await echo();
    await shop.send('shop', 'pay', 1, { delivery: 'persistent', until: 'processed' });
    assert.deepEqual(await shop.services('local'), []);
    assert.equal(rig.main.reflexes()[0].calls, 0);
    await rig.change({});
    assert.equal(await rig.notes.next(), 'disposed');
  });

  it('cannot act through its context', async () => {
    await shadow(`return { async onAccept({ body }) {
      if (body !== 'act') return;
      await send('shop', 'pay', 'sent');
      await broadcast('shop', 'pay', 'broadcast');
      await storage.set('key', 1);
      await context.declare({ name: 'local', events: { ask: { handler() {} } } });
      const asked = await request('shop', 'pay', 'asked').catch(({ code }) => code);
      probe.note([asked, await disconnect('shop', 'out'), storage.keys(), (await services()).map(({ name }) => name)]);
    } };`);
    const seen = [];
    const shop = await rig.receiver('shop', 'pay', { handler: (body) => void seen.push(body) });
    await shop.request('shop', 'pay', 'act');
    assert.deepEqual(await rig.notes.next(), ['FORBIDDEN', 0, [], ['shop']]);
    await shop.request('shop', 'pay', 'last');
    assert.deepEqual(seen, ['act', 'last']);
  });

  it('holds nobody up, is skipped past 100 pending calls, and keeps few samples', async () => {
    await shadow(`return { async onMessage() { await probe.gate('answer'); return { reject: 'No' }; } };`, {
      timeoutMs: 60_000,
    });
    const shop = await echo();
    assert.deepEqual(await Promise.all(upTo(130).map((n) => shop.request('shop', 'pay', n))), upTo(130));
    rig.gate('answer').resolve();
    await eventually(() => findings().refused === 100);
    assert.deepEqual(counts(), { refused: 100, changed: 0, failed: 0, skipped: 30, samples: 10 });
  });

  it('that hangs or loops fails nobody, and rests', async () => {
    await shadow(`return { onMessage({ body }) { if (body === 'hang') return new Promise(() => {}); for (;;); } };`, {
      timeoutMs: 50,
    });
    const shop = await echo();
    for (const body of ['hang', 1, 2, 3, 4, 5]) assert.equal(await shop.request('shop', 'pay', body), body);
    await eventually(() => findings().failed === 4);
    assert.equal(findings().skipped, 2);
  });

  it('shows in a trace and in reflexmq reflexes', async () => {
    const { url } = await shadow(judge);
    const shop = await echo();
    const { cursor } = await shop.admin('trace', {});
    await shop.request('shop', 'pay', 'refuse');
    const { steps } = await shop.admin('trace', { cursor, timeoutMs: 5000 });
    assert.deepEqual(
      steps
        .filter(({ is }) => is === 'reflex')
        .map(({ reflex, decision, detail, shadow }) => [reflex, decision, detail, shadow]),
      [['trial', 'rejected', 'Too much', true]],
    );

    const command = startNode(join(root, 'dist/server/cli/reflexmq.cjs'), ['reflexes', '--server', url]);
    await command.exited;
    const output = command.logs.map(({ msg }) => msg).join('\n');
    assert.match(output, /"trial" would have refused 1, changed 0 and failed on 0/);
    assert.match(output, /onMessage +rejected +shop +\S+ shop pay +Too much/);
  });
});
