import { clockLead } from '../../../../sdk/base/time.js';
import type { Failure } from '../../../../sdk/protocol/errors.js';
import { pack } from '../../../../sdk/protocol/frames.js';
import type { Committer } from '../../../store/committer.js';
import { type Change, keyAfter } from '../../../store/journal.js';
import type { DamagedRows } from '../../persistence/damage.js';
import { endedRowsOf, keysOf } from './job-index.js';
import {
  decodeListing,
  keyAt,
  type Listing,
  LISTING_KEYS,
  listingRow,
  listingsOf,
  type NewListing,
  sum,
  timeIn,
  type Totals,
  totalsRow,
} from './listings.js';
import type { Result } from './result.js';

const SPAN_MS = 1000;
const SCAN_ROWS = 1000;

/** A row of the index. One that is damaged has no listing. */
export interface IndexRow {
  key: string;
  listing: Listing | undefined;
}

interface Deps {
  readonly committer: Committer;
  readonly damaged: DamagedRows;
}

/** The stored results in the order that they expire, and how many they are. It changes in the commits that they do. */
export class ExpiryIndex {
  /** What stored times are behind `now()`. */
  readonly clockLead = clockLead();
  totals: Totals = { count: 0, bytes: 0 };
  /** Results that are to be listed again. */
  #postponed: Result[] = [];
  #hasRemovals = false;
  /** Once a row is lost, the store is left without totals, so that the next start builds the index anew. */
  #hasLostRow = false;
  #lastSerial = 0;

  constructor(
    readonly deps: Deps,
    readonly onListed: (dueAt: number) => void,
  ) {}

  rowsOf(listing: NewListing): Change[] {
    const unique = () => `${this.deps.committer.epoch}.${++this.#lastSerial}`;
    const jobRows = endedRowsOf(listing.results).flatMap((row): Change[] => {
      const value = pack(row).toBytes();
      return keysOf(row, Math.max(...row.times), unique()).map((key) => ({ table: 'times', key, value }));
    });
    const time = keyAt(Math.ceil(listing.dueAt - this.clockLead));
    const jobKeys = jobRows.map(({ key }) => key);
    return [listingRow(`${time}.${unique()}`, listing, jobKeys), ...jobRows];
  }

  /** For the commit that writes `results`. */
  contribute(batch: Change[], results: readonly Result[]): (error: Failure | undefined) => void {
    const [postponed, hasRemovals] = [this.#postponed, this.#hasRemovals];
    if (results.length === 0 && !hasRemovals) return () => {};
    this.#postponed = [];
    this.#hasRemovals = false;
    const listings = listingsOf(results.concat(postponed), SPAN_MS);
    const totals = sum(this.totals, listings);
    for (const listing of listings) batch.push(...this.rowsOf(listing));
    batch.push(totalsRow(totals.count > 0 && !this.#hasLostRow ? totals : undefined));
    return (error) => {
      if (error !== undefined) {
        this.#postponed = this.#postponed.concat(postponed);
        this.#hasRemovals ||= hasRemovals;
        return;
      }
      this.totals = sum(this.totals, listings);
      for (const { dueAt } of listings) this.onListed(dueAt);
    };
  }

  /** Deletes rows, and lists `postponed` again in the same commit. */
  remove(rows: readonly IndexRow[], postponed: readonly Result[]): void {
    for (const { key, listing } of rows) {
      for (const row of [key, ...(listing?.jobRows ?? [])]) this.deps.committer.put('times', row, undefined);
      if (listing === undefined) this.#hasLostRow = true;
      else this.totals = sum(this.totals, [listing], -1);
    }
    this.#postponed = this.#postponed.concat(postponed);
    this.#hasRemovals = true;
  }

  /** The rows on disk that are due by `time`, soonest first. */
  async *due(time: number): AsyncGenerator<IndexRow> {
    const { committer, damaged } = this.deps;
    const to = keyAt(time - this.clockLead + 1);
    for (let { from } = LISTING_KEYS; ;) {
      const rows = await committer.journal.scan('times', { from, to, limit: SCAN_ROWS });
      if (rows.length === 0) return;
      for (const { key, value } of rows)
        yield { key, listing: damaged.parse('times', key, value, (bytes) => decodeListing(bytes, this.#dueAt(key))) };
      from = keyAfter(rows.at(-1)!.key);
    }
  }

  async firstDueAt(): Promise<number> {
    const [first] = await this.deps.committer.journal.scan('times', { ...LISTING_KEYS, limit: 1 });
    return first === undefined ? Infinity : this.#dueAt(first.key);
  }

  /** A damaged key may hold no time. */
  #dueAt(key: string): number {
    return (timeIn(key) || 0) + this.clockLead;
  }
}
