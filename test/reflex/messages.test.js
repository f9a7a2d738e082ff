import assert from 'node:assert/strict';
import { bodiesOf, upTo, useReflexRig } from '../support/reflexes.js';
import { refused } from '../support/rig.js';
import { record } from '../wire/page-client.js';
import { openSocket } from '../wire/sockets.js';

describe('onMessage', () => {
  const rig = useReflexRig();

  it('rejects with the code and the wait that it names', async () => {
    await rig.serve({
      a: `return { onMessage: ({ body }) => body === 1 ? { reject: 'no' } : { reject: 'later', code: 'BUSY', retryAfterMs: 50 } };`,
    });
    const shop = await rig.receiver('shop', 'pay');
    assert.equal((await refused(shop.send('shop', 'pay', 1), 'REJECTED', /^no$/)).retryable, false);
    const { retryAfterMs, retryable } = await refused(shop.send('shop', 'pay', 2), 'BUSY', /^later$/);
    assert.deepEqual([retryAfterMs, retryable], [50, true]);
  });

  it('changes a message in the listed order, before its schema is checked', async () => {
    await rig.serve({
      a: `return { onMessage: ({ body }) => ({ change: { to: 'new', event: 'renamed', body: body + 'a', headers: { x: 1 } } }) };`,
      b: `return { onMessage: async ({ body, event }) => ({ change: { body: body + event } }) };`,
    });
    const receiver = await rig.receiver('new', 'renamed', { schema: { type: 'string' } });
    const { id } = await receiver.send('old', 'event', 1);
    const got = await receiver.got.next();
    assert.deepEqual([got.id, got.body, got.headers], [id, '1arenamed', { x: 1 }]);
  });

  it('changes priority, copies, delay and lifetime', async () => {
    await rig.serve({ a: `return { onMessage: ({ body }) => ({ change: body }) };` });
    const [box, other] = await Promise.all([1, 2].map(() => rig.connect({ name: 'box', events: { put: {} } })));
    for (const change of [{ delayMs: 60_000 }, { priority: 1 }, { priority: 9, copies: 2 }])
      await box.send('box', 'put', change);
    assert.equal((await box.get()).body.priority, 9);
    assert.equal((await other.get()).body.priority, 9);
    assert.equal((await box.get()).body.priority, 1);
    assert.equal(await box.get(), undefined);
    await refused(box.send('box', 'put', { ttlMs: 5 }, { until: 'processed' }), 'TIMEOUT');
  });

  it('fails closed on anything that is no verdict', async () => {
    const results = [
      'true',
      'false',
      'null',
      '0',
      '""',
      '{}',
      '[]',
      '{ rejected: "x" }',
      '{ reject: true }',
      '{ reject: undefined }',
      '{ change: undefined }',
      '{ change: { bdy: 1 } }',
      '{ change: { body: new Map() } }',
      '{ forward: [] }',
      '{ reject: "x", change: {} }',
      '{ reject: "x", code: "REPLACED" }',
      '{ allow: true }',
      'new Error("x")',
      'Promise.resolve(false)',
      'Promise.reject("x")',
    ];
    const server = await rig.serve({
      a: `return { onMessage: ({ body }) => [${results.map((one) => `() => (${one})`).join()}][body]?.() };`,
    });
    const shop = await rig.receiver('shop', 'pay');
    for (const index of results.keys())
      await refused(shop.send('shop', 'pay', index), 'REFLEX_FAILED', /"a" failed in onMessage/);
    await shop.send('shop', 'pay', 'good');
    assert.equal((await shop.got.next()).body, 'good');
    assert.equal(server.reflexes()[0].failures, results.length);
  });

  it('shows the body to the reflexes after one that ignores it', async () => {
    await rig.serve({
      a: `return { ignoresBodies: true, onMessage: ({ body, event }) => void probe.note([event, body]) };`,
      b: `return { onMessage: ({ body }) => ({ change: { body: body + 1 } }) };`,
    });
    const shop = await rig.receiver('shop', 'pay', { schema: { type: 'number' } });
    await shop.send('shop', 'pay', 1);
    assert.deepEqual(await rig.notes.next(), ['pay', undefined]);
    assert.equal((await shop.got.next()).body, 2);
  });

  it('blames a malformed body on its sender, whether or not a reflex reads it', async () => {
    const server = await rig.serve(
      {
        a: `return { ignoresBodies: true, onMessage: ({ event }) => event === 'old' ? { change: { event: 'read' } } : undefined };`,
        b: `return { onMessage() {} };`,
      },
      ['a', { use: 'b', match: { event: 'read' } }],
    );
    await rig.connect({ name: 'shop', events: { read: {}, unread: {} } });
    for (const event of ['old', 'read', 'unread']) {
      const socket = await openSocket(rig, 'reflexmq.v1');
      socket.send(Uint8Array.of(0, ...record.call(1, 'hello', {})));
      await socket.frames.next();
      const route = record.route(0, { verb: 'send', to: 'shop', event });
      socket.send(Uint8Array.of(1, ...route, ...record.message(0, 1, [0xff])));
      await socket.frames.find((frame) => frame.includes('INVALID_BODY'));
    }
    assert.equal(server.reflexes()[1].failures, 0);
  });

  it('cannot change a message by writing to it', async () => {
    const writes = [
      'm.event = "x"',
      'm.body.list.push(2)',
      'm.headers.x = 2',
      'm.from.user = "root"',
      'm.to.name = "x"',
      'delete m.body.list',
    ];
    await rig.serve({
      a: `return { onMessage(m) { ${writes.map((write, index) => `if (m.body.n === ${index}) ${write};`).join('')} m.body.bytes.fill(9); } };`,
    });
    const shop = await rig.receiver('shop', 'pay');
    const send = (n) =>
      shop.send({ name: 'shop' }, 'pay', { n, list: [1], bytes: Uint8Array.of(1) }, { headers: { x: 1 } });
    for (const index of writes.keys()) await refused(send(index), 'REFLEX_FAILED');
    await send(-1);
    assert.deepEqual([...(await shop.got.next()).body.bytes], [1]);
  });

  it("keeps a sender's order through async hooks, and holds up no other sender", async () => {
    await rig.serve({
      a: `return { onMessage: ({ body }) => body === 0 ? probe.gate('first') : body % 3 ? undefined : new Promise((go) => setImmediate(go)) };`,
    });
    const shop = await rig.receiver('shop', 'pay');
    const sender = await rig.connect();
    const sends = upTo(300).map((n) => sender.send('shop', 'pay', n, { delivery: n % 2 ? 'transient' : 'guaranteed' }));
    await shop.send('shop', 'pay', 'other');
    assert.equal((await shop.got.next()).body, 'other');
    rig.gate('first').resolve();
    await Promise.all(sends);
    assert.deepEqual(bodiesOf(await shop.got.take(300)), upTo(300));
  });
});

