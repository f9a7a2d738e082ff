import { createHash } from 'node:crypto';
import { ReflexError } from '../../sdk/protocol/errors.js';
import { CodecCounts, type Coding, COUNTS_KEY, parseCoding } from '../store/codings.js';
import { type Change, keyAfterAll, type Table, tables } from '../store/journal.js';
import { ROWS_PREFIX } from '../store/room-keys.js';
import { entryOf, lettersOf, repliesOf, segmentsOf } from './mail.js';
import { BATCH_BYTES, BATCH_ROWS, type StoredPartition, type Row } from './stored-partition.js';
import type { TargetStore } from './stores.js';

export type Destination = number | 'shared';
export type OnProgress = (step: 'Copying' | 'Verifying', rows: number, bytes: number) => void;

/** A count and a checksum of rows, in whatever order they come. */
class Tally {
  rows = 0;
  bytes = 0;
  #sum = 0n;

  add(destination: Destination, table: Table, { key, value, coding }: Row): void {
    const heading = JSON.stringify([destination, table, key, coding && Buffer.from(coding).toString()]);
    this.#sum += BigInt(`0x${createHash('sha256').update(heading).update(value).digest('hex')}`);
    this.rows++;
    this.bytes += value.length;
  }

  get checksum(): string {
    return BigInt.asUintN(128, this.#sum).toString(16).padStart(32, '0');
  }
}

/** Writes rows to a target in batches, and then proves that it has those and no others. */
export class Copier {
  readonly written = new Tally();
  readonly #batches = new Map<StoredPartition, Change[]>();
  readonly #codecCounts = new Map<Destination, CodecCounts>();
  #pending = { rows: 0, bytes: 0 };

  constructor(
    readonly target: TargetStore,
    readonly onProgress: OnProgress,
  ) {}

  async put(destinations: Iterable<Destination>, table: Table, row: Row): Promise<void> {
    const { key, value, coding } = row;
    for (const destination of destinations) {
      const part = destination === 'shared' ? this.target.shared : this.target.partitions[destination]!;
      const batch = this.#batches.get(part) ?? [];
      this.#batches.set(part, batch);
      batch.push({ table, key, value });
      if (coding !== undefined) batch.push({ table: 'codings', key: `${table}/${key}`, value: coding });
      if (coding !== undefined && table === 'bodies')
        entryOf(this.#codecCounts, destination, () => new CodecCounts()).add(parseCoding(coding) as Coding);
      this.written.add(destination, table, row);
      this.#pending.bytes += value.length;
      if (++this.#pending.rows >= BATCH_ROWS || this.#pending.bytes >= BATCH_BYTES) await this.#flush();
    }
  }

  /** Copies results with their replies, each to the partition that is given for its id. */
  async putResults(source: StoredPartition, results: Row[], partitionOf: (id: string) => number): Promise<void> {
    for (const row of results) await this.put([partitionOf(row.key)], 'results', row);
    for await (const [{ id }, reply] of source.bodies(repliesOf(results)))
      await this.put([partitionOf(id)], 'bodies', reply);
  }

  /** Those of `results` that no partition has been given. It asks the target, so that memory need not list them. */
  async missing(results: Row[]): Promise<Row[]> {
    await this.#flush();
    const byId = new Map(results.map((row) => [row.key, row]));
    for (const part of this.target.partitions)
      for (const { key } of await part.find('results', [...byId.keys()])) byId.delete(key);
    return [...byId.values()];
  }

  /** Ends the copy. Throws unless the target reads back as it was written, and has this many messages. */
  async verify(messages: number): Promise<void> {
    for (const [destination, counts] of this.#codecCounts)
      await this.put([destination], 'totals', { key: COUNTS_KEY, value: counts.toBytes()! });
    await this.#flush();
    const read = new Tally();
    const note = (destination: Destination, table: Table, row: Row) => {
      read.add(destination, table, row);
      this.onProgress('Verifying', read.rows, read.bytes);
    };
    let found = 0;
    for (const row of await this.target.shared.rows('storage')) note('shared', 'storage', row);
    for (const [destination, part] of this.target.partitions.entries()) {
      for await (const rows of part.batches('bodies', { from: ROWS_PREFIX, to: keyAfterAll(ROWS_PREFIX) }))
        for (const row of rows) note(destination, 'bodies', row);
      for (const table of tables) {
        if (table === 'bodies' || table === 'codings' || table === 'storage') continue;
        const holdsMail = table === 'envelopes' || table === 'pages';
        for await (const rows of part.batches(table)) {
          for (const row of rows) note(destination, table, row);
          if (holdsMail) for (const row of rows) found += lettersOf(row).length;
          const bodies = holdsMail ? segmentsOf(rows) : table === 'results' ? repliesOf(rows) : [];
          for await (const [, row] of part.bodies<{ key: string; bytes: number }>(bodies))
            note(destination, 'bodies', row);
        }
      }
    }
    const [expected, actual] = [describe(messages, this.written), describe(found, read)];
    if (actual === expected) return;
    const difference = `it should have ${expected}, and has ${actual}`;
    throw new ReflexError('STORE_FAILED', `The copy in ${this.target.label} is discarded: ${difference}.`);
  }

  async #flush(): Promise<void> {
    for (const [{ journal, epoch }, batch] of this.#batches) await journal.commit(batch, epoch);
    this.#batches.clear();
    this.#pending = { rows: 0, bytes: 0 };
    this.onProgress('Copying', this.written.rows, this.written.bytes);
  }
}

function describe(messages: number, { rows, checksum }: Tally): string {
  return `${messages} messages in ${rows} rows with the checksum ${checksum}`;
}
