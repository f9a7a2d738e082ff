import assert from 'node:assert/strict';
import { SignJWT } from 'jose';
import { usePolicyRig } from '../shipped/policy-rig.js';
import { bodies, eventually, gate, nextState, range, refused } from '../support/rig.js';
import { openRpc } from '../wire/sockets.js';
import { enter, publishAll, roomsEntry, shows } from './support.js';

const secret = 'a secret of thirty-two characters or more';
const sign = (sub, claims, seconds = 600) =>
  new SignJWT({ sub, exp: Date.now() / 1000 + seconds, ...claims })
    .setProtectedHeader({ alg: 'HS256' })
    .sign(Buffer.from(secret));

describe('access to rooms, by rules', () => {
  const rig = usePolicyRig('access');
  const optionsOf = (rooms, more) => ({
    jwt: { secret, namespaceClaim: 'tenant' },
    rules: [
      { users: ['root'], rooms: [{ match: '*', join: true, publish: true }], administer: true },
      { users: ['*'], rooms, ...more },
    ],
  });
  const as = async (user, claims, options) =>
    rig.connect({ token: await sign(user, { tenant: 'one', ...claims }), ...options });
  const failureOf = (promise) => promise.then(assert.fail, ({ code, message }) => `${code}: ${message}`);

  it('tells one who may not join nothing of a room, whatever they ask', async () => {
    const rest = { list: true, register: ['*'], send: [{ to: '*' }] };
    await rig.serve({}, [
      { use: 'access', options: optionsOf([{ match: 'lobby', join: true, publish: true }], rest) },
      roomsEntry({ match: 'secret/used', events: { plan: { schema: { type: 'string' } } } }),
    ]);
    const [root, eve] = [await as('root', {}, { name: 'desk' }), await as('eve')];
    const watcher = await openRpc(rig);
    await watcher.request('hello', { token: await sign('eve', { tenant: 'one' }) });
    await watcher.request('watch', { watch: 1, match: {} });
    const lobby = await enter(eve, 'lobby');
    await enter(root, 'secret/used', { info: 'secret' });
    const { id, position } = await root.publish('secret/used', 'plan', 'secret', { idempotencyKey: 'k' });

    const questions = [
      (room) => eve.join(room, { after: position }),
      (room) => eve.join(room, { last: 1 }),
      (room) => eve.history(room),
      (room) => eve.members(room),
      (room) => eve.publish(room, 'plan', 'secret', { idempotencyKey: 'k' }),
      (room) => eve.publish(room, 'plan', 1),
      (room) => eve.publish(room, 'unknown', 1, { delivery: 'transient' }),
      (room) => eve.clear({ room, position }),
      (room) => eve.admin('room', { room }),
      (room) => eve.admin('rooms', { search: room }),
      (room) => eve.admin('trace', { match: { to: { room } } }),
    ];
    for (const ask of questions) {
      const answer = await failureOf(ask('secret/used'));
      assert.match(answer, /^FORBIDDEN/);
      assert.equal(answer.replace('used', 'never'), await failureOf(ask('secret/never')));
    }
    assert.equal(await eve.clear(id), false);
    assert.equal(await failureOf(eve.status(id)), (await failureOf(eve.status(`${id}0`))).replace(`${id}0`, id));
    assert.deepEqual(await eve.history('lobby', { after: position }), []);
    const listener = await as('eve', {}, { name: 'secret/used', events: { plan: {} } });
    await root.publish('secret/used', 'plan', 'secret');
    assert.deepEqual(await listener.envelopes(), []);
    await listener.close();

    await shows(lobby, 'eve:undefined');
    const others = (await eve.services()).filter(({ user }) => user !== 'eve');
    const heard = watcher.socket.frames.all.filter((frame) => JSON.stringify(frame).includes('"root"'));
    assert.deepEqual([others.length, heard.length > 0], [1, true]);
    assert.doesNotMatch(JSON.stringify([others, heard, lobby.people.all, lobby.got.all]), /secret/);
    assert.equal((await root.history('secret/used')).length, 2);
  });

  it('keeps rooms of one name apart in two namespaces, also for their administrators', async () => {
    await rig.start(optionsOf([]));
    const [one, two] = [await as('root'), await as('root', { tenant: 'two' })];
    const [first, second] = [await enter(one, 'lobby', { info: 1 }), await enter(two, 'lobby', { info: 2 })];
    const { position } = await one.publish('lobby', 'say', 1, { idempotencyKey: 'k' });
    await one.publish('only-one', 'say', 1);
    await two.publish('lobby', 'say', 2, { idempotencyKey: 'k' });
    assert.equal(await two.clear({ room: 'lobby', position }), 0);
    await Promise.all([shows(first, 'root:1'), shows(second, 'root:2')]);
    assert.deepEqual([bodies(first.got.all), bodies(second.got.all)], [[1], [2]]);
    assert.deepEqual([bodies(await one.history('lobby')), bodies(await two.history('lobby'))], [[1], [2]]);
    assert.deepEqual((await two.admin('rooms', {})).total, 1);
    assert.deepEqual(await two.admin('room', { room: 'only-one' }), { members: [], messages: [] });
  });

  it('fills in the user and claims as plain text, and a list as each of its values', async () => {
    const match = ['user/{user}', 'doc/{claims.docs}', 'org/{claims.org.id}/*'];
    await rig.start(optionsOf([{ match, join: true }]));
    const rooms = ['user/ann', 'user/', 'doc/a', 'doc/7', 'doc/', 'doc/undefined', 'doc/ann', 'org/x/1', 'org//1'];
    const openTo = async (user, claims) => {
      const me = await as(user, claims);
      const answers = await Promise.allSettled(rooms.map((room) => me.join(room)));
      return rooms.filter((_, at) => answers[at].status === 'fulfilled');
    };
    const claims = { docs: ['a', 7], org: { id: 'x' } };
    assert.deepEqual(await openTo('ann', claims), ['user/ann', 'doc/a', 'doc/7', 'org/x/1']);
    assert.deepEqual(await openTo('bob'), []);
    assert.deepEqual(await openTo('bob', { docs: ['*', 'a*'], org: { id: '*' } }), []);
    assert.deepEqual(await openTo('bob', { docs: ['', null, {}, ['a']], org: { id: '' } }), []);
    assert.deepEqual(await openTo('ann', { docs: '{user}' }), ['user/ann']);
  });

  it('takes a * as text in the name of a user whom another reflex has named', async () => {
    const own = { register: ['{user}/*'], send: [{ to: '{user}/*' }, { to: 'desk', events: ['{user}'] }] };
    const rules = [{ users: ['*'], rooms: [{ match: 'user/{user}', join: true }], ...own }];
    const rename = `return { onConnect: () => ({ user: probe.user }) };`;
    await rig.serve({ rename }, [{ use: 'access', options: { anonymous: 'guest', rules } }, 'rename']);
    const joinAs = async (user) => ((globalThis.probe.user = user), (await rig.connect()).join('user/ann'));
    await joinAs('ann');
    await refused(joinAs('a*'), 'FORBIDDEN', /"a\*" join/);
    await refused(rig.connect({ name: 'ann/laptop' }), 'FORBIDDEN', /register/);
    const me = await rig.connect();
    await refused(me.send('ann/laptop', 'say', 1), 'FORBIDDEN');
    await refused(me.send('desk', 'ann', 1), 'FORBIDDEN');
  });

  it('grants joining and publishing apart, and publishing by event', async () => {
    await rig.start(
      optionsOf([
        { match: 'news', join: true },
        { match: 'tips', publish: ['tip.*'] },
      ]),
    );
    const me = await as('ann');
    await Promise.all([me.join('news'), me.publish('tips', 'tip.new', 1)]);
    await refused(me.publish('news', 'say', 1), 'FORBIDDEN', /publish "say" in the room "news"/);
    await refused(me.publish('tips', 'say', 1), 'FORBIDDEN');
    await refused(me.history('tips'), 'FORBIDDEN', /join the room "tips"/);
  });

  it('ends a membership that a renewed token no longer allows, and no other', async () => {
    await rig.start(optionsOf([{ match: 'doc/{claims.docs}', join: true }]));
    const root = await as('root');
    let [docs, seconds] = [['a', 'b'], 4];
    const me = await rig.connect({ token: () => sign('ann', { tenant: 'one', docs }, seconds) });
    const [kept, lost] = [await enter(me, 'doc/a'), await enter(me, 'doc/b')];
    [docs, seconds] = [['a'], 600];
    assert.equal((await lost.removals.next()).code, 'FORBIDDEN');
    await Promise.all([root.publish('doc/b', 'say', 1), root.publish('doc/a', 'say', 1)]);
    await kept.got.next();
    assert.deepEqual([lost.got.all, kept.removals.all], [[], []]);
  });

  it('ends a membership that the rules of a reload no longer allow', async () => {
    await rig.start(optionsOf([{ match: '*', join: true }]));
    const [root, me] = [await as('root'), await as('ann')];
    const [kept, lost] = [await enter(me, 'a'), await enter(me, 'b')];
    await rig.reconfigure(optionsOf([{ match: 'a', join: true }]));
    await Promise.all([root.publish('b', 'say', 1), root.publish('a', 'say', 1)]);
    await Promise.all([lost.removals.next(), kept.got.next()]);
    assert.deepEqual([lost.got.all, kept.removals.all], [[], []]);
    await eventually(async () => (await root.members('b')).length === 0);
  });
});

