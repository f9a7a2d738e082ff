import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { relayEvent, withOrders } from '../../dist/reflexes/router/orders.js';
import { temporaryFolder } from '../support/processes.js';
import { bodiesOf, reflexOf, upTo } from '../support/reflexes.js';
import { eventually } from '../support/rig.js';
import { useCluster } from './support.js';

describe('the router in a cluster', () => {
  const rig = useCluster();
  const router = (routes = []) => ({ reflexes: [{ use: 'router', options: { routes } }] });
  const clientOf = ({ url }) => rig.connect({ servers: url });
  const sourcesAt = async (client) => (await client.request('router', 'list')).map(({ service }) => service);
  const lists = (client, sources) =>
    eventually(async () => (await sourcesAt(client)).sort().join() === sources.toSorted().join());

  async function pair(options) {
    const servers = await Promise.all(['a', 'b'].map((name) => rig.member(name, options)));
    await rig.settled(servers[0], ['a', 'b']);
    return [servers, await Promise.all(servers.map(clientOf))];
  }

  it('keeps the routes that two servers add at once, on both and on a server that takes over', async () => {
    const [servers, clients] = await pair(router());
    await rig.receiver('new', 'ping', { handler: () => 'pong' }, { servers: servers[0].url });
    const names = upTo(6).map((n) => `old-${n}`);
    await Promise.all(
      names.map(async (service, n) => {
        await clients[n % 2].request('router', 'add', { service, to: { service: 'new' } });
        assert.equal(await clients[n % 2].request(service, 'ping'), 'pong');
      }),
    );
    for (const client of clients) await lists(client, names);
    assert.deepEqual(await sourcesAt(clients[0]), await sourcesAt(clients[1]));
    assert.equal(await clients[1].request('old-0', 'ping'), 'pong');
    assert.deepEqual(await clients[1].request('router', 'remove', { service: names.shift() }), { removed: true });
    await lists(clients[0], names);

    const spare = await rig.member('spare', { ...router(), role: 2 });
    for (const server of servers) await server.close();
    await rig.settled(spare, ['spare']);
    await lists(await clientOf(spare), names);
  });

  it('relays mail that any server has sealed, in the order of its orderKey', async () => {
    const there = await rig.server();
    const worker = await rig.receiver('worker', 'job');
    const [, clients] = await pair(router([{ service: 'worker', to: { server: there.url } }]));
    for (const [key, client] of clients.entries())
      await Promise.all(upTo(10).map((n) => client.send('worker', 'job', [key, n], { orderKey: `${key}` })));
    const got = bodiesOf(await worker.got.take(20));
    for (const key of [0, 1])
      assert.deepEqual(
        got.filter((body) => body[0] === key),
        upTo(10).map((n) => [key, n]),
      );
  });

  it('relays mail that was sealed with a secret it has yet to read', async () => {
    const there = await rig.server();
    const worker = await rig.receiver('worker', 'job');
    const directory = temporaryFolder();
    // Under the router's name it has the router's storage, and so stands for a server that has minted its own.
    const setup = `return { service: { name: 'minter', events: { mint: {
      handler: (item) => storage.set('secret other', { item, at: 9e15 }) } } } };`;
    writeFileSync(join(directory, 'minter.js'), reflexOf(setup));
    const routes = [{ service: 'worker', to: { server: there.url } }];
    await rig.member('a', router(routes));
    const b = await rig.member('b', { directory, reflexes: [{ use: 'minter', name: 'router' }] });
    const client = await clientOf(b);
    const headers = withOrders({ headers: {}, request: false }, 'worker', 'job', 'minted elsewhere');
    await rig.settled(b, ['a', 'b']);
    await client.send('router', relayEvent(there.url), 'early', { headers });
    await eventually(async () => (await client.services('router'))[0].events[relayEvent(there.url)].running === 1);
    await client.request('minter', 'mint', 'minted elsewhere');
    assert.equal((await worker.got.next()).body, 'early');
  });
});
