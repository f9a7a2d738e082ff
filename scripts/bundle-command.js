// Follows tsc. Makes one CommonJS file of the command and the SDK: as ES modules, they take longer to load than to run.
import { chmodSync } from 'node:fs';
import { build } from 'esbuild';

// Beside main.js, so that relative paths lead to the same places.
const outfile = 'dist/server/cli/reflexmq.cjs';

// What a command loads with import() stays outside: a server must share its classes with the reflexes that it runs.
const leaveOutDynamicImports = {
  name: 'leave-out-dynamic-imports',
  setup: ({ onResolve }) =>
    onResolve({ filter: /^/ }, ({ path, kind }) => (kind === 'dynamic-import' ? { path, external: true } : undefined)),
};

await build({
  entryPoints: ['dist/server/cli/main.js'],
  outfile,
  bundle: true,
  sourcemap: process.argv.includes('--source-maps'),
  platform: 'node',
  external: ['ws'],
  plugins: [leaveOutDynamicImports],
  define: { 'import.meta.url': 'importMetaUrl' },
  banner: { js: "'use strict';\nconst importMetaUrl = require('node:url').pathToFileURL(__filename).href;" },
  logLevel: 'warning',
});
chmodSync(outfile, 0o755);
