import assert from 'node:assert/strict';
import { bodies, eventually, gate, listen, range, refused, useRig } from '../support/rig.js';
import { record } from '../wire/page-client.js';
import { openSocket } from '../wire/sockets.js';
import { enter, publishAll, roomsEntry } from './support.js';

describe('a room', () => {
  const rig = useRig();

  it('gives every member the messages of all senders in one order', async () => {
    await rig.server();
    const services = await Promise.all(range(3).map((n) => rig.connect({ name: `web-${n}`, user: `user-${n}` })));
    const rooms = await Promise.all(services.map((service) => enter(service, 'lobby')));
    const sent = await Promise.all(services.map((service, n) => publishAll(service, 'lobby', range(200, n * 1000))));
    const [first, ...others] = await Promise.all(rooms.map(({ got }) => got.take(600)));
    for (const other of others) assert.deepEqual(other, first);
    for (const [n, own] of sent.entries()) {
      const shown = first.filter(({ from }) => from.user === `user-${n}`);
      assert.deepEqual(bodies(shown), range(200, n * 1000));
      assert.deepEqual(
        shown.map(({ id, position }) => ({ id, position })),
        own,
      );
    }
    assert.equal(new Set(first.map(({ position }) => position)).size, 600);
    assert.equal(rooms[0].position, first.at(-1).position);
  });

  it('describes a message, and leaves the machine out', async () => {
    const me = await rig.connect({ name: 'web', user: 'ada' });
    const room = await enter(me, 'lobby');
    const before = Date.now();
    const { id, position } = await me.publish('lobby', 'say', { text: 'hi' }, { headers: { lang: 'en' } });
    const { publishedAt, ...message } = await room.got.next();
    const from = { id: me.id, name: 'web', user: 'ada' };
    const expected = { id, room: 'lobby', event: 'say', from, headers: { lang: 'en' }, body: { text: 'hi' }, position };
    assert.deepEqual(message, expected);
    assert.ok(publishedAt >= before && publishedAt <= Date.now());
    assert.deepEqual(await me.history('lobby'), [{ ...expected, publishedAt }]);
  });

  it('begins with what is new, with the last few, or behind a position', async () => {
    const me = await rig.connect();
    const sent = await publishAll(me, 'lobby', range(900));
    const [fresh, last, after, all] = await Promise.all(
      [{}, { last: 3 }, { after: sent[99].position }, { last: 5000 }].map((start) => enter(me, 'lobby', start)),
    );
    await me.publish('lobby', 'say', 900);
    assert.deepEqual(bodies(await fresh.got.take(1)), [900]);
    assert.deepEqual(bodies(await last.got.take(4)), range(4, 897));
    assert.deepEqual(bodies(await after.got.take(801)), range(801, 100));
    assert.deepEqual(bodies(await all.got.take(901)), range(901));
    assert.deepEqual(
      [fresh, last, after, all].flatMap(({ gaps }) => gaps.all),
      [],
    );
  });

  it('calls no listener before join has resolved, or after leave', async () => {
    const me = await rig.connect();
    await publishAll(me, 'lobby', range(3));
    const [seen, left] = [[], gate()];
    const say = (n) => seen.push(n) === 2 && left.resolve(room.leave());
    const room = await me.join('lobby', { last: 3, events: { say } });
    await left;
    await me.publish('lobby', 'say', 3);
    assert.deepEqual(seen, [0, 1]);
  });

  it('pages through history in both directions', async () => {
    const me = await rig.connect();
    const sent = await publishAll(me, 'lobby', range(300));
    const page = async (options) => bodies(await me.history('lobby', options));
    assert.deepEqual(await page(), range(50, 250));
    assert.deepEqual(await page({ before: sent[200].position, limit: 150 }), range(150, 50));
    assert.deepEqual(await page({ before: sent[10].position }), range(10));
    assert.deepEqual(await page({ before: sent[0].position }), []);
    assert.deepEqual(await page({ after: sent[10].position, limit: 200 }), range(200, 11));
    assert.deepEqual(await page({ after: sent[299].position }), []);
    assert.deepEqual(await page({ before: 'another.7' }), []);
    assert.deepEqual(await me.history('nowhere'), []);
  });

  it("keeps a sender's order among stored and transient messages, and keeps only the stored", async () => {
    const me = await rig.connect();
    const room = await enter(me, 'lobby');
    const sent = await Promise.all(
      range(100).map((n) => me.publish('lobby', 'say', n, n % 3 ? { delivery: 'transient' } : {})),
    );
    const got = await room.got.take(100);
    assert.deepEqual(bodies(got), range(100));
    assert.deepEqual(
      got.map(({ position }) => position),
      sent.map(({ position }) => position),
    );
    assert.equal(sent[1].position, undefined);
    assert.deepEqual(
      bodies(await me.history('lobby')),
      range(34).map((n) => n * 3),
    );
  });

  it('leaves the sender out with excludeSelf, and still moves its position', async () => {
    const [me, other] = [await rig.connect(), await rig.connect()];
    const [mine, theirs] = [await enter(me, 'lobby'), await enter(other, 'lobby')];
    const { position } = await me.publish('lobby', 'say', 1, { excludeSelf: true });
    await eventually(() => mine.position === position);
    await me.publish('lobby', 'say', 2);
    assert.deepEqual(bodies(await theirs.got.take(2)), [1, 2]);
    assert.deepEqual(bodies(await mine.got.take(1)), [2]);
  });

  it('publishes once for one idempotencyKey, in each room', async () => {
    const me = await rig.connect();
    const publish = (room) => me.publish(room, 'say', 1, { idempotencyKey: 'k' });
    const [first, second, other] = await Promise.all(['a', 'a', 'b'].map(publish));
    assert.deepEqual([second, await publish('a')], [first, first]);
    assert.notEqual(other.id, first.id);
    assert.equal((await me.history('a')).length, 1);
  });

  it('serves a slow member from the log, drops its transient messages, and holds up nobody', async () => {
    await rig.server({ reflexes: [roomsEntry({ match: '*', keep: { messages: 100_000 } })] });
    const [me, other] = [await rig.connect(), await rig.connect()];
    const opened = gate();
    const slow = await enter(other, 'lobby', { listener: () => opened });
    const quick = await enter(other, 'lobby');
    const pad = 'x'.repeat(20_000);
    for (const n of range(150)) await me.publish('lobby', 'say', { n, pad });
    await me.publish('lobby', 'typing', { n: -1 }, { delivery: 'transient' });
    await me.publish('lobby', 'say', { n: 150 });
    assert.equal((await quick.got.take(152))[150].event, 'typing');
    assert.equal(slow.got.all.length, 1);
    opened.resolve();
    assert.deepEqual(
      bodies(await slow.got.take(151)).map(({ n }) => n),
      range(151),
    );
    assert.deepEqual(slow.gaps.all, []);
  });

  it('reports a listener that throws or rejects, and goes on', async () => {
    const me = await rig.connect();
    const errors = listen(me, 'error');
    const listener = (n) => (n === 0 ? assert.fail('thrown') : n === 1 && Promise.reject(new Error('rejected')));
    const room = await enter(me, 'lobby', { listener });
    await publishAll(me, 'lobby', range(3));
    assert.deepEqual(bodies(await room.got.take(3)), range(3));
    assert.deepEqual(
      (await errors.take(2)).map(({ code, cause }) => [code, cause.message]),
      [
        ['HANDLER_FAILED', 'thrown'],
        ['HANDLER_FAILED', 'rejected'],
      ],
    );
  });

  it('gives an event named like a method of Object to "*"', async () => {
    const me = await rig.connect();
    const room = await enter(me, 'lobby');
    await me.publish('lobby', 'constructor', 1);
    assert.equal((await room.got.next()).event, 'constructor');
  });

  it('is left by a signal, also before the join has resolved', async () => {
    const me = await rig.connect();
    const [early, late] = [new AbortController(), new AbortController()];
    const joining = me.join('lobby', { signal: early.signal });
    early.abort();
    await refused(joining, 'ABORTED');
    await me.join('lobby', { signal: late.signal });
    await eventually(async () => (await me.members('lobby')).length === 1);
    late.abort();
    await eventually(async () => (await me.members('lobby')).length === 0);
  });

  it('refuses what makes no sense, and says why', async () => {
    const me = await rig.connect();
    await refused(me.join('chat/*'), 'INVALID_ARGUMENT', /no \*/);
    await refused(me.publish('chat/*', 'say', 1), 'INVALID_ARGUMENT', /no \*/);
    await refused(me.publish('lobby', 'say', 1, { delayMs: 5 }), 'INVALID_ARGUMENT', /delayMs/);
    await refused(me.publish('lobby', 'say', 1, { priority: 5 }), 'INVALID_ARGUMENT', /priority/);
    await refused(me.send({ room: 'lobby' }, 'say', 1), 'INVALID_ARGUMENT', /room/);
    await refused(me.join('lobby', { after: 'yesterday' }), 'INVALID_ARGUMENT', /position/);
    await refused(me.join('lobby', { after: 'a.1', last: 1 }), 'INVALID_ARGUMENT', /not both/);
    await refused(me.join('lobby', { info: 'x'.repeat(1025) }), 'TOO_LARGE', /1024/);
    await refused(me.join('lobby', { events: { say: 1 } }), 'INVALID_ARGUMENT', /"say"/);
    await refused(me.history('lobby', { limit: 1001 }), 'INVALID_ARGUMENT', /limit/);
    const rooms = await Promise.all(range(1000).map((n) => me.join(`room-${n % 20}`)));
    await refused(me.join('one-more'), 'CAPACITY_EXCEEDED', /at most 1000 joins/);
    await rooms[0].leave();
    await me.join('one-more');
  });

  it('refuses a body that its members could not decode', async () => {
    const me = await rig.connect();
    const room = await enter(me, 'lobby');
    const socket = await openSocket(rig, 'reflexmq.v1');
    socket.send(Uint8Array.of(0, ...record.call(1, 'hello', {})));
    await socket.frames.next();
    const route = record.route(0, { verb: 'publish', to: 'lobby', event: 'say' });
    socket.send(Uint8Array.of(1, ...route, ...record.message(0, 1, [0xff])));
    await socket.frames.find((frame) => frame.includes('INVALID_BODY'));
    await me.publish('lobby', 'say', 1);
    assert.equal((await room.got.next()).body, 1);
  });

  it('checks events and bodies against its settings', async () => {
    const say = { schema: { type: 'object', required: ['text'] } };
    await rig.server({
      reflexes: [roomsEntry({ match: 'chat/free' }, { match: 'chat/*', events: { say, typing: {} } })],
    });
    const me = await rig.connect();
    await refused(me.publish('chat/a', 'say', {}), 'INVALID_BODY', /text/);
    await refused(me.publish('chat/a', 'shout', {}, { delivery: 'transient' }), 'INVALID_ARGUMENT', /are: say, typing/);
    await Promise.all([
      me.publish('chat/a', 'say', { text: '' }),
      me.publish('chat/a', 'typing'),
      me.publish('chat/free', 'shout'),
    ]);
  });
});
