// Loading is most of a start. A package that only some servers or commands need is loaded where it is used.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { cli, root, startNode, startServer } from '../support/processes.js';

const { dependencies } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));
const nodeArgs = ['--require', join(root, 'test/support/list-packages.cjs')];

/** Those of package.json, without what they load in turn. */
async function dependenciesLoadedBy({ logged }) {
  const { packages } = await logged((entry) => entry.packages);
  return packages.filter((name) => name in dependencies).sort();
}

describe('start-up', () => {
  let server;

  beforeEach(async () => (server = await startServer({ nodeArgs })));
  afterEach(() => server.kill());

  it('of a server with the shipped config loads only what that needs', async () => {
    await server.stop();
    assert.deepEqual(await dependenciesLoadedBy(server), [
      'acorn',
      'acorn-walk',
      'ajv',
      'ajv-formats',
      'chokidar',
      'esbuild',
      'jsonc-parser',
      'lmdb',
      'pino',
      'ws',
    ]);
  });

  it('of a client command loads only ws', async () => {
    const command = startNode(cli, ['request', 'clock', 'now', '{}', '--server', server.url], { nodeArgs });
    assert.equal((await command.exited).code, 0);
    assert.deepEqual(await dependenciesLoadedBy(command), ['ws']);
  });
});
