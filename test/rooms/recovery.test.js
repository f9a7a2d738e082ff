import assert from 'node:assert/strict';
import { httpUrl } from '../observe/support.js';
import { ask } from '../support/processes.js';
import { bodies, eventually, gate, nextState, range, useRig } from '../support/rig.js';
import { enter, publishAll } from './support.js';

describe('a member of a room', () => {
  const rig = useRig();

  it('catches up after an outage, with nothing twice, also in a room that was empty', async () => {
    const writer = await rig.connect();
    const proxy = await rig.proxy();
    const me = await rig.connect({ servers: proxy.url });
    const [busy, empty] = [await enter(me, 'busy'), await enter(me, 'empty')];
    await publishAll(writer, 'busy', range(10));
    await busy.got.take(10);
    proxy.refuse();
    proxy.cut();
    await nextState(me, 'connecting');
    const waiting = enter(me, 'busy', { last: 1 });
    await Promise.all([publishAll(writer, 'busy', range(700, 10)), publishAll(writer, 'empty', range(5))]);
    proxy.heal();
    assert.deepEqual(bodies(await busy.got.take(700)), range(700, 10));
    assert.deepEqual(bodies(await empty.got.take(5)), range(5));
    assert.deepEqual(bodies(await (await waiting).got.take(1)), [709]);
    assert.deepEqual([busy.gaps.all, empty.gaps.all], [[], []]);
  });

  it('gets each message once through kills of the server, while a listener is busy', async () => {
    let server = await rig.process();
    const [writer, me] = [await rig.connect(), await rig.connect()];
    const opened = gate();
    const room = await enter(me, 'lobby', { listener: (n) => n === 50 && opened });
    const sending = [];
    for (const round of range(3)) {
      sending.push(...range(300, round * 300).map((n) => writer.publish('lobby', 'say', n)));
      await sending[round * 300];
      await server.kill();
      server = await rig.process({ data: server.data, port: server.port });
    }
    opened.resolve();
    const [sent, got] = [await Promise.all(sending), await room.got.take(900)];
    assert.deepEqual(bodies(got), range(900));
    assert.deepEqual(
      got.map(({ id, position }) => ({ id, position })),
      sent,
    );
    assert.deepEqual(room.gaps.all, []);
  });

  it('is told of a gap once an emptied room has been forgotten, whose positions are not used again', async () => {
    const NODE_OPTIONS = `--import ${new URL('../delivery/settable-clock.js', import.meta.url)}`;
    const server = await rig.process({ env: { CLOCK_OFFSET_MS: 0, NODE_OPTIONS }, ipc: true });
    const me = await rig.connect();
    const { position: empty, leave } = await me.join('lobby');
    await leave();
    const old = await me.publish('lobby', 'say', 'old');
    await ask(server, { clockOffsetMs: 9 * 24 * 3_600_000 });
    const scrape = async () => (await fetch(httpUrl(server, '/metrics'))).text();
    await eventually(async () => (await scrape()).includes('\nreflexmq_room_stored_bytes 0\n'));

    assert.notEqual((await me.publish('lobby', 'say', 'new')).position, old.position);
    for (const after of [empty, old.position]) {
      const { got, gaps } = await enter(me, 'lobby', { after });
      assert.deepEqual([(await got.next()).body, gaps.all], ['new', [0]]);
    }
  });

  it('is told of a gap when it moves to a server with another store', async () => {
    const [first, second] = [await rig.server(), await rig.server()];
    await publishAll(await rig.connect({ servers: second.url }), 'lobby', ['there']);
    const me = await rig.connect({
      servers: [
        { url: first.url, role: 1 },
        { url: second.url, role: 2 },
      ],
    });
    const [lobby, empty] = [await enter(me, 'lobby'), await enter(me, 'empty')];
    await me.publish('lobby', 'say', 'here');
    await lobby.got.next();
    await first.close();
    assert.equal((await lobby.got.next()).body, 'there');
    assert.deepEqual([lobby.gaps.all, await empty.gaps.take(1)], [[1], [0]]);
  });
});
