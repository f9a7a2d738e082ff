// From the one partition of an embedded store to the many of a cluster.
import { crc32 } from 'node:zlib';
import { fieldsOf } from '../../sdk/protocol/profile.js';
import type { Declaration } from '../../sdk/protocol/types.js';
import { COMMON, Placement } from '../cluster/placement.js';
import type { SessionRecord } from '../core/model/sticky-session.js';
import { type LaneCheckpoint, originOf } from '../core/persistence/lane-checkpoints.js';
import type { EnvelopesRecord } from '../core/persistence/records.js';
import { nameIn } from '../store/dated-keys.js';
import type { Copier } from './copier.js';
import { entryOf, envelopesOf, type Letter, lettersOf, recordOf, rowOf, segmentsOf, sendIdOf } from './mail.js';
import { type Page, pagesOf, PageWriter } from './pages.js';
import type { StoredPartition, Row } from './stored-partition.js';

/** For a lane whose own retention is in a coded row: that of a durable outbox. */
const UNKNOWN_RETENTION_MS = 7 * 86_400_000;

/** Where the mail has gone, for the rows that must be with it. It notes nothing for a row that the source lacks. */
class MailLocations {
  readonly keys = new Map<string, number | undefined>();
  readonly sessions = new Map<string, Set<number>>();
  /** By origin and partition. */
  readonly senders = new Map<string, Map<number, Pick<LaneCheckpoint, 'namespace' | 'user' | 'decided'>>>();
  messages = 0;

  static async for(source: StoredPartition): Promise<MailLocations> {
    const mail = new MailLocations();
    for (const { key } of await source.rows('idempotency')) mail.keys.set(nameIn(key), undefined);
    for (const { key } of await source.rows('sessions')) mail.sessions.set(key, new Set());
    for (const { key } of await source.rows('lanes')) mail.senders.set(originOf(key), new Map());
    return mail;
  }

  /** Sorts letters into their partitions. */
  share(letters: Letter[], partitionOf: Placer): Map<number, Letter[]> {
    const shares = new Map<number, Letter[]>();
    for (const letter of letters) {
      const partition = partitionOf(letter);
      entryOf(shares, partition, () => []).push(letter);
      this.#note(letter, partition);
    }
    return shares;
  }

  #note({ route: { origin, namespace, user }, seq, details }: Letter, partition: number): void {
    const { idempotencyKey, session } = details ?? {};
    this.messages++;
    if (idempotencyKey !== undefined && this.keys.has(idempotencyKey)) this.keys.set(idempotencyKey, partition);
    if (session !== undefined) this.sessions.get(session)?.add(partition);
    const marks = this.senders.get(origin);
    if (seq > (marks?.get(partition)?.decided ?? 0)) marks?.set(partition, { namespace, user, decided: seq });
  }
}

type Placer = (letter: Letter) => number;

/** Copies all but the reflexes' storage. Resolves to the number of messages. */
export async function split(source: StoredPartition, placement: Placement, copier: Copier): Promise<number> {
  const everywhere = [...Array(placement.partitions).keys()];
  const mail = await MailLocations.for(source);
  await splitMail(source, placement, mail, copier);
  // Every partition is asked for a result, so one whose job has gone may be in any.
  const spread = new Placement(placement.partitions);
  for await (const rows of source.batches('results'))
    await copier.putResults(source, await copier.missing(rows), (id) => spread.of({ name: id }, ''));
  await splitLanes(source, mail, copier);

  for (const row of await source.rows('pauses')) await copier.put(everywhere, 'pauses', row);
  for (const row of await source.rows('services')) {
    const homes = placement.homesOf(recordOf<{ declaration: Declaration }>(row).declaration);
    await copier.put(new Set([COMMON, ...homes]), 'services', row);
  }
  for (const row of await source.rows('sessions')) {
    const home = placement.of(recordOf<SessionRecord>(row).to, '', true);
    await copier.put(new Set([home, ...(mail.sessions.get(row.key) ?? [])]), 'sessions', row);
  }
  for (const row of await source.rows('idempotency')) {
    // A key is a digest, so once its message has gone nothing tells where a repeat would arrive.
    const partition = mail.keys.get(nameIn(row.key));
    await copier.put(partition === undefined ? everywhere : [partition], 'idempotency', row);
  }
  return mail.messages;
}

