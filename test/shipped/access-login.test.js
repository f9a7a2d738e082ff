import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { cli } from '../support/processes.js';
import { errorsIn, nextState, refused } from '../support/rig.js';
import { openSocket } from '../wire/sockets.js';
import { cheapHash, times, tokenOf, usePolicyRig, usersOf } from './policy-rig.js';

describe('access: logging in', () => {
  const rig = usePolicyRig('access');
  const rules = [{ users: ['*'], register: ['*'], send: [{ to: '*' }] }];
  const ann = { password: cheapHash('right: horse') };
  const right = 'ann:right: horse';
  const isThrottled = ({ message, retryable, retryAfterMs }) =>
    /have failed/.test(message) && retryable && retryAfterMs > 0;

  it("runs the manual's example, with a hash from hash-password", async () => {
    const hash = execFileSync(process.execPath, [cli, 'hash-password'], { input: 'sésame\n', encoding: 'utf8' });
    const variables = { SHOP_PASSWORD_HASH: hash.trim(), BILLING_TOKEN: tokenOf('billing') };
    Object.assign(process.env, variables);
    rig.later(() => Object.keys(variables).forEach((name) => delete process.env[name]));
    await rig.startExample('access.md');
    await rig.receiver('billing', 'charge', { handler: (_, { from }) => from.user }, { token: tokenOf('billing') });
    const shop = await rig.connect({ token: 'shop:sésame', user: 'somebody else' });
    assert.equal(await shop.request('billing', 'charge', {}), 'shop');
    await refused(shop.send('billing', 'refund', {}), 'FORBIDDEN');
  });

  it('refuses a wrong password, user and token alike, and a client with none', async () => {
    await rig.start({ users: { ann, ...usersOf('bob') }, rules });
    for (const token of ['ann:wrong', 'ann:', 'bob:', 'nobody:x', '__proto__:x', `ann:${ann.password}`, tokenOf('eve')])
      await refused(rig.connect({ token }), 'UNAUTHENTICATED', /^the user name, password or token is wrong$/);
    await refused(rig.connect({ user: 'ann' }), 'UNAUTHENTICATED', /needs a token/);
  });

  it('takes credentials from an Authorization header', async () => {
    await rig.start({ users: { ann, ...usersOf('bob') }, rules });
    for (const [user, authorization] of Object.entries({
      ann: `Basic ${btoa(right)}`,
      bob: `Bearer ${tokenOf('bob')}`,
    })) {
      const socket = await openSocket(rig, undefined, { headers: { authorization } });
      socket.send(JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'hello' }));
      assert.equal((await socket.frames.next()).result.user, user);
    }
  });

  it('takes a client without a token for the anonymous user, but not one with a wrong token', async () => {
    await rig.start({ anonymous: 'guest', rules });
    assert.equal((await rig.login()).user, 'guest');
    assert.equal((await rig.login('wrong')).code, 'UNAUTHENTICATED');
  });

  it("throttles a burst of guesses at one user's password, through a reload, and nobody else", async () => {
    const users = { ann, bob: { password: cheapHash('b') }, ...usersOf('cy') };
    await rig.start({ users, rules, failedLogins: 3 });
    const answers = await Promise.all(times(12, (n) => rig.login(`ann:guess ${n}`)));
    assert.equal(answers.filter(isThrottled).length, 9);
    await rig.reconfigure({ users, rules: [...rules, ...rules], failedLogins: 3 });
    assert.ok(isThrottled(await rig.login(right)));
    assert.equal((await rig.login('bob:b')).user, 'bob');
    assert.equal((await rig.login(tokenOf('cy'))).user, 'cy');
  });

  it('lets a throttled user in when the window ends', async () => {
    await rig.start({ users: { ann }, rules, failedLogins: 1, throttleMs: 500 });
    await rig.login('ann:guess');
    assert.equal((await rig.connect({ token: right })).state.is, 'open');
  });

  it('gives an address that is throttled no free guesses at a password that is remembered', async () => {
    const users = Object.fromEntries(times(20, (n) => [`user${n}`, ann]));
    await rig.start({ users: { ...users, ann }, rules, failedLogins: 2 });
    await rig.login(right);
    await Promise.all(times(20, (n) => rig.login(`user${n}:guess`)));
    assert.ok(isThrottled(await rig.login('another:guess')));
    assert.equal((await rig.login(right)).user, 'ann');
    for (const guess of ['ann:one', 'ann:two', right]) assert.ok(isThrottled(await rig.login(guess)), guess);
  });

  it('throttles a stale password and bad tokens without locking out their neighbours', async () => {
    await rig.start({ users: { ann, ...usersOf('bob') }, rules, failedLogins: 2 });
    for (const token of ['ann:stale', 'a-revoked-token']) {
      await Promise.all(times(20, () => rig.login(token)));
      assert.ok(isThrottled(await rig.login(token)));
    }
    assert.equal((await rig.login(right)).user, 'ann');
    assert.equal((await rig.login(tokenOf('bob'))).user, 'bob');
  });

  it('lets many honest workers in at once, as one user or as many', async () => {
    const users = Object.fromEntries(times(40, (n) => [`w${n}`, { password: cheapHash(`p${n}`) }]));
    const server = await rig.start({ users: { ...users, ann }, rules, failedLogins: 1 });
    const tokens = [...times(40, () => right), ...times(40, (n) => `w${n}:p${n}`)];
    const answers = await Promise.all(tokens.map((token) => rig.login(token)));
    assert.deepEqual(
      answers.filter(({ code }) => code),
      [],
    );
    assert.deepEqual(errorsIn(server), []);
  });

  it('keeps an open connection through a reload while its user is throttled', async () => {
    await rig.start({ users: { ann, ...usersOf('bob') }, rules, failedLogins: 1 });
    const [honest, bob] = [await rig.connect({ token: right, name: 'a', events: { e: {} } }), await rig.as('bob')];
    const states = [];
    honest.on('state', (state) => states.push(state));
    await rig.login('ann:guess');
    await Promise.all([nextState(bob, 'closed'), rig.reconfigure({ users: { ann }, rules, failedLogins: 1 })]);
    await honest.send('a', 'e', {});
    assert.deepEqual(states, []);
  });

  it('puts no secret in a log or an error', async () => {
    const jwt = { secret: 'SECRET'.repeat(6) };
    const users = { ann: { password: cheapHash('SECRET'), tokens: ['SECRET-SECRET-SECRET'] } };
    const server = await rig.serve({}, [{ use: 'access', options: { users, jwt, rules } }, 'monitor']);
    const tokens = [
      'ann:SECRET',
      'ann:SECRET2',
      'SECRET:ann',
      'SECRET-SECRET-SECRET',
      'SECRET.SECRET.SECRET',
      ['SECRET'],
    ];
    const answers = await Promise.all([...tokens, 'SECRET'.repeat(3000)].map((token) => rig.login(token)));
    const mistakes = [
      [{ users: { ann: { password: 'SECRET' } } }, /password/],
      [{ users: { ann: { tokens: ['SECRET'] } } }, /tokens/],
      [{ users: { ann: users.ann, bob: users.ann } }, /the same token/],
      [{ users: { 'a*': users.ann } }, /no "\*"/],
      [{ jwt: { secret: 'SECRET' } }, /secret/],
      [{ jwt: { publicKey: 'SECRET' } }, /PEM/],
      [{ jwt: { jwksUrl: 'http://me:SECRET@127.0.0.1/', audience: 'mq' } }, /jwksUrl/],
    ];
    for (const [options, cause] of mistakes) {
      await rig.reconfigure(options);
      assert.match(errorsIn(server).at(-1).reason, cause);
    }
    const written = JSON.stringify([answers, server.logs.all]);
    assert.ok(!written.includes('SECRET') && !written.includes(users.ann.password));
  });
});
