import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer, get } from 'node:http';
import { Server } from 'node:net';
import { connect } from 'reflexmq';
import WebSocket from 'ws';
import { Registry } from '../../dist/server/core/registry/registry.js';
import { Access } from '../../dist/server/reflex/chain/access.js';
import { Generation } from '../../dist/server/reflex/chain/generation.js';
import { isLoopback } from '../../dist/server/base/loopback.js';
import { refusalOf } from '../../dist/server/transport/guard.js';
import { Listener } from '../../dist/server/transport/listener.js';
import { refused, useRig } from '../support/rig.js';

/** The HTTP status that an upgrade gets, after checking that a plain request is judged alike. */
async function statusOf({ url, port }, headers) {
  const socket = new WebSocket(url, { headers }).on('error', () => {});
  const status = await new Promise((resolve) => {
    socket.on('open', () => resolve(101)).on('unexpected-response', (_, { statusCode }) => resolve(statusCode));
  });
  socket.terminate();
  const [plain] = await once(get({ host: '127.0.0.1', port, path: '/healthz', headers, agent: false }), 'response');
  assert.equal(plain.resume().statusCode, status === 101 ? 200 : status);
  return status;
}

describe('a server on loopback', () => {
  const rig = useRig();

  it('takes programs, local pages and listed origins, and no other page', async () => {
    const server = await rig.server({ origins: ['https://app.example.com'] });
    assert.equal(await statusOf(server, {}), 101);
    for (const origin of ['http://localhost:5173', 'http://127.0.0.1', 'http://[::1]:80', 'https://app.example.com'])
      assert.equal(await statusOf(server, { origin }), 101, origin);
    const others = ['https://example.com', 'http://app.example.com', 'https://app.example.com:8443', 'null', 'file://'];
    for (const origin of [...others, 'http://localhost.example.com', 'http://127.0.0.1.example.com'])
      assert.equal(await statusOf(server, { origin }), 403, origin);
  });

  it('answers to localhost and listed names only', async () => {
    const server = await rig.server({ hosts: ['mq.example.com'] });
    for (const host of ['localhost:7600', 'MQ.example.com:443', '[::1]'])
      assert.equal(await statusOf(server, { host }), 101, host);
    for (const host of ['example.com', 'localhost.example.com', 'a b'])
      assert.equal(await statusOf(server, { host }), 403, host);
  });

  it('turns connections away at limits.connections', async () => {
    const { url } = await rig.server({ limits: { connections: 1 } });
    await rig.connect();
    await refused(connect({ servers: url, connectTimeoutMs: 3000 }), 'DISCONNECTED', /503.*limits\.connections/);
  });

  it('closes a connection that says no hello', async () => {
    const { url } = await rig.server({ limits: { helloMs: 20 } });
    const [, reason] = await once(new WebSocket(url, 'reflexmq.v1'), 'close');
    assert.equal(`${reason}`, 'TIMEOUT');
  });
});

// Nothing here listens beyond loopback, even if the rule under test is broken.
describe('a server that other machines could reach', () => {
  const rig = useRig();
  const config = { hosts: ['mq.example.com'], origins: ['https://app.example.com'], gateway: {} };
  const peer = { address: '192.0.2.1', headers: {}, namespace: '' };
  const accessWith = (exposure) => new Access({ generation: new Generation([]) }, exposure, new Registry());
  const boundTo = (address) => Object.assign(createServer(), { address: () => ({ address, port: 1 }) });

  it('refuses to start until a reflex authenticates or allowAnonymous is set', async () => {
    const { listen } = Object.getOwnPropertyDescriptors(Server.prototype);
    Server.prototype.listen = () => assert.fail('it tried to listen');
    rig.later(() => Object.defineProperties(Server.prototype, { listen }));
    for (const options of [{ host: '0.0.0.0' }, { host: '::' }, { server: boundTo('0.0.0.0') }])
      await refused(rig.server(options), 'INVALID_CONFIG', /no reflex authenticates.*onConnect.*allowAnonymous/);
    await rig.server({ server: boundTo('0.0.0.0'), allowAnonymous: true });
  });

  it('is one on any address but loopback', () => {
    for (const host of ['127.0.0.1', '127.8.0.1', '::1', '[::1]', 'localhost']) assert.ok(isLoopback(host), host);
    for (const host of ['0.0.0.0', '::', '192.0.2.1', '127.example.com', '']) assert.ok(!isLoopback(host), host);
  });

  it('stays one for its connections after the HTTP server it is attached to stops listening', () => {
    const server = boundTo('0.0.0.0');
    const listener = new Listener(config, { server });
    assert.equal(listener.exposed, true);
    server.address = () => null;
    assert.equal(listener.exposed, true);
  });

  it('trusts localhost no more than any other name', () => {
    const refusal = (headers) => refusalOf({ headers }, config, true);
    assert.equal(refusal({ host: 'mq.example.com', origin: 'https://app.example.com' }), undefined);
    assert.equal(refusal({ host: '192.0.2.1:7600' }), undefined);
    assert.match(refusal({ host: 'localhost' }), /"hosts"/);
    assert.match(refusal({}), /"hosts"/);
    assert.match(refusal({ host: 'mq.example.com', origin: 'http://localhost' }), /"origins"/);
  });

  it('takes its own pages, unless they are plain and it may be behind TLS', () => {
    const refusal = (origin, socket = {}, more = {}, host = 'mq.example.com') =>
      refusalOf({ headers: { host, origin }, socket }, { ...config, ...more }, true);
    assert.equal(refusal('https://mq.example.com', { encrypted: true }), undefined);
    assert.equal(refusal('http://mq.example.com'), undefined);
    assert.match(refusal('http://mq.example.com', { encrypted: true }), /"origins"/);
    assert.match(refusal('http://mq.example.com', {}, { trustProxy: ['127.0.0.1'] }), /"origins"/);
    assert.match(refusal('https://mq.example.com:8443'), /"origins"/);
    assert.match(refusal('http://rebound.example.com', {}, {}, 'rebound.example.com'), /"hosts"/);
  });

  it('lets in a peer that nobody has named only with allowAnonymous', async () => {
    await refused(accessWith({ exposed: true, allowAnonymous: false }).authenticate(peer), 'UNAUTHENTICATED');
    await accessWith({ exposed: true, allowAnonymous: true }).authenticate(peer);
  });

  it('keeps administration closed, allowAnonymous or not', async () => {
    const purge = { operation: 'purge', permission: 'administer', params: {} };
    assert.equal((await accessWith({ exposed: true, allowAnonymous: true }).refusalOf(purge, peer)).code, 'FORBIDDEN');
    assert.equal(await accessWith({ exposed: false, allowAnonymous: false }).refusalOf(purge, peer), undefined);
  });
});
