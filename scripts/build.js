// Builds dist/ from nothing, so that no output outlives its source. With --source-maps, stacks can name the TypeScript.
import { spawnSync } from 'node:child_process';
import { rmSync, writeFileSync } from 'node:fs';

rmSync('dist', { recursive: true, force: true });

const flags = process.argv.includes('--source-maps') ? ['--sourceMap'] : [];
const tsc = spawnSync(process.execPath, ['node_modules/typescript/bin/tsc', '--noEmitOnError', ...flags], {
  stdio: 'inherit',
});
if (tsc.status !== 0) process.exit(1);

await Promise.all([
  import('./bundle-browser.js'),
  import('./bundle-console.js'),
  import('./bundle-command.js'),
  import('./bundle-commonjs.js'),
]);

// For coverage: through the bundle's map, c8 counts lines that never ran.
if (process.argv.includes('--unbundled-command'))
  writeFileSync('dist/server/cli/reflexmq.cjs', "#!/usr/bin/env node\nimport('./main.js');\n");
