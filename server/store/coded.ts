import { messageOf, ReflexError } from '../../sdk/protocol/errors.js';
import { type Coding, Codings } from './codings.js';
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

interface Commit {
  batch: readonly Change[];
  codings: readonly Coding[];
  ended: Promise<unknown>;
}

/**
 * Passes the rows that hold bodies through the codecs. A row of `codings` names those that each went through, so
 * a store knows which codecs it needs without reading a body.
 */
export class CodedJournal implements Journal {
  #codecs: readonly RowCodec[] = [];
  readonly #codings: Codings;
  /** The coded commit that is under way. */
  #writing: Commit | undefined;
  /** For each read of bodies that is under way, the coded commits that it overlaps. */
  readonly #reads = new Set<Commit[]>();

  constructor(readonly journal: Journal) {
    this.#codings = new Codings(journal);
  }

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
    const needed = new Set([...(this.#writing?.codings.flat() ?? []), ...this.#codings.names]);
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
      await this.#codings.restore();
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
    if (!this.#codings.hasAnyIn(table)) return this.journal.load(table, visit, skip);
    const rows: [string, Uint8Array][] = [];
    await this.journal.load(table, (key, value) => rows.push([key, new Uint8Array(value)]), skip);
    for (const [key, value] of rows) {
      const decoded = await decode(value, this.#codings.of(table, key), this.#codecs);
      if (!(decoded instanceof Unreadable)) visit(key, decoded);
      else if (skip) skip(key, decoded);
      else throw new ReflexError('STORE_FAILED', `the stored row "${table}/${key}" ${decoded.reason}. It is kept.`);
    }
  }

  async scan(table: Table, range: KeyRange): Promise<StoredRow[]> {
    const wasPlain = this.#isPlain;
    const rows = await this.journal.scan(table, range);
    if (table !== 'bodies' || rows.length === 0 || (wasPlain && this.#isPlain)) return rows;
    const values = await this.readBodies(rows.map(({ key }) => key));
    // Some may have been deleted between the two reads.
    const left = rows.flatMap(({ key }, at) => (values[at] === undefined ? [] : { key, value: values[at] }));
    return left.length > 0 ? left : this.scan(table, range);
  }

  read(table: Table, keys: readonly string[]): Promise<(Uint8Array | Unreadable | undefined)[]> {
    return this.journal.read(table, keys);
  }

  async readBodies(keys: readonly string[]): Promise<(Uint8Array | Unreadable | undefined)[]> {
    const overlapping = this.#writing === undefined ? [] : [this.#writing];
    // Taken now: during the read a row may be deleted, and then its codec dropped.
    const codecs = this.#codecs;
    this.#reads.add(overlapping);
    const [rows, codings] = await Promise.all([this.journal.readBodies(keys), this.#codings.ofBodies(keys)]).finally(
      () => this.#reads.delete(overlapping),
    );
    // A row and its coding are two reads, and a commit that rewrote both may have come between them.
    const rewrite = overlapping.findLast(({ batch }) => changesBodies(batch, keys));
    if (rewrite !== undefined) return rewrite.ended.then(() => this.readBodies(keys));
    return Promise.all(
      rows.map(async (row, at) => (row instanceof Uint8Array ? decode(row, codings[at]!, codecs) : row)),
    );
  }

  commit(batch: readonly Change[], epoch: number): Promise<void> {
    return this.#isPlain ? this.journal.commit(batch, epoch) : this.#commitCoded(batch, epoch);
  }

  room(): Promise<number> {
    return this.journal.room();
  }

  close(): Promise<void> {
    return this.journal.close();
  }

  get #isPlain(): boolean {
    return this.#codecs.length === 0 && this.#codings.isEmpty;
  }

  async #commitCoded(batch: readonly Change[], epoch: number): Promise<void> {
    const codecs = this.#codecs;
    const rows = await Promise.all(batch.map((change) => encode(change, codecs)));
    const codings = rows.map(({ names }) => names);
    const [changes, saved] = await this.#codings.changesFor(batch, codings);
    // A reload meanwhile may have dropped a codec that these rows went through.
    if (codecs !== this.#codecs) return this.commit(batch, epoch);
    const written = this.journal
      .commit([...rows.map(({ change }) => change), ...changes], epoch)
      .then(saved)
      .finally(() => (this.#writing = undefined));
    this.#writing = { batch, codings, ended: written.catch(() => {}) };
    for (const overlapping of this.#reads) overlapping.push(this.#writing);
    return written;
  }
}

function changesBodies(batch: readonly Change[], keys: readonly string[]): boolean {
  const wanted = new Set(keys);
  return batch.some(({ table, key }) => table === 'bodies' && wanted.has(key));
}

async function decode(bytes: Uint8Array, coding: Coding | Unreadable, codecs: readonly RowCodec[]) {
  if (coding instanceof Unreadable) return coding;
  for (const name of coding.toReversed()) {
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
  return { names, change: { table, key, value, holdsBodies } };
}
