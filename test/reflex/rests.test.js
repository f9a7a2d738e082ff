import assert from 'node:assert/strict';
import { useReflexRig } from '../support/reflexes.js';
import { refused } from '../support/rig.js';

describe("a reflex whose loops one sender's messages keep running into the guard", () => {
  const rig = useReflexRig();
  const loop = `while (body === 'slow');`;
  const users = `return { onConnect: ({ token }) => ({ user: token }) };`;
  const hooks = {
    'at once': `onMessage({ body }) { ${loop} }`,
    'after an await': `async onMessage({ body }) { await new Promise(setImmediate); ${loop} }`,
    'where it catches the error': `async onMessage({ body }) { await null; try { ${loop} } catch { return { reject: 'No' }; } }`,
  };

  async function exhaust(client, to = 'shop') {
    for (let count = 0; count < 3; count++) await assert.rejects(client.request(to, 'pay', 'slow'));
  }

  for (const [where, hook] of Object.entries(hooks)) {
    it(`rests only for that connection: ${where}`, async () => {
      await rig.serve({ heavy: `return { ${hook} };` }, [{ use: 'heavy', timeoutMs: 100 }]);
      const shop = await rig.receiver('shop', 'pay', { handler: () => 'paid' });
      const slow = await rig.connect();
      await exhaust(slow);
      await refused(slow.request('shop', 'pay', 'quick'), 'REFLEX_FAILED');
      assert.equal(await shop.request('shop', 'pay', 'quick'), 'paid');
    });
  }

  it('rests for every connection of that user, and for no other user', async () => {
    await rig.serve({ users, heavy: `return { ${hooks['at once']} };` }, ['users', { use: 'heavy', timeoutMs: 100 }]);
    const shop = await rig.connect({ token: 'bob', name: 'shop', events: { pay: { handler: () => 'paid' } } });
    await exhaust(await rig.connect({ token: 'ann' }));
    await refused((await rig.connect({ token: 'ann' })).request('shop', 'pay', 'quick'), 'REFLEX_FAILED');
    assert.equal(await shop.request('shop', 'pay', 'quick'), 'paid');
  });

  it("does not stop the short loop of another sender's call that resumes in the same turn", async () => {
    // Through `globalThis` they resume as after a database's answers, and not in a timer that the server sees.
    const heavy = `const waiting = [];
      return { async onMessage({ body }) {
        await new Promise((resume) => {
          if (waiting.push(resume) === 2) waiting.forEach((one) => globalThis.setImmediate(one));
          probe.note(body);
        });
        ${loop}
        for (const letter of body) void letter;
      } };`;
    await rig.serve({ heavy }, [{ use: 'heavy', timeoutMs: 2000 }]);
    const shop = await rig.receiver('shop', 'pay', { handler: () => 'paid' });
    const slow = refused((await rig.connect()).request('shop', 'pay', 'slow'), 'REFLEX_FAILED');
    await rig.notes.next();
    assert.equal(await shop.request('shop', 'pay', 'quick'), 'paid');
    await slow;
  });

  it('keeps its local service open to others', async () => {
    const heavy = `return { service: { name: 'local', events: { pay: { handler(body) { ${loop} return 'paid'; } } } } };`;
    await rig.serve({ heavy }, [{ use: 'heavy', timeoutMs: 100 }]);
    const slow = await rig.connect();
    await exhaust(slow, 'local');
    await refused(slow.request('local', 'pay', 'quick'), 'HANDLER_FAILED');
    assert.equal(await (await rig.connect()).request('local', 'pay', 'quick'), 'paid');
  });
});
