import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { poolsKeys } from '../../dist/server/config/pools-schema.js';
import { readServerConfig } from '../../dist/server/config/server.js';
import { root } from '../support/processes.js';
import { refused } from '../support/rig.js';
import { useScratch } from '../support/scratch.js';

describe('the settings of pools', () => {
  const scratch = useScratch();
  const read = (settings) => {
    scratch.write({ 'server.json': JSON.stringify(settings, null, 2) });
    return readServerConfig(scratch.path(), {});
  };
  const pool = (settings) => ({ pools: [{ id: 'a', command: 'node', ...settings }] });
  const route = (path, module) => ({ method: 'POST', path, service: 'a', event: 'run', module });

  it('take paths from the folder of server.json, and a bare command from the PATH', async () => {
    const { pools } = await read({ pools: [...pool().pools, { id: 'b', command: './bin/run', cwd: 'work' }] });
    assert.deepEqual(
      pools.map(({ command, cwd, service, user }) => [command, cwd, service, user]),
      [
        ['node', scratch.path(), 'a', 'pool:a'],
        [scratch.path('bin/run'), scratch.path('work'), 'b', 'pool:b'],
      ],
    );
  });

  const refuses = (mistake, settings, message) =>
    it(`refuse ${mistake}, with its line`, async () => {
      const error = await refused(read(settings), 'INVALID_CONFIG', message);
      assert.match(error.message, /server\.json:\d+/);
    });
  refuses('a mistyped key', pool({ maxInstance: 2 }), /Did you mean "maxInstances"/);
  refuses('a repeated id', { pools: [...pool().pools, ...pool().pools] }, /"pools\[1\].id" is that of an earlier pool/);
  refuses('a minimum over the maximum', pool({ minInstances: 5 }), /is over "maxInstances" of 4/);
  refuses('a short secret', pool({ secret: 'hunter2' }), /^(?!.*hunter2).*secret.*32 characters/);
  refuses('no way to join', pool({ autoStart: false }), /secret" is missing/);
  refuses('nothing to run', pool({ command: undefined }), /command" is missing/);
  refuses('a URL of another kind', pool({ url: 'https://mq' }), /must be a WebSocket URL/);
  refuses(
    'an unknown link',
    { ...pool({ links: ['bnak'] }), links: { bank: { mode: 'listen', localPort: 1 } } },
    /"bank"\?/,
  );
  refuses('a link with nobody to call', { links: { bank: { mode: 'call' } } }, /links.bank.remoteAddress" is missing/);
  refuses('a module beside a command', { ...pool(), routes: [route('/x', 'x.js')] }, /would never run/);
  refuses('two functions for one event', { routes: [route('/x', 'x.js'), route('/y', 'y.js')] }, /a second function/);

  it('are all in the manual, with their defaults', () => {
    const page = readFileSync(join(root, 'docs/guides/pools.md'), 'utf8');
    const schemas = { Settings: poolsKeys.pools.items, Links: poolsKeys.links.additionalProperties };
    for (const [heading, { properties }] of Object.entries(schemas)) {
      const section = page.split('\n## ').find((text) => text.startsWith(heading));
      const rows = new Map([...section.matchAll(/^\| `(\w+)` +\| (.*?) *\|/gm)].map(([, key, cell]) => [key, cell]));
      assert.deepEqual([...rows.keys()], Object.keys(properties));
      for (const [key, { default: value }] of Object.entries(properties))
        if (value !== undefined) assert.equal(rows.get(key), `\`${JSON.stringify(value)}\``, key);
    }
  });
});
