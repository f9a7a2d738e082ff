import { Span } from '../../sdk/protocol/bytes.js';
import { decode } from '../../sdk/protocol/decode.js';
import { encode } from '../../sdk/protocol/encode.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import { pack, unpack } from '../../sdk/protocol/frames.js';
import { digest } from '../core/presence.js';
import type { Committer } from '../store/committer.js';
import type { Storage } from './api.js';

const MAX_BYTES = 16 * 1024 * 1024;

type Row = [reflex: string, key: string, value: Uint8Array];

/** The durable keys and values of every reflex. They are all in memory, so reading never waits. */
export class Storages {
  readonly #areas = new Map<string, { values: Map<string, Uint8Array>; bytes: number }>();

  constructor(readonly committer: Committer) {}

  load(): Promise<void> {
    return this.committer.journal.load('storage', (_key, row) => this.#put(...(unpack(Span.of(row)) as Row)));
  }

  /** `live` resolves once the reflex's version is swapped in, so one that fails to load has written nothing. */
  of(reflex: string, live: () => Promise<void> | undefined): Storage {
    const { values } = this.#area(reflex);
    const write = async (key: string, value: Uint8Array | undefined) => {
      const waiting = live();
      if (waiting !== undefined) await waiting;
      const growth = sizeOf(key, value) - sizeOf(key, values.get(key));
      if (growth > 0 && this.#area(reflex).bytes + growth > MAX_BYTES) {
        throw new ReflexError('CAPACITY_EXCEEDED', `the storage of a reflex holds at most ${MAX_BYTES} bytes`);
      }
      this.#put(reflex, key, value);
      this.committer.put('storage', digest(reflex, key), value && pack([reflex, key, value]).toBytes());
      await this.committer.durable();
    };
    return {
      get: (key) => (values.has(key) ? decode(Span.of(values.get(key)!)) : undefined),
      keys: () => [...values.keys()].sort(),
      set: async (key, value) => write(`${key}`, new Uint8Array(encode(value, 'value').toBytes())),
      delete: (key) => write(key, undefined),
    };
  }

  #area(reflex: string) {
    if (!this.#areas.has(reflex)) this.#areas.set(reflex, { values: new Map(), bytes: 0 });
    return this.#areas.get(reflex)!;
  }

  #put(reflex: string, key: string, value: Uint8Array | undefined): void {
    const area = this.#area(reflex);
    area.bytes += sizeOf(key, value) - sizeOf(key, area.values.get(key));
    if (value === undefined) area.values.delete(key);
    else area.values.set(key, value);
  }
}

function sizeOf(key: string, value: Uint8Array | undefined): number {
  return value === undefined ? 0 : key.length + value.length + 64;
}
