// From the many partitions of a cluster to the one of an embedded store.
import { createHash } from 'node:crypto';
import { segmentKey } from '../core/model/segment.js';
import type { BodiesRow } from '../core/persistence/damage.js';
import { nameIn } from '../store/dated-keys.js';
import type { Copier } from './copier.js';
import type { LaneMerger } from './lanes.js';
import { entryOf, envelopesOf, type Letter, lettersOf, recordOf, rowOf, segmentsOf } from './mail.js';
import { pagesOf, PageWriter } from './pages.js';
import { Ranks } from './ranks.js';
import type { StoredPartition, Row } from './stored-partition.js';

const ONLY = [0];

/** A partition of the source, with the new ranks of its mail. */
type Ranked = [StoredPartition, Ranks];

/** Copies all but the reflexes' storage. Resolves to the number of messages. */
export async function merge(partitions: StoredPartition[], lanes: LaneMerger, copier: Copier): Promise<number> {
  /** For each idempotency key, the partition that has its message. */
  const holders = new Map<string, StoredPartition | undefined>();
  for (const part of partitions) {
    for (const row of await part.rows('lanes')) lanes.addMark(row);
    for (const { key } of await part.rows('idempotency')) holders.set(nameIn(key), undefined);
  }
  let messages = 0;
  const ranked = await survey(partitions, (letter, part) => {
    const key = letter.details?.idempotencyKey;
    messages++;
    lanes.addLetter(letter);
    if (key !== undefined && holders.has(key)) holders.set(key, part);
  });
  // Segments and runs are numbered in each partition, so all get new keys.
  let lastKey = 0;
  const newKey = () => segmentKey(++lastKey);
  await mergeEnvelopes(ranked, newKey, copier);
  await mergePages(ranked, newKey, copier);
  for (const row of lanes.rows()) await copier.put(ONLY, 'lanes', row);
  await mergeKeys(partitions, holders, copier);

  for (const table of ['services', 'pauses', 'sessions'] as const) {
    // The first partition is the common one, whose word on a registration counts.
    const seen = new Set<string>();
    for (const part of partitions)
      for (const row of await part.rows(table))
        if (!seen.has(row.key) && seen.add(row.key)) await copier.put(ONLY, table, row);
  }
  for (const part of partitions)
    for await (const rows of part.batches('results'))
      await copier.putResults(part, await copier.missing(rows), () => 0);
  return messages;
}

/** Visits all the mail, and puts it in one order. */
async function survey(
  partitions: StoredPartition[],
  visit: (letter: Letter, part: StoredPartition) => void,
): Promise<Ranked[]> {
  const ranked = partitions.map((part): Ranked => [part, new Ranks()]);
  for (const [part, ranks] of ranked) {
    for (const table of ['envelopes', 'pages'] as const) {
      for await (const rows of part.batches(table)) {
        for (const row of rows) {
          for (const letter of lettersOf(row)) {
            ranks.add(letter, table === 'pages');
            visit(letter, part);
          }
        }
      }
    }
  }
  Ranks.interleave(ranked.map(([, ranks]) => ranks));
  return ranked;
}

async function mergeEnvelopes(ranked: Ranked[], newKey: () => string, copier: Copier): Promise<void> {
  /** By the digest of their bodies, so that the shares of a segment that was split are one again. */
  const segments = new Map<string, BodiesRow & { shares: [Row, Ranks][] }>();
  for (const [part, ranks] of ranked) {
    for await (const [{ bytes, checksum, row }, bodies] of part.bodies(segmentsOf(await part.rows('envelopes')))) {
      const segment = entryOf(segments, digestOf(bodies), () => ({ key: newKey(), bytes, checksum, shares: [] }));
      if (segment.shares.push([row, ranks]) === 1) await copier.put(ONLY, 'bodies', { ...bodies, key: segment.key });
    }
  }
  for (const { shares, ...segment } of segments.values()) {
    const letters = shares.flatMap(([row, ranks]) => reranked(lettersOf(row), ranks));
    await copier.put(ONLY, 'envelopes', rowOf(segment.key, envelopesOf(segment, letters)));
  }
}

/** Runs stay apart, since a queue or a namespace may have any number. */
async function mergePages(ranked: Ranked[], newKey: () => string, copier: Copier): Promise<void> {
  const writer = new PageWriter(copier);
  for (const [part, ranks] of ranked) {
    const runs = new Map<string, string>();
    for await (const { run, record, letters, bodies } of pagesOf(part)) {
      const page = envelopesOf(record, reranked(letters, ranks));
      await writer.put(0, entryOf(runs, run, newKey), page, { ...bodies, key: newKey() });
    }
  }
  await writer.finish();
}

function reranked(letters: Letter[], ranks: Ranks): Letter[] {
  return letters.map((letter) => ({ ...letter, rank: ranks.of(letter.rank) }));
}

function digestOf({ key, coding, value }: Row): string {
  return createHash('sha256').update(`${key} ${coding?.join()} `).update(value).digest('base64');
}

/** Of the records of one key, that beside its message counts, or else the newest. A coded one has a reply to give. */
async function mergeKeys(
  partitions: StoredPartition[],
  holders: Map<string, StoredPartition | undefined>,
  copier: Copier,
): Promise<void> {
  const best = new Map<string, { row: Row; weight: number }>();
  for (const part of partitions) {
    for (const row of await part.rows('idempotency')) {
      const expiresAt = row.coding ? Number.MAX_VALUE : recordOf<{ expiresAt: number }>(row).expiresAt;
      const key = nameIn(row.key);
      const weight = holders.get(key) === part ? Infinity : expiresAt;
      if (weight > entryOf(best, key, () => ({ row, weight })).weight) best.set(key, { row, weight });
    }
  }
  for (const { row } of best.values()) await copier.put(ONLY, 'idempotency', row);
}
