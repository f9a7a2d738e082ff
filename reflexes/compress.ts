import { promisify } from 'node:util';
import { deflateRaw, inflateRaw } from 'node:zlib';
import { defineReflex } from 'reflexmq/reflex';

const deflate = promisify(deflateRaw);
const inflate = promisify(inflateRaw);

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
        const packed = Buffer.concat([Buffer.alloc(4), await deflate(bytes, { level: 1 })]);
        packed.writeUInt32LE(bytes.length);
        return packed.length < bytes.length ? packed : undefined;
      },
      decode: (bytes) =>
        inflate(bytes.subarray(4), { maxOutputLength: Buffer.from(bytes.subarray(0, 4)).readUInt32LE() }),
    },
  }),
});
