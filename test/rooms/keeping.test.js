import assert from 'node:assert/strict';
import { bodies, eventually, listen, range, refused, useRig } from '../support/rig.js';
import { enter, publishAll, roomsEntry } from './support.js';

describe('what a room keeps', () => {
  const rig = useRig();
  const keeping = (keep, options) => rig.server({ reflexes: [roomsEntry({ match: 'kept/*', keep })], ...options });
  const all = async (service, room) => bodies(await service.history(room, { limit: 1000 }));
  const stored = async (service) => (await service.admin('rooms', {})).rooms;

  it('is by default its last 1,000 messages, and one who missed more is told once', async () => {
    const me = await rig.connect();
    const sent = await publishAll(me, 'lobby', range(1500));
    const [late, inTime] = [
      await enter(me, 'lobby', { after: sent[498].position }),
      await enter(me, 'lobby', { after: sent[499].position }),
    ];
    assert.deepEqual(bodies(await late.got.take(1000)), range(1000, 500));
    assert.deepEqual(bodies(await inTime.got.take(1000)), range(1000, 500));
    assert.deepEqual([late.gaps.all, inTime.gaps.all], [[0], []]);
    assert.deepEqual(bodies(await me.history('lobby', { before: sent[510].position })), range(10, 500));
  });

  it('tells of a gap by an error if there is no onGap', async () => {
    await keeping({ messages: 1 });
    const me = await rig.connect();
    const errors = listen(me, 'error');
    const [{ position }] = await publishAll(me, 'kept/a', range(3));
    await me.join('kept/a', { after: position });
    assert.equal((await errors.next()).code, 'MISSED');
  });

  it('is within keep.bytes', async () => {
    await keeping({ bytes: 10_000 });
    const me = await rig.connect();
    await publishAll(
      me,
      'kept/a',
      range(100).map((n) => ({ n, pad: 'x'.repeat(1000) })),
    );
    assert.deepEqual(
      (await all(me, 'kept/a')).map(({ n }) => n),
      range(8, 92),
    );
  });

  it('expires, and only one who had not seen it all is told of a gap', async () => {
    await keeping({ ms: 200 });
    const me = await rig.connect();
    const { position: empty } = await me.join('kept/a');
    const sent = await publishAll(me, 'kept/a', range(2));
    await eventually(async () => (await stored(me))[0].bytes === 0);
    const rooms = await Promise.all(
      [empty, sent[0].position, sent[1].position].map((after) => enter(me, 'kept/a', { after })),
    );
    const next = await me.publish('kept/a', 'say', 2);
    for (const { got } of rooms) assert.deepEqual(bodies(await got.take(1)), [2]);
    assert.deepEqual(
      rooms.map(({ gaps }) => gaps.all),
      [[0], [0], []],
    );
    assert.ok(sent.every(({ position }) => position !== next.position));
  });

  it('is deleted from the store, which makes room under limits.roomBytes', async () => {
    await keeping({ messages: 10 }, { limits: { roomBytes: 400_000 } });
    const me = await rig.connect();
    const pad = 'x'.repeat(500);
    for (const _ of range(40))
      await publishAll(
        me,
        'kept/a',
        range(50).map(() => pad),
      );
    const filling = publishAll(
      me,
      'kept/a',
      range(700).map(() => pad),
    );
    await refused(filling, 'CAPACITY_EXCEEDED', /limits.roomBytes is 400000/);
    await me.publish('kept/a', 'typing', pad, { delivery: 'transient' });
  });

  it('is remembered when its setting is removed', async () => {
    const { data } = await keeping({ messages: 1200 });
    const before = await rig.connect();
    const sent = await publishAll(before, 'kept/a', range(1300));
    await rig.main.close();
    const me = await rig.connect({ servers: (await rig.server({ data })).url });
    await me.publish('kept/a', 'say', 1300);
    assert.deepEqual(bodies(await me.history('kept/a', { after: sent[0].position, limit: 2 })), [101, 102]);
  });

  it('loses one message that an administrator clears, which is no gap', async () => {
    const me = await rig.connect();
    const sent = await publishAll(me, 'lobby', range(6));
    const clear = (n) => me.clear({ room: 'lobby', position: sent[n].position });
    assert.deepEqual(await Promise.all([clear(2), clear(3), clear(5), clear(2)]), [1, 1, 1, 0]);
    assert.equal(await me.clear({ room: 'other', position: sent[1].position }), 0);
    assert.deepEqual(bodies(await me.history('lobby', { limit: 2 })), [1, 4]);
    const room = await enter(me, 'lobby', { after: sent[0].position });
    await me.publish('lobby', 'say', 6);
    assert.deepEqual(bodies(await room.got.take(3)), [1, 4, 6]);
    assert.deepEqual(room.gaps.all, []);
  });

  it('gives a joiner its last messages, however many newer ones have been cleared', async () => {
    const me = await rig.connect();
    const sent = await publishAll(me, 'lobby', range(10));
    for (const n of [3, 6, 7, 8, 9]) await me.clear({ room: 'lobby', position: sent[n].position });
    const [few, many] = [await enter(me, 'lobby', { last: 3 }), await enter(me, 'lobby', { last: 6 })];
    await me.publish('lobby', 'say', 10);
    for (const { got } of [few, many]) await got.find(({ body }) => body === 10);
    assert.deepEqual(bodies(few.got.all), [2, 4, 5, 10]);
    assert.deepEqual(bodies(many.got.all), [0, 1, 2, 4, 5, 10]);
  });

  it('is listed for an administrator, by name', async () => {
    const me = await rig.connect({ user: 'ada' });
    await Promise.all([
      me.publish('Chat/b', 'say', 1),
      me.publish('chat/c', 'say', 1),
      me.publish('doc', 'say', 1),
      me.join('chat/a'),
    ]);
    const list = () => me.admin('rooms', { search: 'CHAT', offset: 1 });
    const { rooms } = await eventually(async () => (await list()).total === 3 && list());
    assert.deepEqual(
      rooms.map(({ room, members, messages }) => [room, members, messages]),
      [
        ['chat/a', 1, 0],
        ['chat/c', 0, 1],
      ],
    );
    assert.deepEqual(bodies((await me.admin('room', { room: 'doc' })).messages), [1]);
  });
});
