import { setImmediate } from 'node:timers/promises';
import { keyAfter } from '../../store/journal.js';
import type { Filter } from '../model/filter.js';
import { type PagedRun, parsePageKey } from '../model/paged-run.js';
import type { SegmentReader } from '../persistence/segment-reader.js';
import type { PagedRuns } from './runs.js';

const PAGES_AT_ONCE = 8;

/** Reads the runs through and brings nothing into memory. Mail that is paged in or out meanwhile may be miscounted. */
export async function countOnDisk(
  { reader, runs }: { readonly reader: SegmentReader; readonly runs: PagedRuns },
  among: readonly PagedRun[],
  filter: Filter,
): Promise<number> {
  let count = 0;
  for (const run of among) {
    for (let from = run.record.first; from !== undefined;) {
      const start = from;
      const pages = await runs.exclusively(run, () => runs.pages(run.id, start, PAGES_AT_ONCE));
      for (const { key, record } of pages) {
        if (record === undefined) continue;
        const segment = reader.read(parsePageKey(key).segment, record);
        reader.discard(segment);
        count += segment.messages.flatMap((message) => message.copies()).filter((copy) => filter.matches(copy)).length;
      }
      from = pages.length === 0 ? undefined : keyAfter(pages.at(-1)!.key);
      // LMDB answers without a turn of the event loop.
      await setImmediate();
    }
  }
  return count;
}
