import assert from 'node:assert/strict';
import { Cluster } from '../../dist/server/cluster/cluster.js';
import { Placement } from '../../dist/server/cluster/placement.js';
import { migrateStore } from '../../dist/server/migrate/index.js';
import { enter, publishAll, shows } from '../rooms/support.js';
import { temporaryFolder } from '../support/processes.js';
import { startProxy } from '../support/proxy.js';
import { bodies, eventually, range, refused } from '../support/rig.js';
import { on, PARTITIONS, useCluster } from './support.js';

const placement = new Placement(PARTITIONS);
/** A room for each partition. */
const names = range(PARTITIONS).map((partition) =>
  range(100)
    .map((n) => `room-${n}`)
    .find((name) => placement.ofRoom(name) === partition),
);

describe('rooms in a cluster', () => {
  const rig = useCluster();

  /** A server that the others reach through `link`. */
  async function behindLink(name, options) {
    const link = await startProxy();
    rig.later(() => link.close());
    const server = await rig.member(name, { ...options, cluster: { url: link.url } });
    link.retarget(server.url);
    return Object.assign(server, { link });
  }

  it('show members on different servers one order and each other, through one tunnel for each server', async () => {
    const tunnels = [];
    const accept = Reflect.get(Cluster.prototype, 'accept');
    Cluster.prototype.accept = function (request, end) {
      if ('room' in request) tunnels.push(request.room);
      return accept.call(this, request, end);
    };
    rig.later(() => (Cluster.prototype.accept = accept));
    const servers = await rig.pair();
    const people = await Promise.all(range(4).map((n) => rig.connect(on(servers[n % 2], { user: `u${n}` }))));
    const rooms = await Promise.all(people.map((one, info) => enter(one, 'lobby', { info })));

    await Promise.all(people.map((one, n) => publishAll(one, 'lobby', range(100, n * 100))));
    const [first, ...others] = await Promise.all(rooms.map(({ got }) => got.take(400)));
    for (const other of others) assert.deepEqual(other, first);
    assert.deepEqual(await people[1].history('lobby', { limit: 1000 }), first);
    for (const room of rooms) await shows(room, 'u0:0 u1:1 u2:2 u3:3');
    assert.deepEqual(tunnels, ['lobby', 'lobby']);

    await Promise.all([rooms[1].leave(), people[3].close()]);
    await shows(rooms[0], 'u0:0 u2:2');
    assert.equal((await people[1].members('lobby')).length, 2);
  });

  it('go on with no gap or repeat when their owner is killed', async () => {
    const cluster = { leaseMs: 2000, partitions: PARTITIONS };
    rig.scratch.write({ 'config/server.json': JSON.stringify({ store: rig.store, cluster }) });
    const serve = (name, role) => rig.process({ config: rig.scratch.path('config'), name, role });
    const [owner, spare] = await Promise.all([serve('owner', 1), serve('spare', 2)]);
    await rig.settled(spare, ['owner']);
    const moving = await rig.connect({ servers: [owner.url, spare.url], user: 'moving' });
    const staying = await rig.connect(on(spare, { user: 'staying' }));
    const rooms = await Promise.all(names.flatMap((name) => [moving, staying].map((one) => enter(one, name))));

    const publish = (from) => range(200, from).flatMap((n) => names.map((name) => moving.publish(name, 'say', n)));
    const sending = publish(0);
    await sending[0];
    sending.push(...publish(200));
    await owner.kill();
    const sent = await Promise.all([...sending, ...publish(400)]);
    for (const { name, got, gaps } of rooms) {
      const messages = await got.take(600);
      assert.deepEqual(bodies(messages), range(600));
      assert.deepEqual(
        messages.map(({ id, position }) => ({ id, position })),
        sent.filter((_, at) => names[at % PARTITIONS] === name),
      );
      assert.deepEqual(gaps.all, []);
    }
    for (const room of rooms) await shows(room, 'moving:undefined staying:undefined');
  });

  it('go on while a server joins and takes some of them, and while one leaves', async () => {
    const a = await rig.member('a');
    const me = await rig.connect();
    const rooms = await Promise.all(names.map((name) => enter(me, name)));
    let [count, isDone] = [0, false];
    const sending = eventually(async () => {
      await Promise.all(names.map((name) => me.publish(name, 'say', count)));
      return ++count && isDone;
    }, 60_000);
    const b = await rig.member('b');
    await rig.settled(a, ['a', 'b']);
    await b.close();
    await rig.settled(a, ['a']);
    isDone = true;
    await sending;
    for (const { got, gaps } of rooms) assert.deepEqual([bodies(await got.take(count)), gaps.all], [range(count), []]);
  });

  it('make up from the log for a link between servers that was down', async () => {
    const owner = await behindLink('owner', { role: 0 });
    const [near, far] = [await rig.connect({ user: 'near' }), await rig.connect(on(await rig.member('edge')))];
    const [here, there] = [await enter(near, 'lobby', { info: 1 }), await enter(far, 'lobby')];
    await here.people.find((members) => members.length === 2);
    owner.link.refuse();
    owner.link.cut();
    await publishAll(near, 'lobby', range(600));
    await shows(here, 'near:1');
    owner.link.heal();
    assert.deepEqual([bodies(await there.got.take(600)), there.gaps.all], [range(600), []]);
    await here.people.until((all) => all.at(-1).length === 2);
  });

  it('are migrated in and out, under a codec, with their positions, keys and sizes', async () => {
    const options = { reflexes: [{ use: 'compress' }] };
    const { data, port } = await rig.server(options);
    let from = data;
    const me = await rig.connect();
    const text = (n) => `${n} `.repeat(1000);
    const rooms = await Promise.all(names.map((name) => enter(me, name)));
    const empty = await enter(me, 'empty');
    const once = () => me.publish('keyed', 'say', 1, { idempotencyKey: 'k' });
    const first = await once();
    const sizes = async () => (await me.admin('rooms', {})).rooms.map(({ room, bytes }) => [room, bytes]);
    const publish = (n) => Promise.all(names.map((name) => me.publish(name, 'say', text(n))));
    await publish(0);

    for (const [n, target] of [{ store: rig.store }, { data: temporaryFolder() }].entries()) {
      const before = await sizes();
      await rig.main.close();
      const to = target.store ?? target.data;
      await migrateStore({ from, to, partitions: PARTITIONS, quotas: [], sendWindow: 4096 });
      from = to;
      rig.main = await rig.server({ ...options, ...target, port });
      await eventually(async () => (await me.members('empty')).length === 1);
      assert.deepEqual([await sizes(), await once()], [before, first]);
      await publish(n + 1);
    }
    for (const { name, got, gaps } of rooms) {
      const messages = await got.take(3);
      assert.deepEqual([bodies(messages), gaps.all], [range(3).map(text), []]);
      assert.deepEqual(await me.history(name), messages);
    }
    assert.deepEqual(empty.gaps.all, []);
  });

  it('are judged again on every server by recheck, which rejects if one cannot be reached', async () => {
    const banned = (globalThis.probe.banned = new Set());
    const guard = `probe.note(context);
      return {
        onConnect: ({ token }) => ({ user: token }),
        authorize: ({ permission }, { user }) =>
          permission === 'join' && probe.banned.has(user) ? { reject: 'Banned' } : { allow: true },
      };`;
    const options = rig.running({ guard });
    const a = await rig.member('a', { ...options, role: 0 });
    const { recheck } = await rig.notes.next();
    const b = await behindLink('b', options);
    const [ann, eve] = [await rig.connect(on(a, { token: 'ann' })), await rig.connect(on(b, { token: 'eve' }))];
    const [kept, lost] = [await enter(ann, 'lobby'), await enter(eve, 'lobby')];

    banned.add('eve');
    b.link.refuse();
    b.link.cut();
    await refused(recheck({ user: 'eve' }), 'DISCONNECTED', /at the server "b" were not judged again/);
    b.link.heal();
    const succeeds = (promise) => promise.then(() => true).catch(() => false);
    await eventually(() => succeeds(recheck({ user: 'eve' })));
    await ann.publish('lobby', 'say', 'secret');
    await kept.got.next();
    assert.equal((await lost.removals.next()).message, 'Banned');
    await refused(eve.history('lobby'), 'FORBIDDEN');
    assert.deepEqual(lost.got.all, []);
  });
});
