// The rows of the index of results. The one in `totals` is always the sum of those in `times`.
import { Span } from '../../../../sdk/protocol/bytes.js';
import { pack, unpack } from '../../../../sdk/protocol/frames.js';
import { type Change, keyAfterAll, sortable } from '../../../store/journal.js';
import { costOf, type Result } from './result.js';

export const TOTALS_KEY = 'results';
const PREFIX = 'results ';
export const LISTING_KEYS = { from: PREFIX, to: keyAfterAll(PREFIX) };
const MAX_IDS = 1000;

/** Results that expire at about the same time. It may still name one that has been forgotten. */
export interface Listing {
  ids: string[];
  bytes: number;
  /** When the last of them expires. On disk it is in the key. */
  dueAt: number;
  /** The keys of the rows that list the same results for `jobs()`, and are deleted with it. */
  jobRows?: string[];
}

/** One that is yet to be written. */
export interface NewListing extends Listing {
  results: Result[];
}

export interface Totals {
  count: number;
  bytes: number;
  /** While the index is being built: the first key of `results` that it lacks. */
  resumeAt?: string;
}

/** Groups results by the span of `spanMs` in which they expire. */
export function listingsOf(results: readonly Result[], spanMs: number): NewListing[] {
  const listings: NewListing[] = [];
  const bySpan = new Map<number, NewListing>();
  for (const result of results) {
    const span = Math.floor(result.expiresAt / spanMs);
    let listing = bySpan.get(span);
    if (listing === undefined || listing.ids.length === MAX_IDS) {
      listings.push((listing = { ids: [], bytes: 0, dueAt: 0, results: [] }));
      bySpan.set(span, listing);
    }
    listing.ids.push(result.id);
    listing.results.push(result);
    listing.bytes += costOf(result);
    listing.dueAt = Math.max(listing.dueAt, result.expiresAt);
  }
  return listings;
}

export function sum({ count, bytes }: Totals, listings: readonly Listing[], step: 1 | -1 = 1): Totals {
  for (const listing of listings) {
    count += step * listing.ids.length;
    bytes += step * listing.bytes;
  }
  return { count, bytes };
}

/** Sorts before the key of every listing that is due at `time` or later. */
export const keyAt = (time: number): string => PREFIX + sortable(time);

export const timeIn = (key: string): number => parseInt(key.slice(PREFIX.length), 36);

export function listingRow(key: string, { ids, bytes }: Listing, jobRows: string[]): Change {
  return { table: 'times', key, value: pack({ ids, bytes, jobRows }).toBytes() };
}

export function totalsRow(totals: Totals | undefined): Change {
  return { table: 'totals', key: TOTALS_KEY, value: totals && pack(totals).toBytes() };
}

export function decodeListing(value: Uint8Array, dueAt: number): Listing {
  const { ids, bytes, jobRows } = unpack(Span.of(value)) as Listing;
  if (!ids.every((id) => typeof id === 'string') || typeof bytes !== 'number') throw new Error('it lists no results');
  return { ids, bytes, dueAt, jobRows };
}

export function decodeTotals(value: Uint8Array): Totals {
  const { count, bytes, resumeAt } = unpack(Span.of(value)) as Totals;
  if (typeof count !== 'number' || typeof bytes !== 'number') throw new Error('it has no totals');
  return { count, bytes, resumeAt };
}