async function splitMail(source: StoredPartition, placement: Placement, mail: MailLocations, copier: Copier) {
  const envelopes = await source.rows('envelopes');
  const partitionOf = placer(envelopes, placement);
  /** The jobs whose results are yet to follow them. A job that is a dead letter has one, which a redrive replaces. */
  const jobs = new Map<string, number>();
  const noteJobs = (letters: Letter[], partition: number) => {
    for (const letter of letters) if (letter.route.params.verb === 'submit') jobs.set(sendIdOf(letter), partition);
  };
  const copyResults = async () => {
    await copier.putResults(source, await source.find('results', [...jobs.keys()]), (id) => jobs.get(id)!);
    jobs.clear();
  };

  for await (const [{ row, ...segment }, bodies] of source.bodies(segmentsOf(envelopes))) {
    // PostgreSQL's rows have no checksums of their own.
    if (!bodies.coding) segment.checksum ??= crc32(bodies.value);
    // A coded row cannot be cut up. Each partition compacts its copy when it is served.
    for (const [partition, share] of mail.share(lettersOf(row), partitionOf)) {
      await copier.put([partition], 'bodies', bodies);
      await copier.put([partition], 'envelopes', rowOf(segment.key, envelopesOf(segment, share)));
      noteJobs(share, partition);
    }
  }
  await copyResults();

  const writer = new PageWriter(copier);
  for await (const page of pagesOf(source)) {
    // Only dead letters mix addresses. Each goes to the partition of its own, where a redrive queues it.
    for (const [partition, share] of mail.share(page.letters, partitionOf)) {
      await writer.put(partition, page.run, ...cut(page, share));
      noteJobs(share, partition);
    }
    await copyResults();
  }
  await writer.finish();
}

/** A page of these letters, with only their bodies unless the row is coded. No server compacts a page. */
function cut({ record, bodies }: Page, letters: Letter[]): [EnvelopesRecord, Row] {
  if (bodies.coding) return [envelopesOf(record, letters), bodies];
  const value = Buffer.concat(letters.map(({ offset, size }) => bodies.value.subarray(offset, offset + size)));
  let end = 0;
  const moved = letters.map((letter) => ({ ...letter, offset: (end += letter.size) - letter.size }));
  return [envelopesOf({ ...record, bytes: value.length, checksum: crc32(value) }, moved), { key: bodies.key, value }];
}

/** Places as a relay does. The messages of a forward stay together, and may be in several segments. */
function placer(envelopes: Row[], placement: Placement): Placer {
  const alone = ({ route: { params }, details }: Letter) =>
    placement.of(fieldsOf(params.to), params.event, (details?.orderKey ?? details?.sticky) !== undefined);
  const forwards = new Map<string, number>();
  for (const row of envelopes) {
    for (const letter of lettersOf(row).filter(({ details }) => details?.forwarded)) {
      const [id, own] = [sendIdOf(letter), alone(letter)];
      forwards.set(id, (forwards.get(id) ?? own) === own ? own : COMMON);
    }
  }
  return (letter) => (letter.details?.forwarded ? forwards.get(sendIdOf(letter))! : alone(letter));
}

/**
 * A mark without `taken` tells the cluster that all up to `decided` is settled, so it goes unchanged to one partition.
 * The others need a mark only so that they keep the outcomes of its mail for the sender.
 */
async function splitLanes(source: StoredPartition, mail: MailLocations, copier: Copier): Promise<void> {
  for (const row of await source.rows('lanes')) {
    await copier.put([COMMON], 'lanes', row);
    const origin = originOf(row.key);
    const retentionMs = row.coding ? UNKNOWN_RETENTION_MS : recordOf<LaneCheckpoint>(row).retentionMs;
    for (const [partition, sender] of mail.senders.get(origin) ?? []) {
      if (partition === COMMON) continue;
      await copier.put(
        [partition],
        'lanes',
        rowOf(origin, { ...sender, retentionMs, reports: [] } satisfies LaneCheckpoint),
      );
    }
    mail.senders.delete(origin);
  }
}
