import assert from 'node:assert/strict';
import { cpSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { root, startNode, temporaryFolder } from '../support/processes.js';
import { blocksIn } from './manual.js';

const compilerOptions = {
  target: 'es2023',
  lib: ['es2023'],
  module: 'nodenext',
  moduleDetection: 'force',
  types: ['node'],
  strict: true,
  allowJs: true,
  checkJs: true,
  noEmit: true,
  pretty: false,
};

/** Errors for a value with no type, which plain JavaScript has nowhere to give. */
const UNTYPED_JAVASCRIPT = /^\d+\.js\S+ error TS(70\d\d|18046):/;

/** The compiler's errors, each with the page and line that it is about. */
async function compile(blocks) {
  const folder = temporaryFolder();
  mkdirSync(join(folder, 'node_modules'));
  symlinkSync(root, join(folder, 'node_modules/reflexmq'));
  for (const name of ['@types', 'zod'])
    symlinkSync(join(root, 'node_modules', name), join(folder, 'node_modules', name));
  writeFileSync(join(folder, 'package.json'), '{ "type": "module" }');
  writeFileSync(join(folder, 'tsconfig.json'), JSON.stringify({ compilerOptions }));
  cpSync(new URL('prelude', import.meta.url), folder, { recursive: true });
  for (const [index, { language, code }] of blocks.entries()) writeFileSync(join(folder, `${index}.${language}`), code);

  const tsc = startNode(join(root, 'node_modules/typescript/bin/tsc'), [], { cwd: folder });
  await tsc.exited;
  const onPage = (_, index, line) => `${blocks[index].path}:${blocks[index].line + Number(line)}`;
  return (
    tsc.logs
      // An indented line only elaborates the error above it.
      .filter(({ msg }) => !msg.startsWith(' ') && !UNTYPED_JAVASCRIPT.test(msg))
      .map(({ msg }) => msg.replace(/^(\d+)\.[jt]s\((\d+),\d+\)/, onPage))
  );
}

describe('the code samples of the manual', () => {
  it('type-check against the built package', async () => {
    const blocks = blocksIn('ts', 'js');
    assert.ok(blocks.length > 0);
    // Its error shows that the compiler ran, and that the prelude's names have real types.
    const wrong = { path: 'wrong', line: 0, language: 'js', code: "await shop.sned('billing', 'charge', {});" };

    const errors = await compile([...blocks, wrong]);
    assert.deepEqual(
      errors.filter((error) => !error.startsWith('wrong:')),
      [],
    );
    assert.match(errors.join('\n'), /^wrong:1: .*'sned' does not exist/m);
  });
});
