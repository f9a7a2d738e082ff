import assert from 'node:assert/strict';
import { connect } from 'reflexmq';
import { Proxies, peerOf } from '../../dist/server/transport/peer.js';
import { call, echoRoute, firstText, get, write } from '../gateway/support.js';
import { useReflexRig } from '../support/reflexes.js';
import { CLIENT, startReverseProxy } from '../support/reverse-proxy.js';
import { refused } from '../support/rig.js';

describe('a server behind a reverse proxy', () => {
  const rig = useReflexRig();
  const login = `return { onConnect({ address }) { probe.note(address); return { user: 'ann' }; } };`;

  const startProxy = (server, strips) => startReverseProxy(rig, server, { strips });

  for (const strips of [true, false]) {
    it(`works under a prefix that the proxy ${strips ? 'strips' : 'keeps'}, and knows the client's address`, async () => {
      const options = { routes: [echoRoute], basePath: '/mq/', trustProxy: ['127.0.0.0/8'] };
      const proxy = await startProxy(await rig.serve({ login }, undefined, options), strips);
      await rig.receiver('desk', 'job', { handler: (body) => body }, { servers: proxy.url });
      const headers = { prefer: 'respond-async', 'x-forwarded-for': '203.0.113.1' };
      const { location } = (await call(proxy, '/mq/echo', { body: 7, headers })).headers;
      assert.match(location, /^\/mq\/results\//);
      assert.equal((await get(proxy, location, { prefer: 'wait=15' })).body, 7);
      assert.equal((await get(proxy, '/mq/healthz')).status, 200);
      assert.deepEqual([...new Set(rig.notes.all)], [CLIENT]);
    });
  }

  it('turns away what comes through a proxy that it was not told of, except a health check', async () => {
    const server = await rig.server({ routes: [echoRoute] });
    const proxy = await startProxy(server);
    assert.match((await call(proxy, '/mq/echo')).body, /trustProxy/);
    await refused(connect({ servers: proxy.url, connectTimeoutMs: 3000 }), 'DISCONNECTED', /403.*trustProxy/);
    assert.match(await firstText(write(server, 'POST /echo HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n')), / 403 /);
    assert.equal((await get(proxy, '/mq/healthz')).status, 200);
  });

  it('counts as reachable from other machines, though it listens on loopback', async () => {
    for (const options of [{ trustProxy: ['127.0.0.1'] }, { basePath: '/mq' }])
      await refused(rig.server(options), 'INVALID_CONFIG', /no reflex authenticates/);
    await rig.server({ trustProxy: ['127.0.0.1'], allowAnonymous: true });
    await refused((await rig.connect()).deadLetters(), 'FORBIDDEN');
  });

  it('believes X-Forwarded-For only as far back as listed proxies wrote it', async () => {
    const addressOf = (remoteAddress, header) => {
      const incoming = { socket: { remoteAddress }, headers: { 'x-forwarded-for': header } };
      new Proxies(['10.0.0.0/8', '::1']).trace(incoming);
      return peerOf(incoming).address;
    };
    assert.equal(addressOf('192.0.2.1', CLIENT), '192.0.2.1');
    assert.equal(addressOf('::ffff:10.0.0.1', `10.9.9.9, ${CLIENT}:4711, 10.0.0.2`), CLIENT);
    assert.equal(addressOf('::1', '[2001:db8::1]:80'), '2001:db8::1');
    assert.equal(addressOf('10.0.0.1', 'in-process'), '10.0.0.1');
    await refused(rig.server({ trustProxy: ['10.0.0.0/33'] }), 'INVALID_CONFIG', /"trustProxy\[0\]"/);
  });
});
