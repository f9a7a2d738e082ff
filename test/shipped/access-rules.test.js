import assert from 'node:assert/strict';
import { nextState, refused } from '../support/rig.js';
import { tokenOf, usePolicyRig, usersOf } from './policy-rig.js';

describe('access: rules', () => {
  const rig = usePolicyRig('access');
  const users = usersOf('ann', 'bob', 'eve');
  const events = { job: {} };
  const all = { register: ['*'], types: ['*'], properties: { '*': ['*'] }, send: [{ to: '*' }], list: true };

  it('lets a user with no rule do nothing', async () => {
    await rig.start({ users, rules: [{ users: ['ann'], ...all }, all] });
    await refused(rig.as('bob'), 'FORBIDDEN', /no rule lets "bob" connect/);
  });

  it('names the refused call, and what a rule for it needs', async () => {
    await rig.start({ users, rules: [{ users: ['bob'], rooms: [{ match: 'lobby', join: true }] }] });
    const bob = await rig.as('bob');
    await refused(bob.services(), 'FORBIDDEN', /"bob" call "services"\. That takes a rule with "list"/);
    await refused(bob.jobs(), 'FORBIDDEN', /"bob" call "jobs"\. That takes a rule with "send" or "administer"/);
    await refused(bob.envelopes(), 'FORBIDDEN', /"bob" call "envelopes"\. That takes a rule with "register"/);
  });

  it('lets a send rule name the delivery modes that it allows', async () => {
    const send = [
      { to: 'desk', delivery: ['transient'] },
      { to: 'desk', events: ['job'], delivery: ['guaranteed'] },
    ];
    await rig.start({
      users,
      rules: [
        { users: ['ann'], ...all },
        { users: ['eve'], send },
      ],
    });
    await rig.as('ann', { name: 'desk', events: { job: {}, ask: { handler: () => 'answer' } } });
    const eve = await rig.as('eve');
    assert.equal(await eve.request('desk', 'ask'), 'answer');
    await eve.send('desk', 'job', {});
    assert.equal((await eve.processing('desk', 'job')).waiting, 1);
    await refused(eve.send('desk', 'ask', {}), 'FORBIDDEN', /with the delivery "guaranteed"/);
    for (const verb of ['send', 'broadcast', 'submit', 'request'])
      await refused(eve[verb]({ names: ['desk'] }, 'job', {}, { delivery: 'persistent' }), 'FORBIDDEN', /"persistent"/);
  });

  it('lets an address pass only if a rule covers all that it could reach', async () => {
    const send = [{ to: 'bill*', events: ['job'] }];
    await rig.start({
      users,
      rules: [
        { users: ['ann'], ...all },
        { users: ['eve'], send },
      ],
    });
    const traits = { type: 'worker', machine: 'm', properties: { room: 'a' }, events: { job: {}, other: {} } };
    const [billing, vault] = await Promise.all(['billing', 'vault'].map((name) => rig.as('ann', { name, ...traits })));
    const eve = await rig.as('eve');
    const nameless = [
      {},
      { type: 'worker' },
      { properties: { room: 'a' } },
      { id: vault.id },
      { user: 'ann' },
      { machine: 'm' },
    ];
    for (const to of ['vault', '*', 'b*', '*bill*', { name: '*' }, ...nameless]) {
      await refused(eve.send(to, 'job', {}, { delivery: 'persistent' }), 'FORBIDDEN');
      await refused(eve.broadcast(to, 'job', {}), 'FORBIDDEN');
    }
    for (const event of ['other', '*']) await refused(eve.send('billing', event, {}), 'FORBIDDEN');
    await refused(eve.send({ name: 'billing', id: vault.id }, 'job', {}), 'NO_ADDRESSEE');
    for (const to of ['billing', 'bill*', { name: 'bill*', type: 'worker' }, { name: 'billing', id: billing.id }])
      assert.equal((await eve.broadcast(to, 'job', {})).copies, 1);
    assert.deepEqual(await vault.envelopes(), []);
  });

  it('gives a user who is allowed one name no mail that is meant for others', async () => {
    const own = { users: ['eve'], register: ['{user}'], types: ['guest'], properties: { room: ['lobby', '{user}'] } };
    await rig.start({ users, rules: [{ users: ['ann'], ...all }, own] });
    const vault = await rig.as('ann', { name: 'vault', key: 'k', type: 'safe', properties: { room: 'board' }, events });
    const claims = [{ name: 'vault' }, { name: '*' }, { name: undefined }, { type: 'safe' }];
    const properties = [{ room: 'board' }, { room: ['lobby', 'board'] }, { floor: 1 }];
    for (const claim of [...claims, ...properties.map((one) => ({ properties: one }))])
      await refused(rig.as('eve', { name: 'eve', events, ...claim }), 'FORBIDDEN');
    const granted = { type: 'guest', properties: { room: ['lobby', 'eve'] } };
    const eve = await rig.as('eve', { name: 'eve', key: 'k', user: 'ann', priority: 9, events, ...granted });
    await refused(eve.update({ type: 'safe' }), 'FORBIDDEN', /the type "safe"/);
    const idle = await rig.as('eve', { name: 'eve', type: 'safe' });
    await refused(idle.addEvent('job'), 'FORBIDDEN');

    for (const to of [
      'vault',
      'v*',
      { type: 'safe' },
      { properties: { room: 'board' } },
      { user: 'ann' },
      { id: vault.id },
    ])
      await vault.send(to, 'job', {});
    assert.deepEqual([await eve.envelopes(), await eve.get()], [[], undefined]);
    assert.equal((await vault.envelopes()).length, 6);
  });

  it("shares another user's name only by a rule that spells it out", async () => {
    await rig.start({
      users,
      rules: [
        { users: ['ann', 'bob'], register: ['desk', 'eve'] },
        { users: ['eve'], register: ['d*', '{user}'] },
      ],
    });
    for (const user of ['ann', 'bob']) await rig.as(user, { name: 'desk', events });
    await rig.as('ann', { name: 'eve', events });
    for (const name of ['desk', 'eve'])
      await refused(rig.as('eve', { name, events }), 'FORBIDDEN', /another user holds/);
    await rig.as('eve', { name: 'door', events });
  });

  it('lets nothing cross a namespace', async () => {
    const apart = { ann: { ...users.ann, namespace: 'north' }, bob: { ...users.bob, namespace: 'south' } };
    await rig.start({ users: apart, rules: [{ users: ['*'], ...all, administer: true }] });
    const [ann, bob] = await Promise.all(
      ['ann', 'bob'].map((user) => rig.as(user, { name: 'desk', key: 'k', events })),
    );
    await ann.send('desk', 'job', {});
    const dead = new Promise((resolve) => ann.on('undeliverable', resolve));
    await ann.send('desk', 'job', {}, { ttlMs: 300 });
    const { id } = await ann.send('*', 'job', {}, { delivery: 'persistent', copies: 'all' });
    await dead;
    await refused(bob.send({ id: ann.id }, 'job', {}), 'NO_ADDRESSEE');
    assert.deepEqual(
      (await bob.services()).map((one) => one.id),
      [bob.id],
    );
    assert.deepEqual(
      [await bob.envelopes(), await bob.clear(id), await bob.deadLetters(), await bob.redrive({}), await bob.purge({})],
      [[], false, [], 0, 0],
    );
    assert.deepEqual([(await ann.envelopes()).length, (await ann.deadLetters()).length], [2, 1]);
  });

  it('closes the connections of a user that a reload removes, and no others', async () => {
    const rules = [
      { users: ['*'], ...all },
      { users: ['ann'], register: ['desk'] },
    ];
    await rig.start({ users, rules });
    const [ann, eve] = [await rig.as('ann'), await rig.receiver('desk', 'job', {}, { token: tokenOf('eve') })];
    const states = [];
    ann.on('state', (state) => states.push(state));
    const [{ reason }] = await Promise.all([
      nextState(eve, 'closed'),
      rig.reconfigure({ users: usersOf('ann'), rules }),
    ]);
    assert.equal(reason.code, 'UNAUTHENTICATED');
    await refused(eve.send('desk', 'job', {}), 'UNAUTHENTICATED');
    const { id } = await ann.send('desk', 'job', {});
    const successor = await rig.as('ann', { name: 'desk', events });
    assert.equal((await successor.get()).id, id);
    assert.deepEqual([eve.got.all, states], [[], []]);
  });

  it('applies a rule that a reload removes to open senders, receivers and watchers', async () => {
    await rig.start({ users, rules: [{ users: ['*'], ...all }] });
    const [ann, bob, eve] = [await rig.as('ann'), await rig.as('bob', { name: 'desk', events }), await rig.as('eve')];
    await ann.send('desk', 'job', {});
    const changes = [];
    await eve.watch('new', (change) => changes.push(change.is));
    const ended = [nextState(bob, 'closed'), nextState(eve, 'connecting')];
    await rig.reconfigure({ users, rules: [{ users: ['*'], register: ['new'] }] });
    for (const { reason } of await Promise.all(ended)) assert.equal(reason.code, 'FORBIDDEN');
    await refused(ann.send('desk', 'job', {}), 'FORBIDDEN');
    await rig.as('ann', { name: 'new' });
    await refused(eve.services(), 'FORBIDDEN');
    assert.deepEqual(changes, ['snapshot']);
  });
});
