import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { connect } from 'reflexmq';
import { bodies, gate, listen, nextState, refused, useRig } from '../support/rig.js';
import { useScratch } from '../support/scratch.js';
import { mainAndSpare, on, sever } from './helpers.js';

describe('finding a server', () => {
  const rig = useRig();
  const { path, write } = useScratch();

  async function serveList(respond) {
    const http = createServer((_request, response) => respond(response));
    await once(http.listen(0, '127.0.0.1'), 'listening');
    rig.later(() => http.close().closeAllConnections());
    return `http://127.0.0.1:${http.address().port}/servers.lst`;
  }

  it('prefers the lowest role in a servers.lst, and keeps to `roles`', async () => {
    const { main, spare } = await mainAndSpare(rig);
    write({ 'servers.lst': `# name url role\nb ${spare.url} 7\na ${main.url} 3\n` });
    const servers = { list: path('servers.lst') };
    assert.deepEqual((await rig.connect({ servers })).server, { name: 'a', role: 3, url: main.url });
    assert.equal((await rig.connect({ servers, roles: [7] })).server.name, 'b');
    await refused(connect({ servers, roles: [9] }), 'INVALID_CONFIG', /no server with the role 9/);
  });

  it('asks a server for its role when the list gives none', async () => {
    const { main, spare } = await mainAndSpare(rig);
    const { server } = await rig.connect({ servers: [main.url, spare.url], roles: [2] });
    assert.deepEqual(server, { name: 'spare', role: 2, url: spare.url });
  });

  for (const source of ['path', 'URL']) {
    it(`reads the list from its ${source} again on reconnect`, async () => {
      const { main, spare } = await (await mainAndSpare(rig)).route();
      let text;
      const publish = (line) => write({ 'servers.lst': (text = line) });
      publish(`old ${main.url}`);
      const list = source === 'path' ? path('servers.lst') : await serveList((response) => response.end(text));
      const service = await rig.connect({ servers: { list } });
      publish(`new ${spare.url}`);
      sever(main);
      await on('new', service);
    });
  }

  it('fails over by the list it has while a new one does not come', async () => {
    const { main, spare } = await (await mainAndSpare(rig)).route();
    let asked = 0;
    let abandoned = false;
    const list = await serveList((response) => {
      if (asked++ === 0) response.end(`main ${main.url} 1\nspare ${spare.url} 2`);
      else response.on('close', () => (abandoned = true));
    });
    const service = await rig.connect({ servers: { list } });
    sever(main);
    await on('spare', service);
    assert.equal(abandoned, false);
  });

  it('tries another path to the same server before the spare', async () => {
    const { route } = await mainAndSpare(rig);
    const [one, other] = [await route(), await route()];
    const service = await rig.connect({ servers: [...one.servers, other.servers[0]] });
    sever(one.main);
    assert.deepEqual((await nextState(service, 'open')).server, { name: 'main', role: 1, url: other.main.url });
  });

  it('does not fight itself over a server that is listed twice without a name', async () => {
    await rig.server();
    const proxies = [await rig.proxy(), await rig.proxy()];
    const worker = await rig.receiver(
      'worker',
      'job',
      {},
      { servers: proxies.map(({ url }) => url), allServers: true },
    );
    const states = listen(worker, 'state');
    await worker.send('worker', 'job', 1, { until: 'processed', delayMs: 200 });
    assert.deepEqual([states.all, proxies[1].accepted], [[], 1]);
  });

  it('passes over a server that does not answer', async () => {
    const { main, servers } = await (await mainAndSpare(rig)).route();
    main.blackhole();
    assert.equal((await rig.connect({ servers, connectTimeoutMs: 2500 })).server.name, 'spare');
  });

  it('gives up a first connect in time, and names each server with its cause', async () => {
    const { main, spare, servers } = await (await mainAndSpare(rig)).route();
    main.refuse();
    spare.refuse();
    const error = await refused(connect({ servers, connectTimeoutMs: 500 }), 'DISCONNECTED', /within 500 ms/);
    assert.ok(error.retryable && error.message.includes(main.url) && error.message.includes(spare.url));
  });

  it('says what is wrong with a list', async () => {
    write({ 'bad.lst': '# ours\nmain ws://127.0.0.1:1 first' });
    await refused(connect({ servers: { list: path('bad.lst') } }), 'INVALID_CONFIG', /bad\.lst:2/);
    await refused(connect({ servers: { list: path('none.lst') } }), 'INVALID_CONFIG', /cannot read.*none\.lst/);
    const list = await serveList((response) => response.writeHead(404).end());
    await refused(connect({ servers: { list }, connectTimeoutMs: 3000 }), 'INVALID_CONFIG', /HTTP 404/);
  });

  it('refuses settings that make no sense', async () => {
    const { url } = await rig.server();
    for (const servers of [7600, null, {}, [], [null], [{}], { list: 1 }]) {
      await refused(connect({ servers }), 'INVALID_CONFIG', /"servers"/);
    }
    const outboxes = [null, './here', { folder: 'x' }, { indexedDB: 'x' }, { directory: '' }, { maxBytes: 0 }];
    const settings = [
      { roles: 1 },
      { token: 1 },
      { idleMs: -1 },
      { nmae: 'x' },
      ...outboxes.map((outbox) => ({ outbox })),
    ];
    for (const setting of settings) await refused(connect({ servers: url, key: 'k', ...setting }), 'INVALID_ARGUMENT');
  });

  it('tells each state in turn', async () => {
    await rig.server();
    const proxy = await rig.proxy();
    const service = await rig.connect({ servers: proxy.url });
    const states = listen(service, 'state');
    proxy.cut();
    await states.take(2);
    await service.close();
    const told = states.all.map(({ is, reason, server }) => [is, reason?.code ?? server.url]);
    assert.deepEqual(told, [
      ['connecting', 'DISCONNECTED'],
      ['open', proxy.url],
      ['closed', 'CLOSED'],
    ]);
  });

  it('receives from every server with allServers, and sends to the preferred one', async () => {
    const { main, spare } = await mainAndSpare(rig);
    const onSpare = await rig.receiver('other', 'job', {}, { servers: spare.url });
    const arrived = gate();
    await onSpare.watch('worker', ({ service }) => service?.connected && arrived.resolve());
    const worker = await rig.receiver('worker', 'job', {}, { servers: [main.url, spare.url], allServers: true });
    await arrived;
    await onSpare.send('worker', 'job', 1, { until: 'processed' });
    await worker.send('worker', 'job', 2, { until: 'processed' });
    assert.deepEqual(
      worker.got.all.map(({ server }) => server),
      ['spare', 'main'],
    );
  });

  it('drops an idle connection, and restores it for the next call', async () => {
    const sender = await rig.connect();
    const worker = await rig.receiver('worker', 'job', {}, { idleMs: 50 });
    await nextState(worker, 'idle');
    await sender.send('worker', 'job', 1);
    await worker.send('worker', 'job', 2);
    assert.deepEqual(bodies(await worker.got.take(2)), [1, 2]);
  });

  it('is not idle while it holds a message from get()', async () => {
    const reader = await rig.connect({ name: 'reader', events: { note: {} }, idleMs: 50 });
    await reader.send('reader', 'note', 1);
    const message = await reader.get();
    await nextState(await rig.connect({ idleMs: 200 }), 'idle');
    await message.ack();
    await nextState(reader, 'idle');
  });
});
