import assert from 'node:assert/strict';
import { cpSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { root, startNode, temporaryFolder } from '../support/processes.js';
import { blocksIn, pages } from './manual.js';

const compilerOptions = {
  target: 'es2023',
  lib: ['es2023'],
  module: 'nodenext',
  moduleDetection: 'force',
  types: ['node'],
  strict: true,
  exactOptionalPropertyTypes: true,
  allowJs: true,
  checkJs: true,
  noEmit: true,
  pretty: false,
};

/** Errors for a value with no type, which plain JavaScript has nowhere to give. */
const UNTYPED_JAVASCRIPT = /^[^(]+\.js\S+ error TS(70\d\d|18046):/;

/** A block that begins with a comment such as `// reflexes/cap.ts` is that file, which others on its page may import. */
function fileOf({ path, line, language, code }) {
  const named = new RegExp(`^// ([\\w/-]+\\.${language})\n`).exec(code)?.[1];
  const page = path.replace(/\W/g, '-');
  return named ? `${page}/${named}` : `${page}-${line}.${language}`;
}

/** The hooks as the tables of the reference write them, each with an empty body. */
function hookSignatures() {
  const { path, prose } = pages.find((page) => page.path === join('docs/reference/reflex-api.md'));
  const hooks = prose.match(/(?<=^\| `)(on[A-Z]\w+|authorize|choose)\(.*?\)(?=`)/gm);
  assert.ok(hooks.length >= 11);
  const code = `export const hooks: import('reflexmq/reflex').Hooks = { ${hooks.map((hook) => `${hook} {}`).join()} };`;
  return { path, line: 0, language: 'ts', code };
}

/** The compiler's errors, each with the page and line that it is about. */
async function compile(blocks) {
  const folder = temporaryFolder();
  mkdirSync(join(folder, 'node_modules'));
  symlinkSync(root, join(folder, 'node_modules/reflexmq'));
  for (const name of ['@types', 'zod', 'socket.io', 'socket.io-client'])
    symlinkSync(join(root, 'node_modules', name), join(folder, 'node_modules', name));
  writeFileSync(join(folder, 'package.json'), '{ "type": "module" }');
  writeFileSync(join(folder, 'tsconfig.json'), JSON.stringify({ compilerOptions }));
  cpSync(new URL('prelude', import.meta.url), folder, { recursive: true });
  const files = new Map(blocks.map((block) => [fileOf(block), block]));
  assert.equal(files.size, blocks.length, 'two samples of one page name the same file');
  for (const [file, { code }] of files) {
    mkdirSync(dirname(join(folder, file)), { recursive: true });
    writeFileSync(join(folder, file), code);
  }

  const tsc = startNode(join(root, 'node_modules/typescript/bin/tsc'), [], { cwd: folder });
  await tsc.exited;
  const onPage = (place, file, line) =>
    files.has(file) ? `${files.get(file).path}:${files.get(file).line + Number(line)}` : place;
  return (
    tsc.logs
      // An indented line only elaborates the error above it.
      .filter(({ msg }) => !msg.startsWith(' ') && !UNTYPED_JAVASCRIPT.test(msg))
      .map(({ msg }) => msg.replace(/^([^(]+)\((\d+),\d+\)/, onPage))
  );
}

describe('the code samples of the manual', () => {
  it('type-check against the built package', async () => {
    const blocks = blocksIn('ts', 'js');
    assert.ok(blocks.length > 0);
    // Its error shows that the compiler ran, and that the prelude's names have real types.
    const wrong = { path: 'wrong', line: 0, language: 'js', code: "await shop.sned('billing', 'charge', {});" };

    const errors = await compile([...blocks, hookSignatures(), wrong]);
    assert.deepEqual(
      errors.filter((error) => !error.startsWith('wrong:')),
      [],
    );
    assert.match(errors.join('\n'), /^wrong:1: .*'sned' does not exist/m);
  });
});
