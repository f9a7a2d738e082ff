import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { nextState, refused, useRig } from '../support/rig.js';

describe('a client that has no connection yet', () => {
  const rig = useRig();

  it('makes one that takes over 3 s to open', async () => {
    const { port } = await rig.server();
    const slow = createServer((client) => {
      rig.later(() => client.destroy());
      client.on('error', () => {});
      setTimeout(() => client.pipe(connect(port, '127.0.0.1').on('error', () => {})).pipe(client), 3200);
    });
    await once(slow.listen(0, '127.0.0.1'), 'listening');
    rig.later(() => slow.close());
    await rig.connect({ servers: `ws://127.0.0.1:${slow.address().port}`, connectTimeoutMs: 25_000 });
  });

  it('holds update() through a broken link and past connectTimeoutMs, until it is closed', async () => {
    await rig.server();
    const proxy = await rig.proxy();
    const service = await rig.connect({ servers: proxy.url, name: 'page', connectTimeoutMs: 500 });
    proxy.halfOpen();
    proxy.refuse();
    const updated = service.update({ type: 'screen' });
    proxy.cut();
    await nextState(service, 'connecting');
    await refused(service.services(), 'DISCONNECTED');
    proxy.heal();
    await updated;
    assert.equal((await service.services('page'))[0].type, 'screen');

    proxy.refuse();
    proxy.cut();
    await nextState(service, 'connecting');
    await Promise.all([refused(service.update({ type: 'other' }), 'CLOSED'), service.close({ timeoutMs: 0 })]);
  });

  it('gives up an update() that breaks each new link', async () => {
    await rig.server({ limits: { bodyBytes: 1000 } });
    const service = await rig.connect({ name: 'page' });
    await refused(service.update({ type: 'x'.repeat(10_000_000) }), 'DISCONNECTED');
    await service.update({ type: 'screen' });
  });
});
