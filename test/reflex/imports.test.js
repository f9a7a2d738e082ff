import assert from 'node:assert/strict';
import { symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { bundleReflex } from '../../dist/server/reflex/loader.js';
import { root } from '../support/processes.js';
import { useScratch } from '../support/scratch.js';

describe('what a reflex imports', () => {
  const { path, write } = useScratch();
  const bundle = (files) => (write(files), bundleReflex('a', path()));
  const load = async (files) => (await bundle(files)).evaluate();

  // lmdb is native.
  const members = {
    pg: 'Pool',
    ws: 'WebSocketServer',
    ioredis: 'Redis',
    'mysql2/promise': 'createPool',
    axios: 'AxiosError',
    zod: 'string',
    lmdb: 'open',
  };
  for (const [name, member] of Object.entries(members)) {
    it(`is the very ${name} that Node loads, by default, named and dynamic import`, async () => {
      symlinkSync(join(root, 'node_modules'), path('node_modules'));
      const values = await load({
        'a.ts': `import whole from '${name}'; import { ${member} as named } from '${name}';
          export default [whole, named, (await import('${name}')).${member}];`,
      });
      const real = await import(name);
      assert.equal(typeof real[member], 'function');
      for (const [index, value] of [real.default, real[member], real[member]].entries())
        assert.equal(values[index], value);
    });
  }

  it('may be a file URL', async () => {
    const source = `export { default } from '${pathToFileURL(path('b.js')).href}';`;
    assert.equal(await load({ 'a.ts': source, 'b.js': 'export default 1' }), 1);
  });

  it("follows the project's tsconfig.json in its paths and decorators, and a change to it or its base", async () => {
    const base = (folder) => JSON.stringify({ compilerOptions: { paths: { '@/*': [`./${folder}/*`] } } });
    const files = {
      'tsconfig.json':
        '{ "extends": "./base", /* As NestJS has it. */ "compilerOptions": { "experimentalDecorators": true } }',
      'base.json': base('one'),
      'one/max.ts': 'export const max = 1;',
      'two/max.ts': 'export const max = 2;',
      'a.ts': `import { max } from '@/max'; let seen;
        class Task { @((_: object, key: unknown) => void (seen = key)) run() {} }
        export default [max, seen, typeof Task];`,
    };
    assert.deepEqual(await load(files), [1, 'run', 'function']);
    assert.deepEqual(await load({ 'base.json': base('two') }), [2, 'run', 'function']);
    const { inputs } = await bundle({});
    for (const file of ['tsconfig.json', 'base.json', 'two/max.ts']) assert.ok(inputs.includes(path(file)), file);
  });

  it('takes standard decorators with no tsconfig.json', async () => {
    const source = `let seen; class Task { @((_, { name }) => void (seen = name)) run() {} } export default [seen, typeof Task];`;
    assert.deepEqual(await load({ 'a.ts': source }), ['run', 'function']);
  });

  it('is found by import.meta.resolve, from the file that asks', async () => {
    const urls = await load({
      'node_modules/esm/package.json': '{ "exports": { "import": "./main.mjs" } }',
      'node_modules/esm/main.mjs': '',
      'a.ts': `export { default } from './lib/b.js';`,
      'lib/b.ts': `export default ['./data.bin', 'esm', 'fs'].map((name) => import.meta.resolve(name));`,
    });
    const urlOf = (file) => pathToFileURL(path(file)).href;
    assert.deepEqual(urls, [urlOf('lib/data.bin'), urlOf('node_modules/esm/main.mjs'), 'node:fs']);
  });

  it('says why it cannot load', async () => {
    write({
      'node_modules/hidden/index.js': 'module.exports = Object.fromEntries([["pick", 1]]);',
      'node_modules/broken/index.js': 'throw new Error("no binary for this platform");',
    });
    const reasons = [
      [`import { pick } from 'hidden'; export default [pick];`, /'hidden' does not export "pick". Import its default/],
      [`import { raedFile } from 'node:fs'; export default [raedFile];`, /'node:fs' does not export "raedFile"$/],
      [`import 'broken';`, /no binary for this platform/],
      [`\nimport * as wasm from './add.wasm'; export default wasm;`, /a\.ts:2: .*WebAssembly\.instantiate/],
    ];
    for (const [source, message] of reasons)
      await assert.rejects(load({ 'a.ts': source }), { code: 'INVALID_CONFIG', message });
    assert.equal(
      await load({ 'a.ts': `import { Dirent, PathLike } from 'fs'; export default Dirent.name as PathLike;` }),
      'Dirent',
    );
    await assert.rejects(load({ 'tsconfig.json': '{\n"compilerOptions" }' }), /tsconfig\.json:2: /);
  });
});
