// In an ES module that esbuild has bundled, ws finds no `require` for Node's own modules. It is lent one while it loads.
import { takeBackRequire } from './node-require.js';
import WebSocket from 'ws';

takeBackRequire();

export { WebSocket };
