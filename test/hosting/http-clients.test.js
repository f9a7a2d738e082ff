import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { fileURLToPath } from 'node:url';
import { call, echoRoute, get, open } from '../gateway/support.js';
import { cheapHash } from '../shipped/policy-rig.js';
import { startProcess } from '../support/processes.js';
import { eventually, needProgram, useRig } from '../support/rig.js';

describe('HTTP clients as they come', () => {
  const rig = useRig();
  const routes = [echoRoute, { ...echoRoute, method: 'GET' }];
  const options = {
    users: { shop: { password: cheapHash('open sesame') } },
    rules: [{ users: ['shop'], register: ['desk'], send: [{ to: 'desk' }] }],
  };
  const reflexes = [{ use: 'access', options }];

  async function start(settings) {
    const server = await rig.server({ routes, ...settings });
    const handler = (body, { from }) => `${from.user} ${typeof body === 'string' ? body : 'asks'}`;
    await rig.receiver('desk', 'job', { handler }, { servers: server.url, token: 'shop:open sesame' });
    return server;
  }

  async function startInApp(settings) {
    const app = createServer((request, response) => mq.handle(request, response) || response.end('the app'));
    await once(app.listen(0, '127.0.0.1'), 'listening');
    rig.later(() => app.close().closeAllConnections());
    const mq = await start({ ...settings, server: app, path: '/mq' });
    return { app, port: app.address().port };
  }

  it("serves Java's clients, on its own port and in an app, and asks them for their password", async function () {
    const java = needProgram(this, 'java');
    const [own, app] = [await start({ reflexes }), await startInApp({ reflexes })];
    const urls = [`${own.port}/echo`, `${app.port}/mq/echo`, `${app.port}/page`].map(
      (end) => `http://127.0.0.1:${end}`,
    );
    const program = startProcess(java, [fileURLToPath(new URL('Calls.java', import.meta.url)), ...urls]);
    if ((await program.exited).code !== 0) throw program.failure('failed');
    const replies = ['"shop tea"', '"shop asks"'];
    assert.deepEqual(
      program.logs.map(({ msg }) => msg).filter((line) => !line.startsWith('Picked up')),
      [...replies, ...replies, 'the app', 'the app'],
    );
  });

  it("leaves an app's own upgrades to it, outside the server's path", async () => {
    const host = await startInApp({ reflexes });
    host.app.on('upgrade', (_, socket) => socket.end('HTTP/1.1 418 Taken\r\nContent-Length: 0\r\n\r\n'));
    const offer = { connection: 'Upgrade', upgrade: 'h2c' };
    assert.equal((await get(host, '/page', offer)).status, 418);
    assert.equal((await get(host, '/mq/healthz', offer)).status, 200);
  });

  it('asks for a password, except of a page or of a caller that has tried a token', async () => {
    const server = await start({ reflexes });
    const challengeOf = async (path, headers) => (await get(server, path, headers)).headers['www-authenticate'];
    for (const path of ['/echo', '/metrics']) {
      assert.match(await challengeOf(path), /^Basic realm="ReflexMQ".*, Bearer$/);
      assert.equal(await challengeOf(path, { 'sec-fetch-site': 'same-origin' }), 'Bearer');
      assert.equal(await challengeOf(path, { authorization: 'Bearer wrong' }), 'Bearer');
    }
  });

  it('asks for a password once the body has come, and serves others meanwhile', async () => {
    const server = await start({ reflexes, gateway: { calls: 1 } });
    const authorization = `Basic ${btoa('shop:open sesame')}`;
    const slow = open(server, '/echo', { headers: { 'content-length': 5, expect: '100-continue' } });
    await once(slow, 'continue');
    slow.write('"te');
    await eventually(async () => (await get(server, '/echo', { authorization })).status === 200);
    assert.equal(slow.res, null);
    assert.equal((await slow.end('a"').answer).status, 401);
  });

  it('asks for a password after gateway.receiveMs, if the body never comes', async () => {
    const server = await start({ reflexes, gateway: { receiveMs: 100 } });
    const stalled = open(server, '/echo', { headers: { 'content-length': 5 } });
    stalled.write('"te');
    assert.equal((await stalled.answer).status, 401);
    stalled.destroy();
  });

  it('answers HEAD as it does GET, with no body', async () => {
    const server = await start();
    const job = await call(server, '/echo', { body: 'tea', headers: { prefer: 'respond-async' } });
    for (const path of ['/echo', job.headers.location, '/results/none.1', '/healthz']) {
      const full = await get(server, path, { prefer: 'wait=30' });
      const head = await call(server, path, { method: 'HEAD' });
      const facts = ({ status, headers }) => [status, headers['content-length'], headers['cache-control']];
      assert.deepEqual([facts(head), head.raw], [facts(full), '']);
    }
  });

  it('tells clients the keep-alive time that is set', async () => {
    const server = await start({ gateway: { keepAliveMs: 1000 } });
    const outgoing = open(server, '/healthz', { method: 'GET', headers: { connection: 'keep-alive' } }).end();
    assert.equal((await outgoing.answer).headers['keep-alive'], 'timeout=1');
  });
});
