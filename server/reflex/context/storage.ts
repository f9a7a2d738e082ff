import { isDeepStrictEqual } from 'node:util';
import { Span } from '../../../sdk/protocol/bytes.js';
import { decode } from '../../../sdk/protocol/decode.js';
import { encode } from '../../../sdk/protocol/encode.js';
import { ReflexError } from '../../../sdk/protocol/errors.js';
import { pack, unpack } from '../../../sdk/protocol/frames.js';
import { digest } from '../../base/digest.js';
import type { Committer } from '../../store/committer.js';
import type { Storage } from '../api.js';

const MAX_BYTES = 16 * 1024 * 1024;

type Row = [reflex: string, key: string, value: Uint8Array];

/** The durable keys and values of every reflex. They are all in memory, so reading never waits. */
export class Storages {
  readonly #areas = new Map<string, { values: Map<string, Uint8Array>; bytes: number }>();

  /** How many writes have been finished here. */
  writes = 0;
  readonly #rows = new Map<string, { reflex: string; key: string }>();
  /** By row: what `writes` was after this server's last write to it, or Infinity during one. */
  readonly #written = new Map<string, number>();
  readonly #watchers = new Set<{ reflex: string; listener(key: string): void }>();

  constructor(
    readonly committer: Committer,
    /** Whether other servers write to it too. */ readonly shared: boolean,
  ) {}

  load(): Promise<void> {
    return this.committer.journal.load('storage', (_key, row) => this.#put(...(unpack(Span.of(row)) as Row)));
  }

  watch(reflex: string, listener: (key: string) => void): () => void {
    const watcher = { reflex, listener };
    this.#watchers.add(watcher);
    return () => this.#watchers.delete(watcher);
  }

  /**
   * Takes rows that were read when `writes` was `since`; all there are, if `complete`. One that has been written here
   * meanwhile may be out of date and is left out. Returns whether none was.
   */
  merge(rows: [row: string, value: Uint8Array | undefined][], complete: boolean, since: number): boolean {
    const changes = new Map([
      ...(complete ? [...this.#rows.keys()].map((row) => [row, undefined] as const) : []),
      ...rows,
    ]);
    for (const [row, at] of this.#written) if (at <= since) this.#written.delete(row);
    for (const [row, packed] of changes) {
      const known = this.#rows.get(row);
      if (this.#written.has(row) || (packed ?? known) === undefined) continue;
      const [reflex, key, value] = packed ? (unpack(Span.of(packed)) as Row) : [known!.reflex, known!.key];
      if (isDeepStrictEqual(value, this.#area(reflex).values.get(key))) continue;
      this.#put(reflex, key, value);
      for (const watcher of this.#watchers) if (watcher.reflex === reflex) watcher.listener(key);
    }
    return ![...changes.keys()].some((row) => this.#written.has(row));
  }

  /** `live` resolves once the reflex's version is swapped in, so one that fails to load has written nothing. */
  of(reflex: string, live: () => Promise<void> | undefined): Omit<Storage, 'watch'> {
    const { values } = this.#area(reflex);
    const write = async (key: string, value: Uint8Array | undefined) => {
      const waiting = live();
      if (waiting !== undefined) await waiting;
      const growth = sizeOf(key, value) - sizeOf(key, values.get(key));
      if (growth > 0 && this.#area(reflex).bytes + growth > MAX_BYTES) {
        throw new ReflexError('CAPACITY_EXCEEDED', `the storage of a reflex holds at most ${MAX_BYTES} bytes`);
      }
      this.#put(reflex, key, value);
      const row = digest(reflex, key);
      this.committer.put('storage', row, value && pack([reflex, key, value]).toBytes());
      if (!this.shared) return this.committer.durable();
      this.#written.set(row, Infinity);
      await this.committer.durable().finally(() => this.#written.set(row, ++this.writes));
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
    if (value === undefined) this.#rows.delete(digest(reflex, key));
    else this.#rows.set(digest(reflex, key), { reflex, key });
  }
}

function sizeOf(key: string, value: Uint8Array | undefined): number {
  return value === undefined ? 0 : key.length + value.length + 64;
}
