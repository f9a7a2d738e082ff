import assert from 'node:assert/strict';
import { generateKeyPairSync } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { SignJWT, UnsecuredJWT } from 'jose';
import { Arrivals, errorsIn, nextState, refused } from '../support/rig.js';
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
  const sign = (claims, { alg, key } = hmac(secret)) =>
    new SignJWT(claimsOf(claims)).setProtectedHeader({ alg, kid: 'one' }).sign(key);

  async function serveKeys() {
    const keys = [{ ...pair.publicKey.export({ format: 'jwk' }), kid: 'one' }];
    const provider = { answer: (response) => response.end(JSON.stringify({ keys })) };
    const server = createServer((_, response) => provider.answer(response)).listen(0, '127.0.0.1');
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
        ...[undefined, 7, '*', 'reflex:router', 'x'.repeat(300)].map((sub) => ({ sub })),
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
