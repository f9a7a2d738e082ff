// From the many partitions of a cluster to the one of an embedded store.
import { createHash } from 'node:crypto';
import type { BodiesRow } from '../core/persistence/damage.js';
import { nameIn } from '../store/dated-keys.js';
import type { Copier } from './copier.js';
import type { LaneMerger } from './lanes.js';
import { entryOf, envelopesOf, type Letter, lettersOf, recordOf, repliesOf, segmentsOf } from './mail.js';
import type { StoredPartition, Row } from './stored-partition.js';

const ONLY = [0];

/** A message's position in the order of arrival. */
interface Arrival {
  rank: number;
  at: number;
}

/** Copies all but the reflexes' storage. Resolves to the number of messages. */
export async function merge(partitions: StoredPartition[], lanes: LaneMerger, copier: Copier): Promise<number> {
  for (const part of partitions) for (const row of await part.rows('lanes')) lanes.addMark(row);
  /** The partition that has the message of an idempotency key. */
  const holders = new Map<string, StoredPartition>();
  const messages = await mergeMail(partitions, copier, (letter, part) => {
    lanes.addLetter(letter);
    if (letter.details?.idempotencyKey !== undefined) holders.set(letter.details.idempotencyKey, part);
  });
  for (const row of lanes.rows()) await copier.put(ONLY, 'lanes', row);
  await mergeKeys(partitions, holders, copier);

  for (const table of ['services', 'pauses', 'sessions', 'results'] as const) {
    // The first partition is the common one, whose word on a registration counts.
    const seen = new Set<string>();
    for (const part of partitions) {
      const rows = (await part.rows(table)).filter(({ key }) => !seen.has(key) && seen.add(key));
      for (const row of rows) await copier.put(ONLY, table, row);
      if (table !== 'results') continue;
      for await (const [, reply] of part.bodies(repliesOf(rows))) await copier.put(ONLY, 'bodies', reply);
    }
  }
  return messages;
}

async function mergeMail(
  partitions: StoredPartition[],
  copier: Copier,
  visit: (letter: Letter, part: StoredPartition) => void,
): Promise<number> {
  /** By the digest of their bodies, so that the shares of a segment that was split are one again. */
  const segments = new Map<string, BodiesRow & { shares: [Row, Arrival[]][] }>();
  const orders: Arrival[][] = [];
  for (const part of partitions) {
    const order: Arrival[] = [];
    for await (const [{ bytes, checksum, row }, bodies] of part.bodies(segmentsOf(await part.rows('envelopes')))) {
      const digest = digestOf(bodies);
      if (!segments.has(digest)) {
        const key = `${segments.size + 1}`.padStart(16, '0');
        segments.set(digest, { key, bytes, checksum, shares: [] });
        await copier.put(ONLY, 'bodies', { ...bodies, key });
      }
      const letters = lettersOf(row);
      const arrivals = letters.map(({ rank, acceptedAt }) => ({ rank, at: acceptedAt }));
      for (const letter of letters) visit(letter, part);
      segments.get(digest)!.shares.push([row, arrivals]);
      order.push(...arrivals);
    }
    orders.push(order);
  }
  const messages = rerank(orders);
  for (const { shares, ...segment } of segments.values()) {
    const letters = shares.flatMap(([row, arrivals]) =>
      lettersOf(row).map((letter, index) => ({ ...letter, rank: arrivals[index]!.rank })),
    );
    await copier.put(ONLY, 'envelopes', envelopesOf(segment, letters));
  }
  return messages;
}

function digestOf({ key, coding, value }: Row): string {
  return createHash('sha256').update(`${key} ${coding?.join()} `).update(value).digest('base64');
}

/** Interleaves the partitions by time, and keeps the order of each whatever its clocks did. Returns the count. */
function rerank(orders: Arrival[][]): number {
  for (const order of orders) {
    let latest = 0;
    for (const arrival of order.sort((a, b) => a.rank - b.rank)) arrival.at = latest = Math.max(latest, arrival.at);
  }
  const all = orders.flat().sort((a, b) => a.at - b.at || a.rank - b.rank);
  for (const [index, arrival] of all.entries()) arrival.rank = index + 1;
  return all.length;
}

/** Of the records of one key, that beside its message counts, or else the newest. A coded one has a reply to give. */
async function mergeKeys(
  partitions: StoredPartition[],
  holders: Map<string, StoredPartition>,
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
