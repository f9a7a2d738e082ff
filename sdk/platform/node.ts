import { readFile } from 'node:fs/promises';
import { hostname } from 'node:os';
import { setImmediate } from 'node:timers';
import { compileFunction } from 'node:vm';
import { deflateRawSync, inflateRawSync } from 'node:zlib';
import { asBuffer } from './node-bytes.js';
import { dialer } from './node-dial.js';
import { openDisk } from './node-disk.js';
import type { Platform } from './platform.js';

const resolved = Promise.resolve();

export const platform: Platform = {
  machine: hostname(),
  allocate: (size) => Buffer.allocUnsafe(size),
  readUtf8: (bytes, start, end) => asBuffer(bytes).toString('utf8', start, end),
  readUtf16: (bytes, start, end) => asBuffer(bytes).toString('utf16le', start, end),
  deflate: (bytes) => deflateRawSync(bytes, { level: 1 }),
  inflate: (bytes, size) => inflateRawSync(bytes, { maxOutputLength: size }),
  // A tick that is queued from a microtask runs after all the other microtasks.
  afterTask: (task) => void resolved.then(() => process.nextTick(task)),
  afterTurn: setImmediate,
  compile: (parameter, source) => compileFunction(source, [parameter]),
  readLocal: (location) => readFile(location.startsWith('file:') ? new URL(location) : location),
  diskOption: 'directory',
  openDisk,
  dial: dialer(),
};
