import { ReflexError } from '../../sdk/protocol/errors.js';
import { type BodiesRow, verified } from '../core/persistence/damage.js';
import { type Journal, type Table, Unreadable } from '../store/journal.js';

/** A row as it is on disk. With a `coding` it has been through codecs, and cannot be read here. */
export interface Row {
  key: string;
  value: Uint8Array;
  coding?: Uint8Array;
}

export const BATCH_BYTES = 4 * 1024 * 1024;
export const BATCH_ROWS = 1000;

export function damaged(row: string, reason: string): ReflexError {
  const advice = 'Serve the store and purge its DAMAGED dead letters, or restore a backup. Then migrate again.';
  return new ReflexError('STORE_FAILED', `the store is damaged: its row "${row}" ${reason}. ${advice}`);
}

/** One journal of a store, read without its codecs. */
export class StoredPartition {
  #codings: Promise<Map<string, Uint8Array>> | undefined;

  constructor(
    readonly journal: Journal,
    readonly epoch: number,
  ) {}

  async rows(table: Exclude<Table, 'bodies'>): Promise<Row[]> {
    const codings = await this.#loadCodings();
    const rows: Row[] = [];
    await this.journal.load(table, (key, value) =>
      rows.push({ key, value: new Uint8Array(value), coding: codings.get(`${table}/${key}`) }),
    );
    return rows;
  }

  /** The row of `bodies` for each of `wanted`, with only a batch of them in memory. */
  async *bodies<T extends BodiesRow>(wanted: Iterable<T>): AsyncGenerator<[T, Row]> {
    const codings = await this.#loadCodings();
    for (const batch of batchesOf(wanted)) {
      const values = await this.journal.readBodies(batch.map(({ key }) => key));
      for (const [index, one] of batch.entries()) {
        const [{ key }, read] = [one, values[index]];
        const coding = codings.get(`bodies/${key}`);
        // A coded row cannot be checked here. Its checksum goes with it, for the server that decodes it.
        const value = coding && read ? read : verified(one, read);
        if (value instanceof Unreadable) throw damaged(`bodies/${key}`, value.reason);
        yield [one, { key, value, coding }];
      }
    }
  }

  #loadCodings(): Promise<Map<string, Uint8Array>> {
    if (this.#codings !== undefined) return this.#codings;
    const codings = new Map<string, Uint8Array>();
    const loading = this.journal.load('codings', (row, names) => codings.set(row, new Uint8Array(names)));
    return (this.#codings = loading.then(() => codings));
  }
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
