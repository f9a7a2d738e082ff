import { createCipheriv, createDecipheriv, createHmac, randomBytes } from 'node:crypto';
import { type Codec, defineReflex } from 'reflexmq/reflex';

const SALT_BYTES = 24;
const TAG_BYTES = 16;
/** Every record has a key of its own, so the nonce can be fixed. Random nonces under one key wear out in weeks. */
const NONCE = Buffer.alloc(12);

/**
 * One codec for each key, named by its id and fingerprint. So the server itself refuses to drop a key that stored mail
 * still needs, or to take another key under its id.
 */
function codecFor(id: string, secret: string, current: boolean): Codec {
  const key = Buffer.from(secret, 'base64');
  if (key.length !== 32)
    throw new Error(`the key "${id}" must be 32 bytes in base64, as from: openssl rand -base64 32`);
  const keyFor = (salt: Uint8Array) => createHmac('sha256', key).update(salt).digest();
  const fingerprint = keyFor(Buffer.from('fingerprint')).toString('hex', 0, 8);
  return {
    name: `cipher:${id}:${fingerprint}`,
    encode(bytes) {
      if (!current) return undefined;
      const salt = randomBytes(SALT_BYTES);
      const cipher = createCipheriv('aes-256-gcm', keyFor(salt), NONCE);
      return Buffer.concat([salt, cipher.update(bytes), cipher.final(), cipher.getAuthTag()]);
    },
    decode(bytes) {
      const decipher = createDecipheriv('aes-256-gcm', keyFor(bytes.subarray(0, SALT_BYTES)), NONCE, {
        authTagLength: TAG_BYTES,
      });
      decipher.setAuthTag(bytes.subarray(-TAG_BYTES));
      return Buffer.concat([decipher.update(bytes.subarray(SALT_BYTES, -TAG_BYTES)), decipher.final()]);
    },
  };
}

export default defineReflex({
  options: {
    type: 'object',
    properties: {
      keys: { type: 'object', additionalProperties: { type: 'string' }, minProperties: 1 },
      current: { type: ['string', 'null'] },
    },
    required: ['keys', 'current'],
  },
  setup({ options: { keys, current } }) {
    if (current !== null && !Object.hasOwn(keys, current))
      throw new Error(`"current" must be one of the key ids (${Object.keys(keys).join(', ')}), or null`);
    return { codec: Object.entries(keys).map(([id, secret]) => codecFor(id, secret, id === current)) };
  },
});
