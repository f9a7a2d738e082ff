import type { Writable } from 'node:stream';
import * as ws from 'ws';

/** Below this, a copy costs less than a write in two parts, and a slow socket does not keep a large buffer for it. */
const LEND_FROM_BYTES = 4096;

// The published types lack `Sender`.
const { Sender } = ws as unknown as { Sender: { frame(data: Uint8Array, options: object): Uint8Array[] } };

/**
 * Returns a function that writes a binary frame to the stream under a WebSocket, and says whether it is done with it.
 * `WebSocket.send` would mask a client's frame into a new buffer, and write a server's in two parts however small.
 */
function frameWriter(mask: boolean): (webSocket: ws.WebSocket, stream: Writable, frame: Uint8Array) => boolean {
  const options = { fin: true, opcode: 2, mask, readOnly: false };
  return (webSocket, stream, frame) => {
    if (webSocket.readyState !== webSocket.OPEN) return true;
    const parts = Sender.frame(frame, options);
    if (frame.length < LEND_FROM_BYTES) {
      stream.write(Buffer.concat(parts));
      return true;
    }
    stream.cork();
    for (const part of parts) stream.write(part);
    stream.uncork();
    return stream.writableLength === 0;
  };
}

export const writeClientFrame = frameWriter(true);
export const writeServerFrame = frameWriter(false);
