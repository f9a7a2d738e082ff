import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer as createHttpServer } from 'node:http';
import { join } from 'node:path';
import { connect } from 'reflexmq';
import { createTestServer } from 'reflexmq/testing';
import WebSocket, { WebSocketServer } from 'ws';
import { root, startNode, temporaryFolder } from '../support/processes.js';
import { gate, refused, useRig } from '../support/rig.js';

const echo = { name: 'echo', events: { say: { handler: (body) => body } } };

describe('an embedded server', () => {
  const rig = useRig();

  async function listen(http) {
    await once(http.listen(0, '127.0.0.1'), 'listening');
    rig.later(() => http.close().closeAllConnections());
    return `127.0.0.1:${http.address().port}`;
  }

  it('joins in-process services and socket clients', async () => {
    const server = await rig.server();
    const inside = await server.connect(echo);
    const outside = await rig.receiver('outside', 'say', { handler: () => 'heard' });
    assert.deepEqual(await outside.request('echo', 'say', Uint8Array.of(1)), Uint8Array.of(1));
    assert.equal(await inside.request('outside', 'say', {}), 'heard');
  });

  it('needs no port, and in-process mail still meets the reflexes', async () => {
    const server = await rig.server({ listen: false, config: join(root, 'config') });
    assert.equal(server.url, '');
    const chat = await server.connect({ ...echo, name: 'chat' });
    assert.deepEqual(await chat.request('chat', 'say', { at: new Date(0) }), { at: '1970-01-01T00:00:00.000Z' });
    await refused(chat.send('chat', 'say', { text: 'crypto' }), 'REJECTED');
  });

  it('lets an in-process handler finish at close(), and then refuses at once', async () => {
    const server = await rig.server({ listen: false, shutdownMs: 10_000 });
    const [started, finish] = [gate(), gate()];
    const service = await server.connect({
      name: 'slow',
      events: { job: { handler: () => (started.resolve(), finish) } },
    });
    const answer = service.request('slow', 'job', {});
    await started;
    const closed = server.close();
    finish.resolve('done');
    assert.equal(await answer, 'done');
    await closed;
    await refused(service.send('slow', 'job', {}), 'CLOSED');
    await refused(server.connect(), 'CLOSED');
  });

  it('shares an http.Server with its requests and another upgrade listener', async () => {
    const http = createHttpServer((_, response) => response.end('mine'));
    const other = new WebSocketServer({ noServer: true });
    http.on('upgrade', (request, socket, head) => {
      if (request.url === '/other') other.handleUpgrade(request, socket, head, (peer) => peer.close(1000, 'other'));
    });
    const server = await rig.server({ server: http, path: '/mq' });
    const address = await listen(http);
    const worksAsBefore = async () => {
      assert.equal(await (await fetch(`http://${address}/healthz`)).text(), 'mine');
      assert.equal(`${(await once(new WebSocket(`ws://${address}/other`), 'close'))[1]}`, 'other');
    };
    const service = await rig.connect({ ...echo, servers: `ws://${address}/mq` });
    assert.equal(await service.request('echo', 'say', 1), 1);
    await worksAsBefore();
    await server.close();
    await worksAsBefore();
    assert.equal(http.listenerCount('upgrade'), 1);
  });

  it('refuses an upgrade at another path when nobody else would answer it', async () => {
    const http = createHttpServer();
    const address = await listen(http);
    assert.equal((await rig.server({ server: http, path: '/mq' })).url, `ws://${address}/mq`);
    assert.match((await once(new WebSocket(`ws://${address}/`), 'error'))[0].message, /404/);
  });

  it('says what is wrong with its options, and leaves its data free', async () => {
    const { port } = await rig.server();
    const data = temporaryFolder();
    const express = () => {};
    const refusesTo = (options, reason) => refused(rig.server({ ...options, data }), 'INVALID_CONFIG', reason);
    const mistakes = [
      [{ prot: 1 }, /Did you mean "port"/],
      [{ server: express }, /"server" must be an http\.Server/],
      [{ server: createHttpServer(), path: 'mq' }, /"path" must start with a slash/],
      [{ path: '/mq' }, /"path" needs "server"/],
      [{ port }, /the port is in use/],
    ];
    for (const [options, reason] of mistakes) await refusesTo(options, reason);
    await rig.server({ data });
  });

  it('gives a client that comes after its close a ReflexError', async () => {
    const server = await createTestServer();
    const proxy = await rig.proxy(server);
    proxy.refuse();
    await server.close();
    await refused(connect({ servers: proxy.url, connectTimeoutMs: 100 }), 'DISCONNECTED', /no server could be reached/);
  });

  it('leaves nothing that keeps the process alive after close()', async () => {
    const app = startNode(new URL('embedded-app.js', import.meta.url), [join(root, 'config'), temporaryFolder()]);
    rig.later(app.kill);
    assert.equal((await app.exited).code, 0, app.failure('failed').message);
    assert.deepEqual(app.logs, [{ msg: 'closed' }]);
  });
});
