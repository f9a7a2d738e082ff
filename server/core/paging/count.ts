import { setImmediate } from 'node:timers/promises';
import { keyAfter } from '../../store/journal.js';
import type { Copy } from '../model/copy.js';
import type { Filter } from '../model/filter.js';
import type { Message } from '../model/message.js';
import { type PagedRun, parsePageKey } from '../model/paged-run.js';
import type { SegmentReader } from '../persistence/segment-reader.js';
import type { PagedRuns } from './runs.js';

const PAGES_AT_ONCE = 8;

/** Counts the matches in memory and in the runs, and brings nothing into memory. */
export async function countMatches(
  { reader, runs }: { readonly reader: SegmentReader; readonly runs: PagedRuns },
  among: readonly PagedRun[],
  filter: Filter,
  inMemory: () => Copy[],
): Promise<number> {
  // Mail may be paged out or in meanwhile, and must count once.
  const first = inMemory();
  const [countedIds, countedSegments] = [
    new Set(first.map(({ message }) => message.id)),
    new Set<string | undefined>(),
  ];
  const isNew = ({ id }: Message) => !countedIds.has(id);
  let count = first.length;
  for (const run of among) {
    for (let from = run.record.first; from !== undefined;) {
      const start = from;
      const pages = await runs.exclusively(run, () => runs.pages(run.id, start, PAGES_AT_ONCE));
      for (const { key, record } of pages) {
        if (record === undefined) continue;
        const segment = reader.read(parsePageKey(key).segment, record);
        reader.discard(segment);
        countedSegments.add(segment.key);
        const copies = segment.messages.filter(isNew).flatMap((message) => message.copies());
        count += copies.filter((copy) => filter.matches(copy)).length;
      }
      from = pages.length === 0 ? undefined : keyAfter(pages.at(-1)!.key);
      // LMDB answers without a turn of the event loop.
      await setImmediate();
    }
  }
  return (
    count + inMemory().filter(({ message }) => isNew(message) && !countedSegments.has(message.segment?.key)).length
  );
}
