/** Below this, a copy costs less than a write in two parts. */
export const SMALL_FRAME_BYTES = 4096;

const FINAL_BINARY = 0x82;
const LENGTH_FOLLOWS = 126;

/**
 * A server's binary WebSocket frame (RFC 6455, 5.2) in one buffer. `ws` writes the header and the payload apart, which
 * is a seventh of the work for each member of a room. It queues nothing that this could overtake, since it is given no
 * `Blob` and does not compress.
 */
export function smallFrame(payload: Uint8Array): Buffer {
  const { length } = payload;
  const start = length < LENGTH_FOLLOWS ? 2 : 4;
  const frame = Buffer.allocUnsafe(start + length);
  frame[0] = FINAL_BINARY;
  frame[1] = Math.min(length, LENGTH_FOLLOWS);
  if (start === 4) frame.writeUInt16BE(length, 2);
  frame.set(payload, start);
  return frame;
}
