import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { inspect } from 'node:util';
import { freePort } from '../support/postgres.js';
import { useReflexRig } from '../support/reflexes.js';

describe('a secret in the URL of a server or of a servers.lst', () => {
  const rig = useReflexRig();

  async function serveList(text) {
    const web = createServer((_, response) => response.end(text));
    await once(web.listen(0, '127.0.0.1'), 'listening');
    rig.later(() => web.close().closeAllConnections());
    return `127.0.0.1:${web.address().port}/servers.lst`;
  }
  const failsQuietly = (promise, cause) =>
    assert.rejects(promise, (error) => {
      assert.match(error.message, cause);
      assert.doesNotMatch(inspect(error), /HUSH/);
      return true;
    });
  const connectTo = (servers, options) => rig.connect({ servers, connectTimeoutMs: 3000, ...options });

  it('is in no error of connect()', async () => {
    const list = await serveList('<html> a b c d');
    const closed = await freePort();
    await Promise.all([
      failsQuietly(connectTo({ list: `http://${list}?who=a@b&key=HUSH` }), /servers\.lst:1: a line is/),
      ...['HUSH', 'HUSH HUSH', 'HUSH/HUSH', 'HUSH?HUSH'].map((password) =>
        failsQuietly(connectTo({ list: `http://ops:${password}@${list}` }), /cannot read the server list/),
      ),
      failsQuietly(connectTo(`ws://127.0.0.1:${closed}/mq?key=HUSH`), /no server could be reached.*\/mq:/),
    ]);
  });

  it('is not told by an outbox that belongs to other servers', async () => {
    const own = { key: 'a', outbox: { directory: rig.scratch.path('outbox') } };
    const list = `http://${await serveList((await rig.server()).url)}?key=HUSH`;
    const sender = await rig.connect({ servers: { list }, ...own });
    await rig.main.close();
    sender.send('desk', 'job', 1).catch(() => {});
    await sender.saved();
    await sender.close({ timeoutMs: 0 });
    await failsQuietly(connectTo(`ws://127.0.0.1:${await freePort()}`, own), /belongs to other servers/);
  });

  it('is not told by the router', async () => {
    const servers = `http://${await serveList('main ws://127.0.0.1:1')}?key=HUSH`;
    const routes = [{ service: 'a', to: { server: 'absent' } }];
    await failsQuietly(rig.server({ reflexes: [{ use: 'router', options: { servers, routes } }] }), /has no server/);
  });
});
