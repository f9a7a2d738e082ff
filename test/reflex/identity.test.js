import assert from 'node:assert/strict';
import { once } from 'node:events';
import { WebSocket } from 'ws';
import { useReflexRig } from '../support/reflexes.js';
import { nextState, refused } from '../support/rig.js';

describe('who is who', () => {
  const rig = useReflexRig();
  const who = `return { onConnect({ token }) { if (!token) return { reject: 'Who are you?' }; const [user, namespace] = token.split('@'); return { user, namespace, claims: { level: 3 } }; } };`;
  const root = `return { authorize: (action, { user }) => user === 'root' ? { allow: true } : undefined };`;

  it("takes the user from the reflex, never from the client's claim", async () => {
    await rig.serve({ who, peek: `return { authorize(action, peer) { probe.note(peer); } };` });
    await refused(rig.connect({ user: 'ann' }), 'UNAUTHENTICATED', /Who are you/);
    await refused(rig.connect({ token: 'reflex:who' }), 'UNAUTHENTICATED', /reserved/);
    const ann = await rig.receiver(
      'shop',
      'pay',
      { handler: (body, { from }) => from.user },
      { token: 'ann', user: 'root' },
    );
    assert.equal(await ann.request('shop', 'pay'), 'ann');
    const { user, claims, address, headers } = await rig.notes.next();
    assert.deepEqual([user, claims, address, headers.upgrade], ['ann', { level: 3 }, '127.0.0.1', 'websocket']);
  });

  for (const hook of ['onConnect', 'authorize', 'onRegister']) {
    it(`lets nobody in while ${hook} gives no verdict`, async () => {
      const results = [
        'true',
        'false',
        'null',
        '"ann"',
        '[]',
        '{ usr: "ann" }',
        '{ allow: false }',
        'new Error("denied")',
      ];
      await rig.serve({ a: `return { ${hook}: () => [${results.join()}][options.index] };` });
      for (const index of results.keys()) {
        await rig.change({}, [{ use: 'a', options: { index } }]);
        const socket = new WebSocket(rig.main.url);
        await once(socket, 'open');
        socket.send(JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'hello', params: { service: { name: 'shop' } } }));
        const [[answer]] = await Promise.all([once(socket, 'message'), once(socket, 'close')]);
        assert.equal(JSON.parse(answer).error?.data.code, 'REFLEX_FAILED', results[index]);
      }
    });
  }

  it('asks onRegister about a declaration and each change to it', async () => {
    await rig.serve(
      { a: `return { onRegister: async ({ events }) => events.bad ? { reject: 'Not that' } : undefined };` },
      [{ use: 'a', match: { service: 'shop' } }],
    );
    await refused(rig.connect({ name: 'shop', events: { bad: {} } }), 'REJECTED');
    await rig.connect({ name: 'other', events: { bad: {} } });
    const shop = await rig.receiver('shop', 'pay');
    await refused(shop.addEvent('bad', {}), 'REJECTED');
    await refused(shop.send('shop', 'bad'), 'NO_ADDRESSEE');
    await shop.request('shop', 'pay');
  });

  it('asks authorize about each operation, but never about an acknowledgement', async () => {
    await rig.serve({
      a: `return { async authorize({ permission }) { if (state.closed) return { reject: permission }; }, onDeliver() { state.closed = true; } };`,
    });
    const box = await rig.connect({ name: 'box', events: { put: {} } });
    const { id } = await box.send('box', 'put');
    const held = await box.get();
    const calls = {
      send: () => box.send('box', 'put'),
      receive: () => box.get(),
      clear: () => box.clear(id),
      list: () => box.services(),
      register: () => box.update({ type: 'x' }),
      administer: () => box.deadLetters(),
    };
    for (const [permission, call] of Object.entries(calls))
      await refused(call(), 'FORBIDDEN', new RegExp(`^${permission}$`));
    await held.ack();
  });

  it('lets nothing cross a namespace', async () => {
    await rig.serve({ who });
    const red = await rig.connect({ token: 'ann@red', name: 'box', key: 'k', events: { put: {} } });
    const { id } = await red.send('box', 'put');
    const blue = await rig.connect({ token: 'ann@blue', name: 'box', key: 'k' });
    for (const to of ['box', { id: red.id }, {}]) await refused(blue.send(to, 'put'), 'NO_ADDRESSEE');
    assert.deepEqual(
      (await blue.services()).map((service) => service.id),
      [blue.id],
    );
    assert.equal(await blue.clear(id), false);
    assert.equal((await red.get()).id, id);
  });

  it("keeps a user's key, mail and name from others, unless authorize allows the name", async () => {
    await rig.serve({ who, root });
    const ann = await rig.connect({ token: 'ann', name: 'box', key: 'k', events: { put: {} } });
    const { id } = await ann.send('box', 'put');
    const bob = await rig.connect({ token: 'bob', name: 'mine', key: 'k' });
    assert.deepEqual([await bob.clear(id), ann.state.is], [false, 'open']);
    await refused(rig.connect({ token: 'bob', name: 'box' }), 'FORBIDDEN', /another user holds/);
    await rig.connect({ token: 'ann', name: 'box' });
    await rig.connect({ token: 'root', name: 'box' });
  });

  it('closes administration to all but those allowed', async () => {
    await rig.serve({ who, root });
    const ann = await rig.connect({ token: 'ann' });
    for (const call of ['deadLetters', 'redrive', 'purge'])
      await refused(ann[call]({}), 'FORBIDDEN', /"administer" grant/);
    assert.deepEqual(await (await rig.connect({ token: 'root' })).deadLetters(), []);
  });

  const tighter = {
    onConnect: [`({ token }) => token === 'bob' ? { reject: 'Not you' } : undefined`, 'UNAUTHENTICATED'],
    authorize: [`(action, { user }) => user === 'bob' ? { reject: 'Not you' } : undefined`, 'FORBIDDEN'],
    onRegister: [`({ name }) => name === 'bob' ? { reject: 'Not you' } : undefined`, 'REJECTED'],
  };
  for (const [hook, [source, code]] of Object.entries(tighter)) {
    it(`closes the connections that a reloaded ${hook} refuses, and no others`, async () => {
      await rig.serve({ who });
      const [ann, bob] = await Promise.all(
        ['ann', 'bob'].map((name) => rig.receiver(name, 'ping', {}, { token: name })),
      );
      const states = [];
      ann.on('state', (state) => states.push(state));
      const closed = nextState(bob, 'closed');
      await rig.change({ ban: `return { ${hook}: ${source} };` }, ['who', 'ban']);
      assert.equal((await closed).reason.code, code);
      await ann.request('ann', 'ping');
      assert.deepEqual(states, []);
    });
  }

  it('leaves a name with its first user, through restarts and reloads, when another is allowed to share it', async () => {
    await rig.serve({ who, root });
    const [ann, guest] = [
      await rig.receiver('box', 'put', {}, { token: 'ann' }),
      await rig.receiver('box', 'put', {}, { token: 'root' }),
    ];
    await ann.update({ type: 'changed' });
    await rig.restart();
    await Promise.all([ann, guest].map(({ id }) => ann.send({ id }, 'put', 1, { until: 'processed' })));
    const closed = nextState(guest, 'closed');
    await rig.change({ who });
    assert.equal((await closed).reason.code, 'FORBIDDEN');
    await ann.request({ id: ann.id }, 'put');
  });

  it('shows the same frozen headers each time it asks about one connection', async () => {
    const peek = `return { onConnect: ({ headers }) => probe.note(headers) };`;
    await rig.serve({ peek });
    await rig.connect();
    await rig.change({ peek: `${peek} // saved` });
    const [first, second] = await rig.notes.take(2);
    assert.ok(first === second && Object.isFrozen(first));
  });

  it('ends a connection when its credentials expire', async () => {
    await rig.serve({
      a: `return { onConnect: () => ({ user: 'ann', expiresAt: (state.until ??= Date.now() + 300) }) };`,
    });
    assert.equal((await nextState(await rig.connect(), 'closed')).reason.code, 'UNAUTHENTICATED');
  });
});
