import assert from 'node:assert/strict';
import { bodies, range, useRig } from '../support/rig.js';
import { openRpc } from '../wire/sockets.js';
import { enter, publishAll, roomsEntry } from './support.js';

describe('a JSON-RPC member of a room', () => {
  const rig = useRig();

  /** Resolves to the parameters of the first `count` notifications of a kind. */
  const notices = ({ socket }, kind, count) =>
    socket.frames.until((all) => {
      const found = all.filter(({ method }) => method === kind).map(({ params }) => params);
      return found.length >= count && found;
    });

  it('shares messages, history and presence with the SDK', async () => {
    const [me, rpc] = [await rig.connect(), await openRpc(rig)];
    const room = await enter(me, 'lobby');
    await rpc.request('join', { join: 7, room: 'lobby', members: true, info: 'script' });
    const sent = await rpc.request('publish', { room: 'lobby', event: 'say', body: { n: 1 }, headers: { a: 'b' } });
    await me.publish('lobby', 'typing', 'a "quote"', { delivery: 'transient' });
    const got = JSON.parse(JSON.stringify(await room.got.take(2)));
    assert.deepEqual(sent, { id: got[0].id, position: got[0].position });
    assert.deepEqual(
      await notices(rpc, 'publication', 2),
      got.map((message) => ({ join: 7, ...message })),
    );
    assert.deepEqual(await rpc.request('history', { room: 'lobby' }), [got[0]]);
    await room.people.find((members) => members.some(({ info }) => info === 'script'));
    assert.equal((await notices(rpc, 'members', 1))[0].reset, true);
    await rpc.request('leaveRoom', { join: 7 });
    assert.equal((await rpc.request('members', { room: 'lobby' })).length, 1);
  });

  it('catches up from a position, after the answer to its join and the notice of a gap', async () => {
    await rig.server({ reflexes: [roomsEntry({ match: '*', keep: { messages: 3 } })] });
    const sent = await publishAll(await rig.connect(), 'lobby', range(6));
    const rpc = await openRpc(rig);
    await rpc.request('join', { join: 1, room: 'lobby', after: sent[0].position });
    assert.deepEqual(bodies(await notices(rpc, 'publication', 3)), [3, 4, 5]);
    const [answer, gap] = rpc.socket.frames.all;
    assert.deepEqual(answer.result, { position: sent[0].position });
    assert.deepEqual([gap.method, gap.params], ['position', { join: 1, position: sent[2].position, gap: true }]);
  });
});
