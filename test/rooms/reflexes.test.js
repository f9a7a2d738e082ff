import assert from 'node:assert/strict';
import { useReflexRig } from '../support/reflexes.js';
import { bodies, errorsIn, eventually, range, refused } from '../support/rig.js';
import { enter, publishAll } from './support.js';

describe('reflexes and rooms', () => {
  const rig = useReflexRig();
  const TRANSIENT = { delivery: 'transient' };

  it('shows onMessage a publication once, to refuse or change', async () => {
    await rig.serve({
      edit: `return { onMessage({ to, body, delivery }) { probe.note([to, delivery]);
        if (body === 'spam') return { reject: 'No spam' };
        return { change: { event: 'said', body: body.toUpperCase(), headers: { by: 'edit' }, delayMs: 60000 } }; } };`,
    });
    const me = await rig.connect();
    const room = await enter(me, 'lobby');
    await refused(me.publish('lobby', 'say', 'spam'), 'REJECTED', /No spam/);
    const { id, position } = await me.publish('lobby', 'say', 'hi');
    const message = await room.got.next();
    assert.deepEqual(message, { ...message, id, position, event: 'said', body: 'HI', headers: { by: 'edit' } });
    assert.deepEqual(await me.history('lobby'), [message]);
    assert.deepEqual(
      rig.notes.all,
      range(2).map(() => [{ room: 'lobby' }, 'guaranteed']),
    );
  });

  it('lets no change or forward move mail into or out of a room', async () => {
    await rig.serve({ mover: `return { onMessage: ({ body }) => body };` });
    const me = await rig.receiver('desk', 'say');
    const room = await enter(me, 'lobby');
    const moves = (to) => [{ change: { to } }, { forward: [{ to }] }, { forward: [{}, { to }] }];
    for (const verdict of [...moves('desk'), ...moves({ room: 'other' })])
      await refused(me.publish('lobby', 'say', verdict), 'REFLEX_FAILED');
    for (const verdict of moves({ room: 'lobby' })) await refused(me.send('desk', 'say', verdict), 'REFLEX_FAILED');
    assert.deepEqual([room.got.all, me.got.all, await me.history('lobby'), await me.history('other')].flat(), []);
  });

  it('shows an entry rooms by match.room, mail by match.service, and both with neither', async () => {
    const spy = `const note = (hook) => ({ body }) => void probe.note([options.name, hook, body].join(' '));
      return { onMessage: note('in'), onDeliver: note('out') };`;
    const matches = { all: {}, mail: { service: '*' }, chat: { room: 'chat/*' }, both: { service: 'x', room: 'doc' } };
    const entries = Object.entries(matches).map(([name, match]) => ({ use: 'spy', name, match, options: { name } }));
    await rig.serve({ spy }, entries);
    const me = await rig.receiver('doc', 'say');
    const rooms = [await enter(me, 'chat/a'), await enter(me, 'doc')];
    await Promise.all([me.send('doc', 'say', 'mail'), ...rooms.map(({ name }) => me.publish(name, 'say', name))]);
    await Promise.all([me, ...rooms].map(({ got }) => got.next()));
    const seen = { all: ['chat/a', 'doc', 'mail'], both: ['doc'], chat: ['chat/a'], mail: ['mail'] };
    assert.deepEqual(
      rig.notes.all.toSorted(),
      Object.entries(seen).flatMap(([name, all]) =>
        ['in', 'out'].flatMap((hook) => all.map((body) => `${name} ${hook} ${body}`)),
      ),
    );
  });

  it('asks onDeliver for each member, live, in a replay and in history, and a refusal is no gap', async () => {
    await rig.serve({
      odd: `return { onDeliver: ({ body }, { name }) =>
        name !== 'picky' ? undefined : body % 2 ? { change: { body: -body } } : { reject: 'Even' } };`,
    });
    const [picky, plain] = [await rig.connect({ name: 'picky' }), await rig.connect()];
    const [live, whole] = [await enter(picky, 'lobby'), await enter(plain, 'lobby')];
    const sent = await publishAll(plain, 'lobby', range(301));
    const replay = await enter(picky, 'lobby', { last: 301 });
    const odd = range(150).map((n) => -(2 * n + 1));
    for (const room of [live, replay]) {
      const messages = await room.got.take(150);
      assert.deepEqual([bodies(messages), messages[1].position, messages[1].id], [odd, sent[3].position, sent[3].id]);
      await eventually(() => room.position === sent[300].position);
    }
    assert.deepEqual(bodies(await whole.got.take(301)), range(301));
    assert.deepEqual(bodies(await picky.history('lobby')), odd.slice(100));
    assert.deepEqual(bodies(await picky.history('lobby', { after: sent[1].position, limit: 3 })), [-3, -5, -7]);
    await publishAll(plain, 'lobby', [2, 3], TRANSIENT);
    assert.equal((await live.got.next()).body, -3);
    assert.deepEqual([live.gaps.all, replay.gaps.all], [[], []]);
  });

  it('holds a member for which onDeliver fails, and nobody else', async () => {
    await rig.serve({
      flaky: `return { onDeliver({ body }, { name }) {
        if (name === 'held' && body === 1 && !probe.mended) { probe.note('failed'); throw new Error('a private cause'); } } };`,
    });
    const [held, free] = [await rig.connect({ name: 'held' }), await rig.connect()];
    const [waiting, going] = [await enter(held, 'lobby'), await enter(free, 'lobby')];
    await publishAll(free, 'lobby', range(3));
    await Promise.all([going.got.take(3), rig.notes.take(2)]);
    assert.deepEqual(bodies(waiting.got.all), [0]);
    await refused(held.history('lobby'), 'REFLEX_FAILED', /^(?!.*private)/);
    globalThis.probe.mended = true;
    assert.deepEqual([bodies(await waiting.got.take(3)), waiting.gaps.all], [range(3), []]);
  });

  it('lets a reflex publish, unseen by itself, and nobody pass for it', async () => {
    await rig.serve({
      bot: `probe.note(context); return { onMessage: ({ body }) => body === 'hello' ? { reject: 'No' } : undefined,
        onDeliver: ({ body }) => body === 'last' ? undefined : { reject: 'No' } };`,
    });
    const me = await rig.connect({ user: 'reflex:bot' });
    const room = await enter(me, 'lobby');
    const { position } = await (await rig.notes.next()).publish('lobby', 'say', 'hello');
    await publishAll(me, 'lobby', ['forged', 'last']);
    const [own, last] = await room.got.take(2);
    assert.deepEqual([own.body, own.position, own.from.user], ['hello', position, 'reflex:bot']);
    assert.deepEqual([last.body, last.from.user], ['last', undefined]);
  });

  it('applies no verdict of a shadow, which publishes nothing', async () => {
    const trial = `const no = () => { void context.publish('lobby', 'say', 'shadow'); probe.note(1); return { reject: 'No' }; };
      return { onMessage: no, onDeliver: no, authorize: ({ room }) => room && no() };`;
    await rig.serve({ trial }, [{ use: 'trial', shadow: true }]);
    const me = await rig.connect();
    const room = await enter(me, 'lobby');
    await me.publish('lobby', 'say', 1);
    await Promise.all([room.got.next(), rig.notes.take(4)]);
    assert.deepEqual(bodies(await me.history('lobby')), [1]);
  });

  it('leaves rooms alone in the router, quotas, pause and the hooks that concern mail', async () => {
    const hooks = `const note = (hook) => ({ to }) => void probe.note([hook, to.room]);
      return { onAccept: note('onAccept'), onSettle: note('onSettle'), choose: note('choose'),
        quotas: [{ capacity: 1, concurrency: 1 }] };`;
    const router = { use: 'router', options: { routes: [{ to: { service: 'desk' } }] } };
    const server = await rig.serve({ hooks }, ['hooks', router]);
    const me = await rig.receiver('desk', 'say');
    await me.pause('desk');
    const room = await enter(me, 'lobby');
    await publishAll(me, 'lobby', range(3));
    assert.deepEqual(bodies(await room.got.take(3)), range(3));
    assert.deepEqual(
      await rig.notes.take(3),
      range(3).map(() => ['onAccept', 'lobby']),
    );
    assert.deepEqual([rig.notes.all.length, me.got.all, errorsIn(server)], [3, [], []]);
  });
});
