import { ReflexError } from '../../sdk/protocol/errors.js';
import { type BodiesRow, verified } from '../core/persistence/damage.js';
import { parseCoding } from '../store/codings.js';
import {
  type Journal,
  type KeyRange,
  rowName,
  scanAll,
  type StoredRow,
  type Table,
  Unreadable,
} from '../store/journal.js';

/** A row as it is on disk. With a `coding` it has been through codecs, and cannot be read here. */
export interface Row {
  key: string;
  value: Uint8Array;
  coding?: Uint8Array;
  /** Where it was read, for errors. */
  table?: Table;
}

export const BATCH_BYTES = 4 * 1024 * 1024;
export const BATCH_ROWS = 1000;

export function damaged(row: string, reason: string): ReflexError {
  const advice = 'Serve the store and purge its DAMAGED dead letters, or restore a backup. Then migrate again.';
  return new ReflexError('STORE_FAILED', `the store is damaged: its row "${row}" ${reason}. ${advice}`);
}

/** One journal of a store, read without its codecs. */
export class StoredPartition {
  constructor(
    readonly journal: Journal,
    readonly epoch: number,
  ) {}

  /** All of a table that a server holds in memory too. */
  async rows(table: Exclude<Table, 'bodies'>): Promise<Row[]> {
    const rows: StoredRow[] = [];
    await this.journal.load(table, (key, value) => rows.push({ key, value: new Uint8Array(value) }));
    return this.#withCodings(table, rows);
  }

  /** A table of any size, or a range of its keys. */
  async *batches(table: Table, { from, to }: Partial<KeyRange> = {}): AsyncGenerator<Row[]> {
    for await (const rows of scanAll(this.journal, table, from, to)) yield this.#withCodings(table, rows);
  }

  /** The rows that there are for these keys. */
  async find(table: Exclude<Table, 'bodies'>, keys: readonly string[]): Promise<Row[]> {
    const values = keys.length === 0 ? [] : await this.journal.read(table, keys);
    return this.#withCodings(
      table,
      keys.flatMap((key, at) => (values[at] ? { key, value: values[at] } : [])),
    );
  }

  /** The row of `bodies` for each of `wanted`, with only a batch of them in memory. */
  async *bodies<T extends BodiesRow>(wanted: Iterable<T>): AsyncGenerator<[T, Row]> {
    for (const batch of batchesOf(wanted)) {
      const keys = batch.map(({ key }) => key);
      const [values, codings] = [await this.journal.readBodies(keys), await this.#codings('bodies', keys)];
      for (const [index, one] of batch.entries()) {
        const [{ key }, read, coding] = [one, values[index], codings[index]];
        // A coded row cannot be checked here. Its checksum goes with it, for the server that decodes it.
        yield [one, { key, value: sound('bodies', key, coding && read ? read : verified(one, read)), coding }];
      }
    }
  }

  async #withCodings(table: Table, rows: StoredRow[]): Promise<Row[]> {
    const codings = await this.#codings(
      table,
      rows.map(({ key }) => key),
    );
    return rows.map(({ key, value }, at) => ({ table, key, value: sound(table, key, value), coding: codings[at] }));
  }

  async #codings(table: Table, keys: string[]): Promise<(Uint8Array | undefined)[]> {
    const rows = keys.map((key) => rowName(table, key));
    const values = rows.length === 0 ? [] : await this.journal.read('codings', rows);
    return values.map((value, at) => {
      sound(table, keys[at]!, parseCoding(value));
      return value as Uint8Array | undefined;
    });
  }
}

function sound<T>(table: Table, key: string, value: T | Unreadable): T {
  if (value instanceof Unreadable) throw damaged(rowName(table, key), value.reason);
  return value;
}

function* batchesOf<T extends { bytes: number }>(items: Iterable<T>): Generator<T[]> {
  let [batch, bytes] = [[] as T[], 0];
  for (const item of items) {
    if (batch.push(item) < BATCH_ROWS && (bytes += item.bytes) < BATCH_BYTES) continue;
    yield batch;
    [batch, bytes] = [[], 0];
  }
  if (batch.length > 0) yield batch;
}
