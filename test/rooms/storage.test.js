import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { backupLmdb, openLmdb } from '../../dist/server/store/lmdb.js';
import { useMailRig } from '../delivery/support.js';
import { contentOf, reloadProblem } from '../shipped/routing-support.js';
import { temporaryFolder } from '../support/processes.js';
import { useReflexRig } from '../support/reflexes.js';
import { bodies, errorsIn, eventually, range, refused } from '../support/rig.js';
import { enter, publishAll, roomsEntry } from './support.js';

const all = async (service) => bodies(await service.history('lobby', { limit: 1000 }));

describe('the stored log of a room', () => {
  const rig = useReflexRig();
  const cipher = (...names) => ({
    use: 'cipher',
    options: { keys: Object.fromEntries(names.map((name) => [name, keys[name]])), current: names.at(-1) },
  });
  const keys = { a: randomBytes(32).toString('base64'), b: randomBytes(32).toString('base64') };

  it('goes through the codecs, also when a message is cleared, and holds on to its key until it expires', async () => {
    const { data } = await rig.serve({}, ['compress', cipher('a')]);
    const me = await rig.connect();
    const texts = range(3).map((n) => `top secret ${n} `.repeat(200));
    const sent = await publishAll(me, 'lobby', texts, { headers: { note: 'top secret' } });
    await me.clear({ room: 'lobby', position: sent[1].position });
    rig.write({}, ['compress', cipher('a', 'b')]);
    const server = await rig.restart();
    assert.ok(!contentOf(data).includes('top secret'));
    assert.deepEqual(await all(me), [texts[0], texts[2]]);

    await rig.change({}, ['compress', cipher('b')]);
    assert.match(reloadProblem(server), /cipher/);
    await rig.change({}, ['compress', cipher('a', 'b'), roomsEntry({ match: '*', keep: { ms: 1 } })]);
    await eventually(async () => (await me.admin('rooms', {})).total === 0);
    await me.publish('other', 'say', 'so that the deletion is on disk');
    rig.write({}, ['compress', cipher('b')]);
    await rig.restart();
  });

  it('is read again when a codec fails for a moment, which is no gap', async () => {
    await rig.serve({
      flaky: `return { codec: { name: 'flaky', encode: (bytes) => bytes,
        decode(bytes) { if (probe.failures-- > 0) throw new Error('not now'); return bytes; } } };`,
    });
    const me = await rig.connect();
    const sent = await publishAll(me, 'lobby', range(3));
    globalThis.probe.failures = 1;
    const room = await enter(me, 'lobby', { after: sent[0].position });
    await Promise.race([room.got.take(2), room.gaps.next()]);
    assert.deepEqual([bodies(room.got.all), room.gaps.all], [[1, 2], []]);
  });

  it('gives no position twice after a backup is restored, and tells those who were past it of a gap', async () => {
    const { data, port } = await rig.server();
    const me = await rig.connect();
    const room = await enter(me, 'lobby');
    const saved = await publishAll(me, 'lobby', ['a', 'b']);
    const backup = temporaryFolder();
    await backupLmdb(data, backup);
    const lost = [...(await publishAll(me, 'lobby', ['lost', 'lost'])), await me.publish('new', 'say', 'lost')];
    await room.got.take(4);
    await rig.main.close();

    await rig.server({ data: backup, port });
    const fresh = [...(await publishAll(me, 'lobby', ['c', 'd', 'e'])), await me.publish('new', 'say', 'f')];
    assert.equal(new Set([...saved, ...lost, ...fresh].map(({ position }) => position)).size, 9);
    const [late, inTime] = [
      await enter(me, 'lobby', { after: lost[0].position }),
      await enter(me, 'lobby', { after: saved[1].position }),
    ];
    for (const { got } of [room, late]) assert.equal(bodies(await got.take(5)).join(''), 'abcde');
    assert.equal(bodies(await inTime.got.take(3)).join(''), 'cde');
    assert.deepEqual([room.gaps.all, late.gaps.all, inTime.gaps.all], [[4], [0], []]);
  });

  const damages = {
    damaged(data) {
      const bytes = readFileSync(join(data, 'journal.mdb'));
      // Stale copies too, since there is no telling which is in use.
      for (let at = -1; (at = bytes.indexOf('victim', at + 1)) >= 0;) bytes[at] ^= 1;
      writeFileSync(join(data, 'journal.mdb'), bytes);
    },
    async missing(data) {
      const journal = openLmdb(data);
      const { epoch } = await journal.acquire();
      const rows = await journal.scan('bodies', { from: 'room', to: 'roon', limit: 10 });
      const { key } = rows.find(({ value }) => Buffer.from(value).includes('victim'));
      await journal.commit([{ table: 'bodies', key }], epoch);
      await journal.close();
    },
  };
  for (const [state, damage] of Object.entries(damages)) {
    it(`loses only the messages of a row that is ${state}, and says so`, async () => {
      const { data } = await rig.serve({});
      const me = await rig.connect();
      const sent = [];
      for (const body of ['a', 'b', 'victim', 'c', 'd']) sent.push(await me.publish('lobby', 'say', body));
      await rig.main.close();
      await damage(data);
      await assert.rejects(backupLmdb(data, temporaryFolder()), /it is damaged/);

      const server = await rig.restart();
      const room = await enter(me, 'lobby', { after: sent[0].position });
      assert.deepEqual([bodies(await room.got.take(3)), room.gaps.all], [['b', 'c', 'd'], [1]]);
      assert.deepEqual(await all(me), ['a', 'b', 'c', 'd']);
      assert.deepEqual(bodies(await me.history('lobby', { limit: 3 })), ['b', 'c', 'd']);
      assert.deepEqual(bodies(await me.history('lobby', { before: sent[3].position, limit: 1 })), ['b']);
      assert.deepEqual(new Set(errorsIn(server).map(({ msg }) => msg)), new Set(['a stored row is damaged']));

      await rig.change({}, [roomsEntry({ match: '*', keep: { messages: 1 } })]);
      await eventually(async () => (await me.admin('rooms', {})).rooms[0].bytes < 200);
      await me.publish('lobby', 'say', 'e');
      await backupLmdb(data, temporaryFolder());
    });
  }
});

