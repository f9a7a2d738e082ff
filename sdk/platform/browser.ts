import { deflateSync, inflateSync } from 'fflate';
import { SUBPROTOCOL } from '../transport/socket.js';
import { openDisk } from './browser-disk.js';
import type { Platform } from './platform.js';

const utf8 = new TextDecoder('utf-8', { ignoreBOM: true });

// A message to oneself is the one prompt task that a background tab does not throttle.
const tasks: (() => void)[] = [];
const { port1, port2 } = new MessageChannel();
port1.onmessage = () => tasks.shift()?.();

function queueTask(task: () => void): void {
  tasks.push(task);
  port2.postMessage(0);
}

export const platform: Platform = {
  machine: undefined,
  allocate: (size) => new Uint8Array(size),
  readUtf8: (bytes, start, end) => utf8.decode(bytes.subarray(start, end)),
  // Not `TextDecoder`, which would replace a lone surrogate.
  readUtf16(bytes, start, end) {
    let text = '';
    for (let at = start; at < end;) {
      const units = [];
      for (; at < end && units.length < 4096; at += 2) units.push(bytes[at]! | (bytes[at + 1]! << 8));
      text += String.fromCharCode(...units);
    }
    return text;
  },
  // Not `CompressionStream`, which is async and would let frames overtake each other.
  deflate: (bytes) => deflateSync(bytes, { level: 1 }),
  inflate: (bytes, size) => inflateSync(bytes, { out: new Uint8Array(size) }),
  afterTask: queueTask,
  afterTurn: queueTask,
  compile: undefined,
  readLocal: (location) => fetch(location, { cache: 'no-cache' }),
  watchPage(onFreeze, onThaw) {
    const watching = new AbortController();
    const { signal } = watching;
    // Optional, since a renderer on a server may load this build.
    globalThis.addEventListener?.('pagehide', ({ persisted }) => persisted && onFreeze(), { signal });
    globalThis.addEventListener?.('pageshow', ({ persisted }) => persisted && onThaw(), { signal });
    return () => watching.abort();
  },
  diskOption: 'indexedDB',
  openDisk,

  dial(url, events) {
    const socket = new WebSocket(url, SUBPROTOCOL);
    socket.binaryType = 'arraybuffer';
    let reason = 'no connection (is the server running, and does it allow this origin?)';
    socket.onopen = () => {
      reason = 'the connection closed';
      events.onOpen();
    };
    socket.onmessage = ({ data }: MessageEvent<ArrayBuffer>) => events.onFrame(new Uint8Array(data));
    socket.onclose = () => events.onClose(reason);
    return {
      send(frame) {
        socket.send(frame as Uint8Array<ArrayBuffer>);
        return true;
      },
      seesOnlyFrames: true,
      close: () => socket.close(),
    };
  },
};

/** Workers of pools and direct requests are for Node alone. */
export const nodeOnly = {};
