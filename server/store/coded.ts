import { messageOf, ReflexError } from '../../sdk/protocol/errors.js';
import {
  type Change,
  type Journal,
  type Ownership,
  type Table,
  Unreadable,
  type KeyRange,
  type StoredRow,
} from './journal.js';

export interface RowCodec {
  name: string;
  /** Gives nothing to leave the bytes as they are. */
  encode(bytes: Uint8Array): Promise<Uint8Array | undefined>;
  decode(bytes: Uint8Array): Promise<Uint8Array>;
}

const utf8 = new TextDecoder();

/**
 * Passes the rows that hold bodies through the codecs. A row of `codings` names those that each went through, so
 * a store knows which codecs it needs without reading a body.
 */
export class CodedJournal implements Journal {
  #codecs: readonly RowCodec[] = [];
  /** By table and key. */
  readonly #codings = new Map<string, readonly string[]>();
  /** The codings of the commit under way. */
  #writing: (readonly string[])[] = [];

  constructor(readonly journal: Journal) {}

  get hasChecksums(): boolean | undefined {
    return this.journal.hasChecksums;
  }

  /** Throws, changing nothing, as `check` does. */
  use(codecs: readonly RowCodec[]): void {
    this.check(codecs);
    this.#codecs = codecs;
  }

  /** Throws if stored data needs a codec that is not among these. */
  check(codecs: readonly RowCodec[]): void {
    const needed = new Set([...this.#writing, ...this.#codings.values()].flat());
    const missing = [...needed].find((name) => !codecs.some((codec) => codec.name === name));
    if (missing !== undefined) {
      const advice =
        'Keep the reflex that provides it in reflexes.json, with the same key if it has one, until that mail has gone, dead letters and stored replies too.';
      throw new ReflexError('INVALID_CONFIG', `stored mail needs the codec "${missing}". ${advice}`);
    }
  }

  async acquire(): Promise<Ownership> {
    const ownership = await this.journal.acquire();
    try {
      await this.journal.load('codings', (row, names) =>
        this.#codings.set(row, JSON.parse(utf8.decode(names)) as string[]),
      );
    } catch (error) {
      await this.journal.close();
      throw error;
    }
    return ownership;
  }

  async load(
    table: Exclude<Table, 'bodies'>,
    visit: (key: string, value: Uint8Array) => void,
    skip?: (key: string, cause: Unreadable) => void,
  ): Promise<void> {
    if (![...this.#codings.keys()].some((row) => row.startsWith(`${table}/`)))
      return this.journal.load(table, visit, skip);
    const rows: [string, Uint8Array][] = [];
    await this.journal.load(table, (key, value) => rows.push([key, new Uint8Array(value)]), skip);
    for (const [key, value] of rows) {
      const decoded = await decode(value, this.#codings.get(`${table}/${key}`), this.#codecs);
      if (!(decoded instanceof Unreadable)) visit(key, decoded);
      else if (skip) skip(key, decoded);
      else throw new ReflexError('STORE_FAILED', `the stored row "${table}/${key}" ${decoded.reason}. It is kept.`);
    }
  }

  scan(table: Table, range: KeyRange): Promise<StoredRow[]> {
    return this.journal.scan(table, range);
  }

  read(table: Table, keys: readonly string[]): Promise<(Uint8Array | Unreadable | undefined)[]> {
    return this.journal.read(table, keys);
  }

  async readBodies(keys: readonly string[]): Promise<(Uint8Array | Unreadable | undefined)[]> {
    const codings = keys.map((key) => this.#codings.get(`bodies/${key}`));
    // Taken now: during the read a row may be deleted, and then its codec dropped.
    const codecs = this.#codecs;
    const rows = await this.journal.readBodies(keys);
    return Promise.all(
      rows.map(async (row, index) => (row instanceof Uint8Array ? decode(row, codings[index], codecs) : row)),
    );
  }

  commit(batch: readonly Change[], epoch: number): Promise<void> {
    return this.#codecs.length === 0 ? this.journal.commit(batch, epoch) : this.#commitCoded(batch, epoch);
  }

  room(): Promise<number> {
    return this.journal.room();
  }

  close(): Promise<void> {
    return this.journal.close();
  }

  async #commitCoded(batch: readonly Change[], epoch: number): Promise<void> {
    const codecs = this.#codecs;
    const rows = await Promise.all(batch.map((change) => encode(change, codecs)));
    // A reload meanwhile may have dropped a codec that these rows went through.
    if (codecs !== this.#codecs) return this.commit(batch, epoch);
    this.#writing = rows.map(({ names }) => names);
    try {
      const recoded = rows.filter(({ row, names }) => names.length > 0 || this.#codings.has(row));
      const codings = recoded.map(({ row, names }): Change => ({
        table: 'codings',
        key: row,
        value: names.length > 0 ? Buffer.from(JSON.stringify(names)) : undefined,
      }));
      await this.journal.commit([...rows.map(({ change }) => change), ...codings], epoch);
      for (const { row, names } of recoded) {
        if (names.length > 0) this.#codings.set(row, names);
        else this.#codings.delete(row);
      }
    } finally {
      this.#writing = [];
    }
  }
}

async function decode(bytes: Uint8Array, names: readonly string[] | undefined, codecs: readonly RowCodec[]) {
  for (const name of names?.toReversed() ?? []) {
    try {
      bytes = await codecs.find((codec) => codec.name === name)!.decode(bytes);
    } catch (error) {
      return new Unreadable(`cannot be decoded by the codec "${name}" (${messageOf(error)})`, true);
    }
  }
  return bytes;
}

async function encode({ table, key, value, holdsBodies }: Change, codecs: readonly RowCodec[]) {
  const names: string[] = [];
  for (const codec of holdsBodies && value !== undefined ? codecs : []) {
    const encoded = await codec.encode(value!);
    if (encoded !== undefined) names.push(codec.name);
    value = encoded ?? value;
  }
  return { row: `${table}/${key}`, names, change: { table, key, value, holdsBodies } };
}
