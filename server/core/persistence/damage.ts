import { setTimeout as sleep } from 'node:timers/promises';
import { crc32 } from 'node:zlib';
import { failure, type Failure, messageOf } from '../../../sdk/protocol/errors.js';
import type { Committer, Contributor } from '../../store/committer.js';
import { type Change, type KeyRange, rowName, type StoredRow, type Table, Unreadable } from '../../store/journal.js';

/** A row of `bodies`, as the row that points to it describes it. */
export interface BodiesRow {
  key: string;
  bytes: number;
  /** Of its bytes before any codec. There is none if the store has checksums of its own. */
  checksum?: number;
}

export interface Scanned<T> extends StoredRow {
  record: T | undefined;
}

/** The waits before a row is read again, since a codec may fail only for a moment. */
const CODEC_RETRY_MS = [200, 1000];

/** Reads rows that may be damaged, and keeps count of those that are. They stay on disk. */
export class DamagedRows implements Contributor {
  readonly #names = new Set<string>();

  constructor(readonly committer: Committer) {}

  get size(): number {
    return this.#names.size;
  }

  has(table: Table, key: string): boolean {
    return this.#names.has(rowName(table, key));
  }

  checksumOf(bytes: Uint8Array): number | undefined {
    return this.committer.journal.hasChecksums ? undefined : crc32(bytes);
  }

  /**
   * The bytes of each row, or a DAMAGED failure, or nothing for one that has ceased to be `isNeeded` and may have been
   * deleted. Rejects if the store cannot be read for now.
   */
  async readBodies<Row extends BodiesRow>(
    rows: readonly Row[],
    isNeeded: (row: Row) => boolean,
  ): Promise<(Uint8Array | Failure | undefined)[]> {
    const { journal } = this.committer;
    const values = await journal.readBodies(rows.map(({ key }) => key));
    for (const ms of CODEC_RETRY_MS) {
      const again = [...rows.keys()].filter((at) => mayPass(values[at]) && !this.has('bodies', rows[at]!.key));
      if (again.length === 0) break;
      await sleep(ms);
      const reread = await journal.readBodies(again.map((at) => rows[at]!.key));
      for (const [index, at] of again.entries()) values[at] = reread[index];
    }
    return rows.map((row, at) => {
      const value = verified(row, values[at]);
      if (value instanceof Unreadable) return isNeeded(row) ? this.report('bodies', row.key, value) : undefined;
      if (this.size > 0) this.#names.delete(rowName('bodies', row.key));
      return value;
    });
  }

  /** What `parse` makes of a row that has been read. A row that is missing or damaged gives nothing. */
  parse<T>(
    table: Table,
    key: string,
    value: Uint8Array | Unreadable | undefined,
    parse: (value: Uint8Array) => T,
  ): T | undefined {
    const record = value instanceof Uint8Array ? parsed(value, parse) : value;
    if (!(record instanceof Unreadable)) return record;
    this.report(table, key, record);
    return undefined;
  }

  /** Loads a table that the rest can do without a row of. A row is damaged also if `visit` throws. */
  load(
    table: Exclude<Table, 'bodies'>,
    visit: (key: string, value: Uint8Array) => void,
    onDamaged?: (key: string, reason: Failure) => void,
  ): Promise<void> {
    const skip = (key: string, cause: Unreadable) => {
      const reason = this.report(table, key, cause);
      onDamaged?.(key, reason);
    };
    const tryVisit = (key: string, value: Uint8Array) => {
      const result = parsed(value, () => visit(key, value));
      if (result instanceof Unreadable) skip(key, result);
    };
    return this.committer.journal.load(table, tryVisit, skip);
  }

  /** The first rows of a range. One that is damaged has no record. */
  async scan<T>(table: Table, range: KeyRange, parse: (value: Uint8Array) => T): Promise<Scanned<T>[]> {
    const { journal } = this.committer;
    let rows = await journal.scan(table, range);
    for (const ms of CODEC_RETRY_MS) {
      if (!rows.some(({ key, value }) => mayPass(value) && !this.has(table, key))) break;
      await sleep(ms);
      rows = await journal.scan(table, range);
    }
    return rows.map(({ key, value }) => ({ key, value, record: this.parse(table, key, value, parse) }));
  }

  /** Comes last, to see which rows are deleted or written anew. */
  contribute(batch: Change[]): (error: Failure | undefined) => void {
    return (error) => {
      if (error === undefined && this.size > 0)
        for (const row of batch) this.#names.delete(rowName(row.table, row.key));
    };
  }

  report(table: Table, key: string, { reason, byCodec }: Unreadable): Failure {
    const row = rowName(table, key);
    if (!this.#names.has(row)) this.committer.log.error({ row, reason: `it ${reason}` }, 'a stored row is damaged');
    this.#names.add(row);
    const advice = byCodec ? 'It is kept: mend the codec, then try again.' : 'Only a backup may still have it.';
    return failure('DAMAGED', `the stored row "${row}" ${reason}. ${advice}`);
  }
}

function parsed<T>(value: Uint8Array, parse: (value: Uint8Array) => T): T | Unreadable {
  try {
    return parse(value);
  } catch (error) {
    return new Unreadable(`cannot be parsed (${messageOf(error)})`);
  }
}

const mayPass = (value: unknown) => value instanceof Unreadable && value.byCodec;

/** What was read for `row`, unless it is not what was written. */
export function verified(row: BodiesRow, value: Uint8Array | Unreadable | undefined): Uint8Array | Unreadable {
  if (value === undefined) return new Unreadable('is missing');
  if (value instanceof Unreadable) return value;
  if (value.length !== row.bytes) return new Unreadable(`has ${value.length} bytes in place of ${row.bytes}`);
  return row.checksum === undefined || row.checksum === crc32(value) ? value : new Unreadable('fails its checksum');
}
