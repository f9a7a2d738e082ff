import type { Chunk, Span } from './bytes.js';

/** Values that fit share a chunk of this size. */
export const CHUNK_SIZE = 32 * 1024;
const MAX_SPARE_BYTES = 8 * 1024 * 1024;

const spares: Chunk[] = [];
let spareBytes = 0;

/** For what `encode` gave and nobody will read again. New memory costs a large body more than copying it does. */
export function recycle({ chunk }: Span): void {
  const { length } = chunk.bytes;
  if (length <= CHUNK_SIZE || spareBytes + length > MAX_SPARE_BYTES) return;
  spares.push(chunk);
  spareBytes += length;
}

export function takeSpare(size: number): Chunk | undefined {
  const chunk = size > CHUNK_SIZE ? spares.pop() : undefined;
  if (chunk === undefined) return undefined;
  spareBytes -= chunk.bytes.length;
  return chunk.bytes.length >= size ? chunk : undefined;
}