describe('access to rooms, by a reflex', () => {
  const rig = usePolicyRig();
  const GUARD = `probe.note(context);
    return {
      onConnect: async ({ token }) => (await probe.onConnect?.(token), { user: token }),
      authorize: async (action, { user }) =>
        (action.permission === 'join' && user === 'eve' && (await probe.judge?.(action))) || { allow: true },
    };`;
  const BAN = () => ({ reject: 'Banned' });

  async function start(more = {}) {
    await rig.serve({ guard: GUARD, ...more }, ['guard', ...Object.keys(more)]);
    const { recheck } = await rig.notes.next();
    const proxy = await rig.proxy();
    const [ann, eve] = [await rig.connect({ token: 'ann' }), await rig.connect({ token: 'eve', servers: proxy.url })];
    return { ann, eve, proxy, probe: globalThis.probe, recheck: () => recheck({ user: 'eve' }) };
  }

  /** A member with no SDK to drop what comes. `heard()` gives all the messages that it has been sent. */
  async function bareMember(params) {
    const rpc = await openRpc(rig);
    await rpc.request('hello', { token: 'eve' });
    await rpc.request('join', { join: 1, room: 'lobby', members: true, ...params });
    const heard = async () => {
      await rpc.request('leaveRoom', { join: 2 });
      return rpc.socket.frames.all.filter(({ method }) => method === 'publication').map((one) => one.params.body);
    };
    return Object.assign(rpc, { heard });
  }

  it('is closed once a reflex authenticates, unless one allows it', async () => {
    await rig.serve({ users: `return { onConnect: () => ({ user: 'ann' }) };` });
    const me = await rig.connect();
    for (const ask of ['join', 'history', 'members']) await refused(me[ask]('lobby'), 'FORBIDDEN', /"join" grant/);
    await refused(me.publish('lobby', 'say', 1), 'FORBIDDEN', /"publish" grant/);
  });

  it('sends a revoked member nothing more, whether it was up to date or behind', async () => {
    const { ann, eve, probe, recheck } = await start();
    const other = await enter(eve, 'other');
    const [current, behind] = [await bareMember(), await bareMember({ window: 1 })];
    const witness = await enter(ann, 'lobby');
    for (const n of range(3)) await ann.publish('lobby', 'say', n);
    await witness.got.take(3);

    probe.judge = ({ room }) => room === 'lobby' && BAN();
    await recheck();
    await ann.publish('lobby', 'say', 'secret');
    await ann.publish('lobby', 'say', 'secret', { delivery: 'transient' });
    await behind.request('credit', { join: 1, bytes: 1e6 });
    await shows(witness, 'ann:undefined');
    assert.deepEqual([await current.heard(), await behind.heard()], [range(3), [0]]);
    assert.equal(behind.socket.frames.all.find(({ method }) => method === 'removed').params.reason.message, 'Banned');
    await ann.publish('other', 'say', 1);
    await other.got.next();
  });

  it('calls no listener for what a revoked member had been sent and not yet shown', async () => {
    const { ann, eve, probe, recheck } = await start();
    const opened = gate();
    const room = await enter(eve, 'lobby', { listener: () => opened });
    await publishAll(ann, 'lobby', range(3));
    await room.got.next();
    probe.judge = BAN;
    await recheck();
    await room.removals.next();
    opened.resolve();
    await refused(eve.history('lobby'), 'FORBIDDEN');
    assert.equal(room.got.all.length, 1);
  });

  it('stops a catch-up and a history that are under way', async () => {
    const { ann, eve, probe, recheck } = await start({
      slow: `return { async onDeliver() { probe.note('reading'); await probe.gate('read'); } };`,
    });
    await publishAll(ann, 'lobby', range(3));
    const member = await bareMember({ last: 3 });
    const history = refused(eve.history('lobby'), 'FORBIDDEN');
    await rig.notes.until((all) => all.filter((note) => note === 'reading').length === 2);
    probe.judge = BAN;
    await recheck();
    rig.gate('read').resolve();
    await history;
    assert.deepEqual(await member.heard(), []);
  });

  it('judges a join again if a recheck has come while it was being allowed', async () => {
    const { eve, probe, recheck } = await start();
    const [asked, answer] = [gate(), gate()];
    probe.judge = () => (asked.resolve(), answer);
    const joining = refused(eve.join('lobby'), 'FORBIDDEN');
    await asked;
    probe.judge = BAN;
    await recheck();
    answer.resolve();
    await joining;
  });

  it('holds a member while the hook fails, and then gives it all that it has missed', async () => {
    const { ann, eve, probe, recheck } = await start();
    const room = await enter(eve, 'lobby');
    let failures = 0;
    probe.judge = () => assert.fail(`the database is down (${++failures})`);
    await recheck();
    await publishAll(ann, 'lobby', range(3));
    await eventually(() => failures === 2);
    assert.deepEqual(room.got.all, []);
    probe.judge = undefined;
    assert.deepEqual([bodies(await room.got.take(3)), room.removals.all, room.gaps.all], [range(3), [], []]);
  });

  it('holds a member from a reload on, while its credentials are checked again', async () => {
    const { ann, probe } = await start();
    const member = await bareMember();
    const witness = await enter(ann, 'lobby');
    const checked = gate();
    Object.assign(probe, { judge: BAN, onConnect: (token) => token === 'eve' && checked });
    await rig.change({ guard: `${GUARD} // changed` });
    await ann.publish('lobby', 'say', 'secret');
    await witness.got.next();
    checked.resolve();
    await member.socket.frames.find(({ method }) => method === 'removed');
    assert.deepEqual(await member.heard(), []);
  });

  it('judges a member that returns: one that is refused is removed, and a failure is tried again', async () => {
    const { ann, eve, proxy, probe } = await start();
    const [kept, lost] = [await enter(eve, 'kept'), await enter(eve, 'lost')];
    proxy.refuse();
    proxy.cut();
    await nextState(eve, 'connecting');
    await Promise.all([ann.publish('kept', 'say', 1), ann.publish('lost', 'say', 1)]);
    let tries = 0;
    probe.judge = ({ room }) => (room === 'lost' ? BAN() : ++tries === 1 && assert.fail('the database is down'));
    proxy.heal();
    await Promise.all([kept.got.next(), lost.removals.next()]);
    assert.deepEqual([lost.got.all, kept.removals.all], [[], []]);
  });
});
