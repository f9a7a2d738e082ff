import assert from 'node:assert/strict';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join, posix } from 'node:path';
import { root } from './support/processes.js';

const manifest = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));
const entryPoints = Object.keys(manifest.exports).map((path) => posix.join('reflexmq', path));
const PAGE = 'server/console/page';
/** From the lowest to the highest. A file is in the first that its path starts with. */
const LAYERS = [
  'base/',
  'config/',
  'schema/',
  'store/',
  'core/model/',
  'core/registry/',
  'core/persistence/',
  'core/queues/',
  'core/settlement/',
  'core/paging/',
  'core/sessions/',
  'core/rooms/',
  'core/dispatch/',
  'core/ingress/',
  'core/presence/',
  'core/jobs/',
  'core/',
  'rooms/',
  'operations/',
  'transport/',
  'reflex/',
  'node.',
  'cluster/',
  'gateway/',
  'pools/',
  'observe/',
  'console/',
  'contracts/',
  'migrate/',
  'server.',
  'index.',
  'testing.',
  'cli/',
];
const IMPORT = /^(?:import|export)\s[^;'"]*?from '([^']+)'|\bimport[ (]'([^']+)'/gm;

/** Each import under `folder`. A relative one is given from the root of the package, and is `local`. */
function importsOf(folder) {
  const names = existsSync(join(root, folder)) ? readdirSync(join(root, folder), { recursive: true }) : [];
  return names
    .filter((name) => /\.(tsx?|m?js)$/.test(name))
    .map((name) => posix.join(folder, name.replaceAll('\\', '/')))
    .flatMap((file) =>
      [...readFileSync(join(root, file), 'utf8').matchAll(IMPORT)].map(([, named, bare]) => {
        const specifier = named ?? bare;
        const local = specifier.startsWith('.');
        return { file, local, target: local ? posix.join(file, '..', specifier) : specifier };
      }),
    );
}

function assertOnly(imports, allowed) {
  assert.deepEqual(
    imports.filter((one) => !allowed(one)).map(({ file, target }) => `${file} imports ${target}`),
    [],
  );
}

/** An alias such as `#platform` stands for its file in Node. */
const moduleOf = (path) => (manifest.imports[path]?.default ?? path).replace(/^\.\/dist\/|\.\w+$/g, '');

/** For each import from one folder into another that is part of a cycle, the shortest such cycle. */
function cyclesAcrossFolders(imports) {
  const edges = imports.map(({ file, target }) => [moduleOf(file), moduleOf(target)]);
  const graph = new Map(edges.map(([from]) => [from, []]));
  for (const [from, to] of edges) graph.get(from).push(to);
  return edges
    .filter(([from, to]) => posix.dirname(from) !== posix.dirname(to))
    .flatMap(([from, to]) => {
      const paths = new Map([[to, `${from} -> ${to}`]]);
      for (const [module, path] of paths)
        for (const next of graph.get(module) ?? []) if (!paths.has(next)) paths.set(next, `${path} -> ${next}`);
      return paths.get(from) ?? [];
    });
}

const within = (target, ...folders) => folders.some((folder) => target.startsWith(`${folder}/`));

describe('imports', () => {
  const [sdk, server, reflexes] = ['sdk', 'server', 'reflexes'].map(importsOf);

  it('are found by this test', () => {
    for (const imports of [sdk, server, reflexes]) assert.ok(imports.length > 0);
  });

  it('of the SDK stay in the SDK, and only its platform files use packages', () => {
    assertOnly(sdk, ({ file, local, target }) =>
      local
        ? within(target, 'sdk')
        : target.startsWith('#') || (within(file, 'sdk/platform') && !entryPoints.includes(target)),
    );
  });

  it('of the server reach only the server and the SDK', () => {
    assertOnly(server, ({ local, target }) => !local || within(target, 'server', 'sdk'));
  });

  it('of server code lead only to the layers below it, types included', () => {
    const layerOf = (path) => LAYERS.findIndex((layer) => path.startsWith(`server/${layer}`));
    assertOnly(server, ({ file, target }) => layerOf(file) >= 0 && layerOf(target) <= layerOf(file));
  });

  it('form no cycle that crosses folders, types included', () => {
    assert.deepEqual(cyclesAcrossFolders([...sdk, ...server]), []);
  });

  it('are seen to form one where they do', () => {
    const planted = { file: 'server/reflex/hops.ts', target: 'server/reflex/chain/policy.js' };
    const back = { file: 'server/reflex/chain/policy.ts', target: 'server/reflex/hops.js' };
    assert.equal(cyclesAcrossFolders([planted, back]).length, 2);
    assert.match(cyclesAcrossFolders([...server, planted]).join(), /reflex\/hops -> server\/reflex\/chain\/policy -> /);
  });

  it("of the console's page reach only the SDK's entry point and what is bundled with it", () => {
    assertOnly(
      importsOf(PAGE),
      ({ target }) => target === 'sdk/index.js' || within(`${target}/`, PAGE, 'preact', 'uplot'),
    );
  });

  for (const folder of ['reflexes', 'docs']) {
    it(`of ${folder}/ use only the public entry points`, () => {
      assertOnly(importsOf(folder), ({ local, target }) =>
        local ? within(target, folder) : !/^(#|reflexmq\/)/.test(target) || entryPoints.includes(target),
      );
    });
  }

  it('of shipped code name only packages that are installed with it', () => {
    const packages = ['reflexmq', ...Object.keys(manifest.imports), ...Object.keys(manifest.dependencies)];
    assertOnly(
      [...sdk, ...server, ...reflexes].filter(({ file }) => !within(file, PAGE)),
      ({ local, target }) => local || target.startsWith('node:') || within(`${target}/`, ...packages),
    );
  });
});
