import { now } from '../../../../sdk/base/time.js';
import type { Committer } from '../../../store/committer.js';
import { type Change, keyAfter, keyAfterAll, scanAll, type StoredRow } from '../../../store/journal.js';
import type { Runtime } from '../../model/runtime.js';
import type { DamagedRows } from '../../persistence/damage.js';
import type { ExpiryIndex } from './expiry-index.js';
import { ENDED_KEYS } from './job-index.js';
import { decodeTotals, LISTING_KEYS, listingsOf, sum, type Totals, TOTALS_KEY, totalsRow } from './listings.js';
import { decodeResult, HELD, type Result } from './result.js';

const SLICE_ROWS = 1000;
/** Wide, since results are read in the order of their ids, and those of one slice may expire far apart. */
const SPAN_MS = 60_000;
const PROGRESS_MS = 2000;

interface Deps extends Runtime {
  readonly committer: Committer;
  readonly damaged: DamagedRows;
}

/**
 * Reads the totals. Without them the index is built from the results: those of format 1, those that `migrate` has
 * copied, or after damage. It writes to the journal itself, so it must end before the committer starts.
 */
export async function openIndex(deps: Deps, index: ExpiryIndex): Promise<void> {
  const [value] = await deps.committer.journal.read('totals', [TOTALS_KEY]);
  const stored = deps.damaged.parse('totals', TOTALS_KEY, value, decodeTotals);
  if (stored === undefined) await clear(deps, value !== undefined);
  const totals = stored ?? { count: 0, bytes: 0, resumeAt: '' };
  index.totals = totals.resumeAt === undefined ? totals : await build(deps, index, totals, totals.resumeAt);
}

async function clear(deps: Deps, hasTotals: boolean): Promise<void> {
  if (hasTotals) await commit(deps, [totalsRow(undefined)]);
  for (const { from, to } of [LISTING_KEYS, ENDED_KEYS]) {
    for await (const rows of scanAll(deps.committer.journal, 'times', from, to)) {
      const deletions = rows.map(({ key }): Change => ({ table: 'times', key }));
      await commit(deps, deletions);
    }
  }
}

/** Each slice is committed with the place of the next, where a start after a kill goes on. */
async function build(deps: Deps, index: ExpiryIndex, totals: Totals, from: string): Promise<Totals> {
  const { committer, log } = deps;
  for (let loggedAt = 0; ;) {
    const rows = await committer.journal.scan('results', { from, to: keyAfterAll(''), limit: SLICE_ROWS });
    if (rows.length === 0) break;
    if (now() - loggedAt >= PROGRESS_MS) {
      log.info({ results: totals.count }, 'indexing the stored results');
      loggedAt = now();
    }
    const results = rows.map((row) => resultIn(deps, row, index.clockLead));
    const listings = listingsOf(
      results.filter(({ expiresAt }) => expiresAt !== HELD),
      SPAN_MS,
    );
    totals = sum(totals, listings);
    from = keyAfter(rows.at(-1)!.key);
    await commit(deps, [...listings.flatMap((one) => index.rowsOf(one)), totalsRow({ ...totals, resumeAt: from })]);
  }
  const { count, bytes } = totals;
  if (from !== '') {
    await commit(deps, [totalsRow({ count, bytes })]);
    log.info({ results: count }, 'the stored results are indexed');
  }
  return { count, bytes };
}

/** A damaged row is kept for as long as any result may be. */
function resultIn({ damaged, limits }: Deps, { key: id, value }: StoredRow, lead: number): Result {
  const result = damaged.parse('results', id, value, (bytes) => decodeResult(id, bytes, lead));
  const expiresAt = now() + limits.resultMs;
  return result ?? { id, namespace: '', expiresAt, size: 0, attempts: 0, acceptedAt: 0, endedAt: 0, saved: true };
}

async function commit({ committer, damaged }: Deps, batch: Change[]): Promise<void> {
  await committer.journal.commit(batch, committer.epoch);
  damaged.contribute(batch)(undefined);
}
