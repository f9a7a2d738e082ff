import assert from 'node:assert/strict';
import { generateKeyPairSync } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { SignJWT, UnsecuredJWT } from 'jose';
import { Arrivals, errorsIn, nextState, range, refused } from '../support/rig.js';
import { tokenOf, usePolicyRig, usersOf } from './policy-rig.js';

describe('access: JWT', () => {
  const rig = usePolicyRig('access');
  const rules = [{ users: ['*'], register: ['*'], send: [{ to: '*' }] }];
  const secret = 'a secret of thirty-two characters or more';
  const [pair, strangers] = [1, 2].map(() => generateKeyPairSync('ec', { namedCurve: 'P-256' }));
  const publicKey = pair.publicKey.export({ type: 'spki', format: 'pem' });
  const hmac = (text) => ({ alg: 'HS256', key: Buffer.from(text) });
  const ecdsa = ({ privateKey }) => ({ alg: 'ES256', key: privateKey });
  const inSeconds = (seconds) => Date.now() / 1000 + seconds;
  const claimsOf = (claims) => ({ sub: 'ann', aud: 'mq', iss: 'us', exp: inSeconds(600), ...claims });
  const sign = (claims, { alg, key, kid = 'one' } = hmac(secret)) =>
    new SignJWT(claimsOf(claims)).setProtectedHeader({ alg, kid }).sign(key);

  async function serveKeys() {
    const keys = [{ ...pair.publicKey.export({ format: 'jwk' }), kid: 'one' }];
    const provider = { keys, fetches: 0, answer: (response) => response.end(JSON.stringify({ keys })) };
    const server = createServer((_, response) => {
      provider.fetches++;
      provider.answer(response);
    }).listen(0, '127.0.0.1');
    await once(server, 'listening');
    rig.later(() => server.close().closeAllConnections());
    return Object.assign(provider, { jwksUrl: `http://127.0.0.1:${server.address().port}/keys` });
  }

  const sources = {
    secret: { settings: () => ({ secret }), own: hmac(secret), others: [hmac(`${secret}!`), ecdsa(pair)] },
    'public key': { settings: () => ({ publicKey }), own: ecdsa(pair), others: [ecdsa(strangers), hmac(publicKey)] },
    JWKS: {
      settings: async () => ({ jwksUrl: (await serveKeys()).jwksUrl }),
      own: ecdsa(pair),
      others: [ecdsa(strangers), hmac(publicKey)],
    },
  };
  for (const [source, { settings, own, others }] of Object.entries(sources)) {
    it(`takes a token that fits its ${source}, and no other`, async () => {
      const server = await rig.start({ jwt: { ...(await settings()), audience: 'mq', issuer: 'us' }, rules });
      assert.equal((await rig.login(await sign({}, own))).user, 'ann');
      const unfit = [
        { aud: 'other' },
        { iss: 'them' },
        { exp: undefined },
        { nbf: inSeconds(600) },
        ...[undefined, 7.5, 2 ** 53, '*', 'reflex:router', 'x'.repeat(300)].map((sub) => ({ sub })),
      ];
      const tokens = [
        ...others.map((signer) => sign({}, signer)),
        ...unfit.map((claims) => sign(claims, own)),
        new UnsecuredJWT(claimsOf()).encode(),
        'not.a.token',
      ];
      for (const token of tokens) await refused(rig.connect({ token: await token }), 'UNAUTHENTICATED');
      await refused(rig.connect({ token: await sign({ exp: inSeconds(-1) }, own) }), 'UNAUTHENTICATED', /expired/);
      assert.deepEqual(errorsIn(server), []);
    });
  }

  it('refuses for now while the JWKS is down, and keeps the keys that it has through a reload', async () => {
    const provider = await serveKeys();
    const { answer, jwksUrl } = provider;
    const options = { jwt: { jwksUrl, audience: 'mq' }, rules };
    const server = await rig.start({ ...options, users: usersOf('bob') });
    const token = await sign({}, ecdsa(pair));
    for (provider.answer of [(r) => r.destroy(), (r) => r.writeHead(503).end(), (r) => r.end('<html>')]) {
      const { code, retryable } = await rig.login(token);
      assert.deepEqual({ code, retryable }, { code: 'REFLEX_FAILED', retryable: true });
    }
    assert.match(JSON.stringify(errorsIn(server)), /the JWKS at 127.0.0.1:\d+ cannot be read/);
    assert.equal((await rig.login(tokenOf('bob'))).user, 'bob');
    provider.answer = answer;
    assert.equal((await rig.login(token)).user, 'ann');
    provider.answer = (response) => response.destroy();
    await rig.reconfigure(options);
    assert.equal((await rig.login(token)).user, 'ann');
  });

  it('takes a key that has just been added, and fetches once for many tokens with unknown keys', async () => {
    const provider = await serveKeys();
    await rig.start({ jwt: { jwksUrl: provider.jwksUrl, audience: 'mq' }, rules });
    assert.equal((await rig.login(await sign({}, ecdsa(pair)))).user, 'ann');
    provider.keys.push({ ...strangers.publicKey.export({ format: 'jwk' }), kid: 'two' });
    const tokens = await Promise.all(
      ['two', ...range(10).map(String)].map((kid) => sign({}, { ...ecdsa(strangers), kid })),
    );
    const began = performance.now();
    const [rotated, ...unknown] = await Promise.all(tokens.map(rig.login));
    assert.equal(rotated.user, 'ann');
    assert.deepEqual(new Set(unknown.map(({ code }) => code)), new Set(['UNAUTHENTICATED']));
    assert.ok(provider.fetches <= 2 + (performance.now() - began) / 1000, `${provider.fetches} fetches`);
  });

  it('keeps connections and takes known keys through an outage, and drops a key that is then withdrawn', async () => {
    const provider = await serveKeys();
    const { answer, jwksUrl } = provider;
    const options = { jwt: { jwksUrl, audience: 'mq', jwksCacheMs: 1 }, rules };
    const server = await rig.start(options);
    const token = await sign({}, ecdsa(pair));
    const desk = await rig.receiver('desk', 'job', {}, { token });
    const states = new Arrivals();
    desk.on('state', states.push);

    provider.answer = (response) => response.writeHead(503).end();
    await rig.reconfigure({ ...options, failedLogins: 9 });
    await server.logs.find(({ msg }) => msg === 'the JWKS cannot be read');
    await (await rig.connect({ token })).request('desk', 'job', {});
    const unknown = await sign({}, { ...ecdsa(strangers), kid: 'two' });
    assert.equal((await rig.login(unknown)).code, 'REFLEX_FAILED');
    // This login starts a fetch that has to wait for its turn, and the reload retires the version that waits.
    await rig.login(token);
    await rig.reconfigure(options);
    assert.deepEqual(states.all, []);

    provider.keys.length = 0;
    provider.answer = answer;
    assert.equal((await rig.login(unknown)).code, 'UNAUTHENTICATED');
    assert.equal((await rig.login(token)).code, 'UNAUTHENTICATED');
  });

  const providers = {
    Keycloak: {
      settings: { audienceClaim: 'azp', groupsClaim: 'realm_access.roles' },
      claimsFor: (audience, group) => ({
        aud: 'account',
        azp: audience,
        realm_access: { roles: ['offline_access', group] },
      }),
    },
    "Keycloak, with a client's roles": {
      settings: { groupsClaim: ['resource_access', 'shop.web', 'roles'] },
      claimsFor: (aud, group) => ({ aud: [aud, 'account'], resource_access: { 'shop.web': { roles: [group] } } }),
    },
    Cognito: {
      settings: { audienceClaim: 'client_id', groupsClaim: 'cognito:groups' },
      claimsFor: (audience, group) => ({ aud: undefined, client_id: audience, 'cognito:groups': [group] }),
    },
    Auth0: {
      settings: { groupsClaim: 'scope' },
      claimsFor: (aud, group) => ({ aud, scope: `openid ${group}` }),
    },
    'Auth0, with a claim of its customer': {
      settings: { groupsClaim: 'https://example.com/roles' },
      claimsFor: (aud, group) => ({ aud, 'https://example.com/roles': [group] }),
    },
    Entra: {
      settings: { audience: ['api://mq', 'mq'], issuer: ['us/v2.0', 'us'], groupsClaim: 'scp' },
      claimsFor: (aud, group) => ({ aud, scp: `User.Read ${group}`, nbf: inSeconds(3) }),
    },
  };
  for (const [provider, { settings, claimsFor }] of Object.entries(providers)) {
    it(`reads a token in the shape of ${provider}`, async () => {
      await rig.start({ jwt: { secret, audience: 'mq', ...settings }, rules: [{ groups: ['staff'] }] });
      const login = async (...values) => rig.login(await sign(claimsFor(...values)));
      assert.equal((await login('mq', 'staff')).user, 'ann');
      assert.equal((await login('mq', 'guests')).code, 'FORBIDDEN');
      assert.equal((await login('other', 'staff')).code, 'UNAUTHENTICATED');
    });
  }

  it('reads whole numbers as names, and does not split the name of a group', async () => {
    await rig.start({ jwt: { secret, namespaceClaim: 'org.id' }, rules: [{ groups: ['Admins', '7'] }] });
    const login = async (claims) => rig.login(await sign({ org: { id: 3 }, ...claims }));
    assert.equal((await login({ sub: 42, groups: [7] })).user, '42');
    assert.equal((await login({ groups: 'Former Admins' })).code, 'FORBIDDEN');
    assert.match((await login({ org: null })).message, /"org.id" must have/);
  });

  it('takes the user, groups and namespace from the claims that it is told', async () => {
    const jwt = { secret, userClaim: 'email', groupsClaim: 'roles', namespaceClaim: 'tenant' };
    await rig.start({ jwt, rules: [{ groups: ['staff'], register: ['desk'], list: true }] });
    const claims = { email: 'a@b', roles: ['staff'], tenant: 'north' };
    await rig.connect({ token: await sign({ ...claims, tenant: 'south' }), name: 'desk' });
    const north = await rig.connect({ token: await sign(claims), name: 'desk' });
    assert.deepEqual(
      (await north.services('desk')).map(({ id, user }) => [id, user]),
      [[north.id, 'a@b']],
    );
    await refused(rig.connect({ token: await sign({ ...claims, tenant: undefined }) }), 'UNAUTHENTICATED', /tenant/);
    await refused(rig.connect({ token: await sign({ ...claims, roles: [], groups: ['staff'] }) }), 'FORBIDDEN');
  });

  it('renews a token in place, and stops the mail and sends of a connection whose token expires', async () => {
    await rig.start({ jwt: { secret }, rules });
    const exp = inSeconds(2);
    const lifetimes = [{ exp }];
    const renewing = await rig.receiver('desk', 'job', {}, { token: () => sign(lifetimes.pop()) });
    const states = new Arrivals();
    renewing.on('state', states.push);
    const expiring = await rig.receiver('late', 'job', {}, { token: await sign({ exp }) });
    assert.equal((await nextState(expiring, 'closed')).reason.code, 'UNAUTHENTICATED');
    await refused(expiring.send('desk', 'job', {}), 'UNAUTHENTICATED');
    await renewing.send('late', 'job', {});
    await renewing.request('desk', 'job', {});
    assert.deepEqual([states.all, expiring.got.all], [[], []]);
  });
});
