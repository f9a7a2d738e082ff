import assert from 'node:assert/strict';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join, posix } from 'node:path';
import { root } from './support/processes.js';

const manifest = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));
const entryPoints = Object.keys(manifest.exports).map((path) => posix.join('reflexmq', path));
const PAGE = 'server/console/page';
const IMPORT = /^(?:import|export)( type)?\s[^;'"]*?from '([^']+)'|\bimport[ (]'([^']+)'/gm;

/** Each import under `folder`. A relative one is given from the root of the package, and is `local`. */
function importsOf(folder) {
  const names = existsSync(join(root, folder)) ? readdirSync(join(root, folder), { recursive: true }) : [];
  return names
    .filter((name) => /\.(tsx?|m?js)$/.test(name))
    .map((name) => posix.join(folder, name.replaceAll('\\', '/')))
    .flatMap((file) =>
      [...readFileSync(join(root, file), 'utf8').matchAll(IMPORT)].map(([, typeOnly, named, bare]) => {
        const specifier = named ?? bare;
        const local = specifier.startsWith('.');
        return { file, local, typeOnly, target: local ? posix.join(file, '..', specifier) : specifier };
      }),
    );
}

function assertOnly(imports, allowed) {
  assert.deepEqual(
    imports.filter((one) => !allowed(one)).map(({ file, target }) => `${file} imports ${target}`),
    [],
  );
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

  it('of server code lead only to the layers below it', () => {
    const layers = [
      'base',
      'config',
      'schema',
      'store',
      'core',
      'operations',
      'transport',
      'reflex',
      'cluster',
      'gateway',
      'pools',
      'observe',
      'console',
      'contracts',
      'migrate',
      'node.',
      'server.',
      'index.',
      'testing.',
      'cli',
    ];
    const layerOf = (path) => layers.findIndex((layer) => path.startsWith(`server/${layer}`));
    assertOnly(server, ({ file, typeOnly, target }) => typeOnly || layerOf(target) <= layerOf(file));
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
