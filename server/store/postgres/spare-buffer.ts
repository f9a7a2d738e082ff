/** A larger one is not kept. */
const MAX_BYTES = 8 * 1024 * 1024;

let spare: Buffer | undefined;

/**
 * Lends `use` the pieces end to end, until it settles. Fresh memory for each commit would cost more, in page faults
 * and garbage collection, than the copying.
 */
export async function withJoined(pieces: readonly Uint8Array[], use: (bytes: Buffer) => Promise<void>): Promise<void> {
  const size = pieces.reduce((sum, { length }) => sum + length, 0);
  const buffer = spare !== undefined && spare.length >= size ? spare : Buffer.allocUnsafeSlow(size);
  spare = undefined;
  let at = 0;
  for (const piece of pieces) {
    buffer.set(piece, at);
    at += piece.length;
  }
  await use(buffer.subarray(0, size));
  if (buffer.length <= MAX_BYTES) spare = buffer;
}
