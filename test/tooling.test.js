// The client under the tools that load it in their own way.
import assert from 'node:assert/strict';
import { mkdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';
import { root, startNode } from './support/processes.js';
import { useRig } from './support/rig.js';
import { useScratch } from './support/scratch.js';

describe('the client', () => {
  const rig = useRig();
  const { path, write } = useScratch();

  function install(name, target = join(root, 'node_modules', name)) {
    mkdirSync(path('node_modules'), { recursive: true });
    symlinkSync(target, path('node_modules', name), 'junction');
  }

  async function run(script, ...args) {
    const program = startNode(script, args, { cwd: path() });
    return { ...(await program.exited), output: program.logs.map(({ msg }) => msg).join('\n') };
  }

  it("works under Jest's defaults, and under jsdom", async () => {
    await rig.receiver('echo', 'say', { handler: (body) => body });
    const test = (name, outbox) => `test('asks', async () => {
      const service = await require('reflexmq').connect({
        servers: '${rig.main.url}', key: '${name}', outbox: ${JSON.stringify(outbox)},
        events: { own: { schema: { type: 'object' }, handler: (body) => body } },
      });
      const body = { text: 'é'.repeat(500), list: [1.5, null], bytes: new Uint8Array([1, 2]) };
      expect(await service.request('echo', 'say', body)).toEqual(body);
      expect(await service.request({ id: service.id }, 'own', body)).toEqual(body);
      await Promise.all([service.send('echo', 'say', body), service.saved()]);
      await service.close();
    }, 30_000);`;
    write({
      'package.json': '{}',
      'node.test.js': test('node', { directory: path('outbox') }),
      'jsdom.test.js': `/** @jest-environment jsdom */\n${test('jsdom', {})}`,
    });
    install('reflexmq', root);
    const flags = ['--runInBand', '--forceExit', '--no-watchman', '--cacheDirectory', path('cache')];
    const { code, output } = await run(join(root, 'node_modules/jest/bin/jest.js'), ...flags);
    assert.equal(code, 0, output);
    assert.match(output, /Tests: +2 passed/);
  });

  it('is the same module to require() and to import', async () => {
    install('reflexmq', root);
    write({
      'app.cjs': `import('reflexmq').then(({ connect }) => console.log(connect === require('reflexmq').connect, 'require' in globalThis));`,
    });
    assert.match((await run(path('app.cjs'))).output, /^true false/);
  });

  for (const [format, file] of Object.entries({ esm: 'app.mjs', cjs: 'app.cjs' })) {
    it(`runs from esbuild's ${format} bundle, and names the setting that a durable outbox needs`, async () => {
      await rig.receiver('sink', 'put');
      const contents = `import { connect } from 'reflexmq';
        const outbox = { directory: process.argv[2] };
        connect({ servers: '${rig.main.url}', key: 'k', outbox }).then(async (service) => {
          await Promise.all([service.send('sink', 'put', 'x'.repeat(1000)), service.saved()]);
          await service.close();
          console.log('sent');
        });`;
      const stdin = { contents, resolveDir: root };
      const bundle = (external) =>
        build({ stdin, bundle: true, platform: 'node', format, external, outfile: path(file), logLevel: 'error' });
      await bundle([]);
      assert.equal((await run(path(file))).output, 'sent');
      assert.match((await run(path(file), path('outbox'))).output, /--external:lmdb/);
      await bundle(['lmdb']);
      install('lmdb');
      assert.equal((await run(path(file), path('outbox'))).output, 'sent');
    });
  }

  it('sends what toJSON gives, on whichever prototype that is', async () => {
    const echo = await rig.receiver('echo', 'say', { handler: (body) => body });
    for (const { prototype } of [BigInt, Float32Array]) {
      prototype.toJSON = function (key) {
        return `${key} is ${this.toString()}`;
      };
      rig.later(() => delete prototype.toJSON);
    }
    const body = {
      id: 1n,
      list: [2n],
      point: Float32Array.of(1, 2),
      kind: Object.assign(() => {}, { toJSON: () => 3 }),
    };
    assert.deepEqual(await echo.request('echo', 'say', body), JSON.parse(JSON.stringify(body)));
  });
});
