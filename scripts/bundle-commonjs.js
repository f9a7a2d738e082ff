// Follows tsc. Makes a CommonJS file of the SDK for Jest, which cannot require an ES module as Node and bundlers can.
import { build } from 'esbuild';

// The window of jsdom lacks these.
const globals = `'use strict';
const { TextEncoder, TextDecoder } = require('node:util');`;

// By its path, since under jsdom its name leads to a stub for browsers.
const wsForNode = {
  name: 'ws-for-node',
  setup({ onResolve, onLoad }) {
    onResolve({ filter: /^ws$/ }, ({ path }) => ({ path, namespace: 'node' }));
    onLoad({ filter: /^/, namespace: 'node' }, () => ({
      contents: `module.exports = require(require.resolve('ws/package.json').replace(/package.json$/, 'index.js'));`,
    }));
  },
};

await build({
  entryPoints: ['dist/sdk/index.js'],
  outfile: 'dist/sdk/index.cjs',
  bundle: true,
  platform: 'node',
  external: ['lmdb', 'ws/package.json'],
  supported: { 'dynamic-import': false },
  plugins: [wsForNode],
  banner: { js: globals },
  logLevel: 'warning',
});