describe('an entry of reflexes.json', () => {
  const rig = useReflexRig();
  const refuse = `return { onMessage: () => ({ reject: 'no' }) };`;

  it('matches a service however the message is addressed', async () => {
    await rig.serve({ refuse }, [{ use: 'refuse', match: { service: 'chat', event: ['say', 'sh*'] } }]);
    const events = { say: {}, shout: {}, wave: {} };
    const chat = await rig.connect({ name: 'chat', type: 'room', properties: { rooms: ['a'] }, events });
    const other = await rig.connect({ name: 'other', type: 'desk', events });
    for (const to of ['chat', 'ch*', { id: chat.id }, { type: 'room' }, { properties: { rooms: 'a' } }, {}])
      for (const verb of ['send', 'broadcast', 'request']) await refused(other[verb](to, 'say'), 'REJECTED');
    await refused(other.send('chat', 'shout'), 'REJECTED');
    await refused(other.broadcast({ type: 'later' }, 'say', 1, { delivery: 'persistent' }), 'REJECTED');
    await other.send('chat', 'wave');
    for (const to of ['other', 'ot*', { id: other.id }]) await other.send(to, 'say');
    await other.broadcast({ type: 'desk' }, 'say');
    await chat.update({ type: 'desk' });
    await refused(other.broadcast({ type: 'desk' }, 'say'), 'REJECTED');
  });

  it('gets its turn when a later reflex sends the message its way', async () => {
    await rig.serve({ refuse, divert: `return { onMessage: () => ({ change: { to: 'chat' } }) };` }, [
      { use: 'refuse', match: { service: 'chat' } },
      'divert',
    ]);
    await refused((await rig.receiver('chat', 'say')).send('alias', 'say'), 'REJECTED');
  });

  it('gets its turn when its service arrives while a later reflex is awaited', async () => {
    await rig.serve(
      {
        guard: `return { onMessage: () => ({ reject: 'guarded' }) };`,
        slow: `return { onMessage: async () => { probe.note('waiting'); await probe.gate('slow'); } };`,
      },
      [{ use: 'guard', match: { service: 'vault' } }, 'slow'],
    );
    const sender = await rig.connect();
    const sent = sender.broadcast('*', 'open', 1);
    await rig.notes.next();
    await rig.receiver('vault', 'open');
    rig.gate('slow').resolve();
    await refused(sent, 'REJECTED', /^guarded$/);
  });

  it('runs by its roles, if enabled, under its own name and options', async () => {
    const server = await rig.serve(
      {
        tag: `probe.note(context.server); return { onMessage: ({ body }) => ({ change: { body: body + options.tag } }) };`,
      },
      [{ roles: [2] }, { roles: [1] }, { enabled: false }, {}].map((keys, tag) => ({
        use: 'tag',
        name: `tag${tag}`,
        options: { tag },
        ...keys,
      })),
      { role: 2, name: 'spare' },
    );
    const echo = await rig.receiver('echo', 'say', { handler: (body) => body });
    assert.equal(await echo.request('echo', 'say', ''), '03');
    assert.deepEqual(
      server.reflexes().map(({ name }) => name),
      ['tag0', 'tag3'],
    );
    assert.deepEqual(rig.notes.all[0], { name: 'spare', role: 2, configFolder: rig.scratch.path('config') });
  });

  it('refuses after its timeoutMs, and ignores the late verdict', async () => {
    await rig.serve({ slow: `return { onMessage: ({ body }) => body === 1 ? probe.gate('late') : undefined };` }, [
      { use: 'slow', timeoutMs: 30 },
    ]);
    const shop = await rig.receiver('shop', 'pay');
    await refused(shop.send('shop', 'pay', 1), 'REFLEX_FAILED');
    rig.gate('late').resolve();
    await shop.send('shop', 'pay', 2);
    assert.equal((await shop.got.next()).body, 2);
  });
});