describe('a room whose commit fails', () => {
  const rig = useMailRig();

  it('refuses what it held and what came meanwhile, shows nobody any of it, and goes on', async () => {
    const { journal, core } = await rig.server();
    const me = await rig.connect();
    const room = await enter(me, 'lobby');
    const first = await me.publish('lobby', 'say', 'first');
    const held = journal.hold();
    const publish = (name, body, options) => refused(me.publish(name, 'say', body, options), 'STORE_FAILED');
    const refusals = [publish('lobby', 'lost', { idempotencyKey: 'k' }), publish('new', 'lost')];
    await held.reached;
    refusals.push(publish('lobby', 'lost too'));
    await me.members('lobby');
    journal.failing = true;
    held.release();
    await Promise.all(refusals);
    journal.failing = false;

    const again = () => me.publish('lobby', 'say', 'second', { idempotencyKey: 'k' }).catch(() => undefined);
    const second = await eventually(again);
    const expected = [first, second].map(({ position }, at) => [position, ['first', 'second'][at]]);
    for (const messages of [await room.got.take(2), await me.history('lobby')])
      assert.deepEqual(
        messages.map(({ position, body }) => [position, body]),
        expected,
      );
    await me.publish('new', 'say', 'kept');
    assert.deepEqual([bodies(await me.history('new')), room.gaps.all, core.rooms.unsavedBytes], [['kept'], [], 0]);
  });
});

describe('a room that nobody uses', () => {
  const rig = useMailRig();

  it('takes no memory', async () => {
    const { core } = await rig.server();
    const me = await rig.connect();
    const room = await enter(me, 'lobby');
    await Promise.all([me.publish('lobby', 'say', 1), me.history('never-used')]);
    await room.leave();
    await eventually(() => [...core.rooms.loaded].length === 0);
    assert.deepEqual(await all(me), [1]);
  });
});
