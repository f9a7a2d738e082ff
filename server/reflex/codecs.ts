import { ReflexError } from '../../sdk/protocol/errors.js';
import type { RowCodec } from '../store/coded.js';
import type { Reflex } from './reflex.js';

/** The codecs of a chain in their order, each call timed and contained as a hook's is. */
export function codecsOf(reflexes: readonly Reflex[]): RowCodec[] {
  const codecs = reflexes.flatMap((reflex) =>
    [reflex.hooks.codec ?? []].flat().map((codec) => ({
      name: codec.name,
      // A copy, so that a codec that works in place cannot change a body that is being delivered.
      encode: (bytes: Uint8Array) => guarded(reflex, 'encode', async () => codec.encode(Buffer.from(bytes))),
      decode: async (bytes: Uint8Array) => (await guarded(reflex, 'decode', async () => codec.decode(bytes)))!,
    })),
  );
  const twice = codecs.find(({ name }, index) => codecs.findIndex((other) => other.name === name) < index);
  if (twice !== undefined) throw new ReflexError('INVALID_CONFIG', `two reflexes provide the codec "${twice.name}"`);
  return codecs;
}

async function guarded(
  reflex: Reflex,
  step: 'encode' | 'decode',
  call: () => Promise<unknown>,
): Promise<Uint8Array | undefined> {
  reflex.hold();
  try {
    const result = await reflex.inTime(reflex.call(`codec.${step}`, call));
    if (result instanceof Uint8Array || (result === undefined && step === 'encode')) return result;
    throw new Error('what it returned is not bytes');
  } catch (error) {
    throw ReflexError.from(reflex.failed(`codec.${step}`, error));
  } finally {
    reflex.release();
  }
}
