import { readFile } from 'node:fs/promises';
import type { Socket } from 'node:net';
import { hostname } from 'node:os';
import { compileFunction } from 'node:vm';
import { deflateRawSync, inflateRawSync } from 'node:zlib';
import WebSocket from 'ws';
import { SUBPROTOCOL } from '../transport/socket.js';
import { openDisk } from './node-disk.js';
import type { Platform } from './platform.js';

const resolved = Promise.resolve();

export const platform: Platform = {
  machine: hostname(),
  allocate: (size) => Buffer.allocUnsafe(size),
  readUtf8: (bytes, start, end) =>
    (bytes instanceof Buffer ? bytes : Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length)).toString(
      'utf8',
      start,
      end,
    ),
  deflate: (bytes) => deflateRawSync(bytes, { level: 1 }),
  inflate: (bytes, size) => inflateRawSync(bytes, { maxOutputLength: size }),
  // A tick that is queued from a microtask runs after all the other microtasks.
  afterTask: (task) => void resolved.then(() => process.nextTick(task)),
  compile: (parameter, source) => compileFunction(source, [parameter]),
  readLocal: (location) => readFile(location.startsWith('file:') ? new URL(location) : location),
  diskOption: 'directory',
  openDisk,

  dial(url, events) {
    // The server bounds what it accepts, and so what it passes on.
    const socket = new WebSocket(url, SUBPROTOCOL, { perMessageDeflate: false, maxPayload: 0 });
    let reason = 'the connection closed';
    let stream: Socket | undefined;
    let bytesRead = 0;
    socket.on('upgrade', (response) => (stream = response.socket));
    socket.on('open', () => events.onOpen());
    socket.on('message', (data: Buffer) => events.onFrame(data));
    socket.on('error', (error: NodeJS.ErrnoException) => (reason = error.message || (error.code ?? reason)));
    socket.on('unexpected-response', (_request, response) => {
      events.onClose(`HTTP ${response.statusCode} ${response.statusMessage}`);
      socket.terminate();
    });
    socket.on('close', () => events.onClose(reason));
    return {
      send(frame) {
        // A client masks what it sends, and `ws` does that into a buffer of its own.
        socket.send(frame);
        return true;
      },
      heard() {
        const before = bytesRead;
        return (bytesRead = stream?.bytesRead ?? 0) !== before;
      },
      close: () => socket.terminate(),
    };
  },
};
