// Follows tsc. Makes one small ES module of the SDK, for pages.
import { mkdirSync, writeFileSync } from 'node:fs';
import { build } from 'esbuild';
import { minify } from 'terser';

const { outputFiles } = await build({
  entryPoints: ['dist/sdk/index.js'],
  bundle: true,
  minify: true,
  format: 'esm',
  target: 'es2022',
  write: false,
  logLevel: 'warning',
});
const { code } = await minify(outputFiles[0].text, {
  module: true,
  compress: { passes: 2, hoist_funs: true, inline: 1 },
});
mkdirSync('dist/browser', { recursive: true });
writeFileSync('dist/browser/reflexmq.js', code);
