import type { WebSocket } from 'ws';

/** A smaller frame is copied, so that a slow socket does not keep a large buffer for it. */
const LEND_FROM_BYTES = 4096;

/** Sends a binary frame, and returns whether its buffer may be used again. */
export function sendFrame(webSocket: WebSocket, frame: Uint8Array): boolean {
  if (webSocket.readyState !== webSocket.OPEN) return true;
  const copied = frame.length < LEND_FROM_BYTES;
  webSocket.send(copied ? Buffer.from(frame) : frame);
  return copied || webSocket.bufferedAmount === 0;
}
