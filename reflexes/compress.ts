import { promisify } from 'node:util';
import { deflateRaw, deflateRawSync, inflateRaw } from 'node:zlib';
import { defineReflex } from 'reflexmq/reflex';

const deflateInPool = promisify(deflateRaw);
const inflate = promisify(inflateRaw);

/** About a millisecond's work. For a whole turn, since one commit may have thousands of small rows. */
const INLINE_BYTES_PER_TURN = 32 * 1024;
const FASTEST = { level: 1 };

let inlineBytes = 0;

/** Handing a small row to the thread pool costs more than deflating it. */
function deflate(bytes: Uint8Array): Buffer | Promise<Buffer> {
  if (inlineBytes + bytes.length > INLINE_BYTES_PER_TURN) return deflateInPool(bytes, FASTEST);
  if (inlineBytes === 0) setImmediate(() => (inlineBytes = 0));
  inlineBytes += bytes.length;
  return deflateRawSync(bytes, FASTEST);
}

export default defineReflex({
  options: {
    type: 'object',
    properties: {
      thresholdBytes: { type: 'integer', minimum: 0, default: 1024 },
      store: { type: 'boolean', default: true },
      wire: { type: 'boolean', default: true },
    },
  },
  setup: ({ options: { thresholdBytes, store, wire } }) => ({
    compressFramesAbove: wire ? thresholdBytes : undefined,
    // Stored as the original size, which bounds the inflating, and then the deflated bytes.
    codec: {
      name: 'compress',
      async encode(bytes) {
        if (!store || bytes.length <= thresholdBytes) return undefined;
        const packed = Buffer.concat([Buffer.alloc(4), await deflate(bytes)]);
        packed.writeUInt32LE(bytes.length);
        return packed.length < bytes.length ? packed : undefined;
      },
      decode: (bytes) =>
        inflate(bytes.subarray(4), { maxOutputLength: Buffer.from(bytes.subarray(0, 4)).readUInt32LE() }),
    },
  }),
});
