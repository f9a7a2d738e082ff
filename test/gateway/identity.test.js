import assert from 'node:assert/strict';
import { Agent } from 'node:http';
import { useReflexRig } from '../support/reflexes.js';
import { call, echoRoute, get } from './support.js';

/** A token is "user" or "user.claim". */
const guard = `return {
  onConnect({ token = '' }) {
    const [user, claim] = token.split('.');
    return user && !probe.revoked?.includes(token) ? { user, claims: { claim } } : { reject: 'who?' };
  },
  authorize({ permission }, { claims }) {
    if (claims.claim === 'no-' + permission) return { reject: 'not with this token' };
  },
  async onMessage({ body }) {
    if (body === 'slow') { probe.note('held'); await probe.gate('slow'); }
  },
  onJoin: (service, { user }) => void (user !== 'desk' && probe.note('joined')),
  onDisconnect: () => probe.note('left'),
};`;

describe('who calls over HTTP', () => {
  const rig = useReflexRig();
  const as = (token, headers) => ({ authorization: `Bearer ${token}`, ...headers });
  const ask = (token, options) =>
    call(rig.main, '/echo', { body: 1, ...options, headers: as(token, options?.headers) });
  const start = async (options, reflex = guard) => {
    const routes = [echoRoute, { ...echoRoute, method: 'GET' }];
    await rig.serve({ guard: reflex }, undefined, { routes, ...options });
    return rig.receiver('desk', 'job', { concurrency: 8, handler: (_, { from }) => from.user }, { token: 'desk' });
  };

  it('is judged for each call, on one socket too, by the credentials of that call', async () => {
    await start();
    const agent = new Agent({ keepAlive: true, maxSockets: 1 });
    rig.later(() => agent.destroy());
    for (const user of ['ann', 'bob', 'ann']) assert.equal((await ask(user, { agent })).body, user);
    const { status, headers } = await call(rig.main, '/echo', { agent });
    assert.deepEqual([status, headers['www-authenticate']], [401, 'Basic realm="ReflexMQ", charset="UTF-8", Bearer']);
    for (const token of ['ann.no-send', 'ann.no-register']) assert.equal((await ask(token, { agent })).status, 403);
    globalThis.probe.revoked = ['ann'];
    assert.equal((await ask('ann', { agent })).status, 401);
    assert.equal((await ask('ann.other', { agent })).body, 'ann');
  });

  it('joins once for many calls, and leaves when idle', async () => {
    await start();
    for (let count = 0; count < 20; count++) await ask('ann');
    assert.deepEqual(rig.notes.all, ['joined']);
    const server = await rig.serve({ guard }, undefined, {
      routes: [echoRoute],
      heartbeatMs: 20,
      gateway: { idleMs: 1 },
    });
    await call(server, '/results/none.1', { method: 'GET', headers: as('ann') });
    await rig.notes.find((note) => note === 'left');
  });

  it('is not held up by a slow call of the same user, nor failed by a reload', async () => {
    await start();
    const slow = ask('ann', { body: 'slow' });
    await rig.notes.find((note) => note === 'held');
    assert.equal((await ask('ann')).body, 'ann');
    await rig.change({ guard: `${guard} // changed` });
    assert.equal((await ask('ann')).body, 'ann');
    rig.gate('slow').resolve();
    assert.equal((await slow).body, 'ann');
  });

  it('gets the place of an idle connection at limits.connections', async () => {
    await start({ limits: { connections: 2 } });
    for (const user of ['ann', 'bob', 'cy']) assert.equal((await ask(user)).body, user);
  });

  it('alone can read its result', async () => {
    await start();
    const { url } = (await ask('ann', { headers: { prefer: 'respond-async' } })).body;
    assert.equal((await get(rig.main, url, as('ann.other', { prefer: 'wait=15' }))).body, 'ann');
    for (const path of [url, `${url}/status`]) {
      assert.equal((await get(rig.main, path, as('bob'))).status, 404);
      assert.equal((await get(rig.main, path)).status, 401);
    }
  });

  it('may be a page of a listed origin, and no other page', async () => {
    const origin = 'https://app.example.com';
    const desk = await start({ origins: [origin] });
    const asking = { 'access-control-request-method': 'POST', 'access-control-request-headers': 'authorization' };
    const preflight = (origin) => call(rig.main, '/echo', { method: 'OPTIONS', headers: { origin, ...asking } });
    const { status, headers } = await preflight(origin);
    const allowed = ['origin', 'methods', 'headers'].map((what) => headers[`access-control-allow-${what}`]);
    assert.deepEqual([status, ...allowed], [204, origin, 'POST, GET, HEAD', 'authorization']);
    assert.equal((await ask('', { headers: { origin } })).headers['access-control-allow-origin'], origin);

    assert.equal((await preflight('https://example.com')).status, 403);
    for (const headers of [{ origin: 'https://example.com' }, { origin: 'null' }, { host: 'example.com' }])
      assert.equal((await ask('ann', { headers })).status, 403);
    for (const type of ['text/plain', 'application/x-www-form-urlencoded', 'multipart/form-data'])
      assert.equal((await ask('ann', { headers: { 'content-type': type } })).status, 415);
    assert.equal((await get(rig.main, '/echo', as('ann', { 'sec-fetch-site': 'cross-site' }))).status, 403);
    assert.equal((await ask('ann', { headers: { origin, 'sec-fetch-site': 'cross-site' } })).body, 'ann');
    assert.equal(desk.got.all.length, 1);
  });
});
