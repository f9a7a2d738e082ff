import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { rmSync, symlinkSync } from 'node:fs';
import { pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import { bundleReflex, listReflexFiles } from '../../dist/server/reflex/loader.js';
import { useScratch } from '../support/scratch.js';

describe('the reflex loader', () => {
  const { path, write } = useScratch();
  const bundle = (use, files = {}) => (write(files), bundleReflex(use, path()));
  const load = async (use, files, globals) => (await bundle(use, files)).evaluate(globals);
  const at = (place, pattern) => (error) => {
    assert.equal(error.code, 'INVALID_CONFIG');
    assert.ok(error.message.startsWith(`${path(place)}: `), error.message);
    assert.match(error.message, pattern);
    return true;
  };
  const run = async (script) => {
    const loader = new URL('../../dist/server/reflex/loader.js', import.meta.url).href;
    const code = `import { bundleReflex } from '${loader}'; import fs from 'node:fs'; ${script}`;
    const flags = ['--expose-gc', '--input-type=module', '-e', code];
    const { stdout, stderr } = await promisify(execFile)(process.execPath, flags, { cwd: path(), timeout: 170_000 });
    assert.equal(stderr, '');
    return stdout;
  };
  const packages = {
    'node_modules/esm/package.json': '{"type":"module","exports":{"import":"./main.js"}}',
    'node_modules/esm/main.js': 'export const named = await 1; export default 2;',
    'node_modules/cjs/index.js': 'module.exports = () => 3; module.exports.named = 4;',
  };

  it('loads several files, JSON and top-level await, each with its own import.meta', async () => {
    const value = await load('a', {
      'a/index.ts': `\ufeffimport { url } from './lib/b.js';\r\nimport data from './data.json';\r\n
        const n: number = await Promise.resolve(data.n); export default [n, url, import.meta.url];`,
      'a/lib/b.ts': '#!/usr/bin/env node\nexport const { url } = import.meta;',
      'a/data.json': '\ufeff{"n": 1}',
    });
    assert.deepEqual(value, [1, pathToFileURL(path('a/lib/b.ts')).href, pathToFileURL(path('a/index.ts')).href]);
  });

  it('imports packages and built-ins as Node does', async () => {
    const value = await load('a', {
      ...packages,
      'a.mjs': `import two, { named } from 'esm'; import three, * as cjs from 'cjs'; import { sep } from 'node:path';
        import old from './sub/old.cjs'; import { near } from './sub/near.js'; import fs from 'fs';
        const absent = await import('absent').catch(() => 'absent');
        export default [named, two, three(), cjs.named, near, sep, old, typeof fs.open, absent];`,
      'sub/old.cjs': `module.exports = [require('cjs').named, require('path').basename(__dirname)];`,
      'sub/near.js': `export const { near } = await import('cjs2');`,
      'sub/node_modules/cjs2/index.js': 'exports.near = 5;',
    });
    assert.deepEqual(value, [1, 2, 3, 4, 5, '/', [4, 'sub'], 'function', 'absent']);
  });

  it('builds imports of reflexmq with no node_modules near', async () => {
    const { inputs } = await bundle('a', { 'a.ts': `export * from 'reflexmq'; export * from 'reflexmq/reflex';` });
    assert.deepEqual(inputs, [path('a.ts')]);
  });

  it('prefers a local file to a package, and suggests a name', async () => {
    assert.equal(await load('esm', packages), 2);
    assert.equal((await load('cjs'))(), 3);
    assert.equal(await load('esm', { 'esm.js': 'export default 9' }), 9);
    await assert.rejects(bundle('ems'), at('', /Did you mean "esm"/));
  });

  it('runs only when asked, afresh each time, with the globals it is given', async () => {
    const built = await bundle('a', { 'a.ts': 'let n = 0; export default [++n, setTimeout(), process.env.NODE_ENV];' });
    for (const id of [1, 2]) {
      assert.deepEqual(
        await built.evaluate({ globals: { setTimeout: () => id, process: { env: { NODE_ENV: id } } } }),
        [1, id, id],
      );
    }
  });

  it('changes its digest with the code, and reuses an unchanged bundle', async () => {
    const first = await bundle('a', { 'a.ts': `export { default } from './b';`, 'b.js': 'export default 1' });
    assert.deepEqual(first.inputs, [path('a.ts'), path('b.js')]);
    assert.equal(await bundle('a', { 'b.js': 'export default 1' }), first);
    assert.notEqual((await bundle('a', { 'b.js': 'export default 2' })).digest, first.digest);
    assert.equal((await bundle('a', { 'b.js': 'export default 1' })).digest, first.digest);
    assert.equal(await load('a', { 'b.ts': 'export default 3' }), 3);
  });

  it('follows a swapped link, and keeps the digest if the code is the same', async () => {
    write({ '..1/a.ts': 'export default 1', '..2/a.ts': 'export default 1', '..3/a.ts': 'export default 3' });
    symlinkSync('..data/a.ts', path('a.ts'));
    const digests = [];
    for (const version of ['..1', '..2', '..3']) {
      rmSync(path('..data'), { force: true });
      symlinkSync(version, path('..data'));
      digests.push((await bundle('a')).digest);
    }
    assert.deepEqual(
      digests.map((digest) => digest === digests[0]),
      [true, true, false],
    );
    assert.equal(await load('a'), 3);
  });

  it('reports a failed build with its line and the files to watch', async () => {
    const failure = (files) => bundle('a', files).then(assert.fail, (error) => error);
    const broken = await failure({ 'a.ts': `import './lib/b.js';`, 'lib/b.ts': '\nconst = 1;' });
    at('lib/b.ts:2', /Expected identifier/)(broken);
    assert.deepEqual(broken.inputs, [path('a.ts'), path('lib/b.ts')]);
    assert.ok((await failure({ 'a.ts': `import './c.js';` })).inputs.includes(path('c.ts')));
    at('a.ts:2', /"absent".*install/)(await failure({ 'a.ts': `\nimport 'absent';` }));
  });

  it('gives the source line of a throw', async () => {
    await assert.rejects(load('a', { 'a.ts': `type T = 1;\n\nawait 1;\nthrow new Error('no');` }), at('a.ts:4', /no$/));
    await assert.rejects(load('a', { 'a.ts': `\n\nexport default /(?<a>.)\\k<b>/;` }), at('a.ts:3', /regular exp/));
    const built = await bundle('a', {
      'a.ts': `export { default } from './my lib/é 100%.js';`,
      'my lib/é 100%.ts': `interface A {}\n\nexport default () =>\n  new URL(import.meta.dirname);`,
    });
    assert.throws(await built.evaluate(), (error) => built.locate(error) === path('my lib/é 100%.ts:4'));
    for (const other of [new Error('elsewhere'), null, 'text']) assert.equal(built.locate(other), undefined);
  });

  it('asks for a default export', async () => {
    for (const text of ['', 'export const a = 1', 'export default {}', 'export default null']) {
      await assert.rejects(load('a', { 'a.ts': text }), at('a.ts:1', /export default defineReflex/));
    }
  });

  it('lists the reflexes in a folder', async () => {
    const files = 'a.ts a.js b.mjs c/index.js d/other.ts a.test.ts e.d.ts .f.ts g.json h.ts~ node_modules/index.js';
    write(Object.fromEntries(files.split(' ').map((file) => [file, ''])));
    assert.deepEqual(await listReflexFiles(path()), ['a', 'b', 'c']);
    assert.deepEqual(await listReflexFiles(path('absent')), []);
  });

  it('carries on when esbuild dies, and lets the process end', async () => {
    write(Object.fromEntries(['a', 'b', 'c', 'd', 'e'].map((name) => [`${name}.ts`, `export default '${name}'`])));
    const output = await run(`
      import { subscribe } from 'node:diagnostics_channel';
      import { once } from 'node:events';
      let child;
      subscribe('child_process', (started) => (child = started.process));
      const load = async (name) => (await bundleReflex(name, '.')).evaluate();
      await load('a');
      const alive = setInterval(() => {}, 1000);
      child.kill('SIGKILL');
      const during = await Promise.all(['b', 'c'].map(load));
      child.kill('SIGKILL');
      await once(child, 'close');
      clearInterval(alive);
      console.log(...during, ...(await Promise.all(['d', 'e'].map(load))));`);
    assert.equal(output, 'b c d e\n');
  });

  it('keeps the heap flat while a 1 MB reflex is saved and loaded again and again', async function () {
    this.timeout(180_000);
    const growth = await run(`
      // Newer versions of V8 keep recent sources in a cache, which only such a collection empties at once.
      const heap = () => (gc({ type: 'major', flavor: 'last-resort' }), gc(), process.memoryUsage().heapUsed);
      let before;
      for (let n = 0; n < ${Number(process.env.RELOADS ?? 60)}; n++) {
        fs.writeFileSync('a.ts', 'import "node:os"; export default "' + n + 'x'.repeat(1e6) + '"');
        await (await bundleReflex('a', '.')).evaluate();
        if (n === 5) before = heap();
      }
      console.log(heap() - before);`);
    assert.ok(Number(growth) < 10e6, `grew by ${growth}`);
  });
});
