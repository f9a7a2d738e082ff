// From the one partition of an embedded store to the many of a cluster.
import { crc32 } from 'node:zlib';
import { fieldsOf } from '../../sdk/protocol/profile.js';
import type { Declaration } from '../../sdk/protocol/types.js';
import { COMMON, Placement } from '../cluster/placement.js';
import type { SessionRecord } from '../core/model/sticky-session.js';
import { type LaneCheckpoint, originOf } from '../core/persistence/lane-checkpoints.js';
import { nameIn } from '../store/dated-keys.js';
import type { Copier } from './copier.js';
import {
  entryOf,
  envelopesOf,
  type Letter,
  lettersOf,
  recordOf,
  repliesOf,
  rowOf,
  segmentsOf,
  sendIdOf,
} from './mail.js';
import type { StoredPartition, Row } from './stored-partition.js';

/** For a lane whose own retention is in a coded row: that of a durable outbox. */
const UNKNOWN_RETENTION_MS = 7 * 86_400_000;

/** Where the mail has gone, for the rows that must be with it. */
class MailLocations {
  readonly jobs = new Map<string, number>();
  readonly keys = new Map<string, number>();
  readonly sessions = new Map<string, Set<number>>();
  /** By origin and partition. */
  readonly senders = new Map<string, Map<number, Pick<LaneCheckpoint, 'namespace' | 'user' | 'decided'>>>();
  messages = 0;

  note(letter: Letter, partition: number): void {
    const { route, seq, details } = letter;
    const { origin, namespace, user } = route;
    this.messages++;
    if (route.params.verb === 'submit') this.jobs.set(sendIdOf(letter), partition);
    if (details?.idempotencyKey !== undefined) this.keys.set(details.idempotencyKey, partition);
    if (details?.session !== undefined) entryOf(this.sessions, details.session, () => new Set()).add(partition);
    const marks = entryOf(this.senders, origin, () => new Map());
    if (seq > (marks.get(partition)?.decided ?? 0)) marks.set(partition, { namespace, user, decided: seq });
  }
}

/** Copies all but the reflexes' storage. Resolves to the number of messages. */
export async function split(source: StoredPartition, placement: Placement, copier: Copier): Promise<number> {
  const everywhere = [...Array(placement.partitions).keys()];
  const mail = await splitMail(source, placement, copier);
  await splitResults(source, new Placement(placement.partitions), mail, copier);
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

async function splitMail(source: StoredPartition, placement: Placement, copier: Copier): Promise<MailLocations> {
  const envelopes = await source.rows('envelopes');
  const destinationOf = placer(envelopes, placement);
  const mail = new MailLocations();
  for await (const [{ row, ...segment }, bodies] of source.bodies(segmentsOf(envelopes))) {
    // PostgreSQL's rows have no checksums of their own.
    if (!bodies.coding) segment.checksum ??= crc32(bodies.value);
    const shares = new Map<number, Letter[]>();
    for (const letter of lettersOf(row)) {
      const partition = destinationOf(letter);
      entryOf(shares, partition, () => []).push(letter);
      mail.note(letter, partition);
    }
    // A coded row cannot be cut up. Each partition compacts its copy when it is served.
    await copier.put(shares.keys(), 'bodies', bodies);
    for (const [partition, share] of shares) await copier.put([partition], 'envelopes', envelopesOf(segment, share));
  }
  return mail;
}

/** Places as a relay does. The messages of a forward stay together, and may be in several segments. */
function placer(envelopes: Row[], placement: Placement): (letter: Letter) => number {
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

/** Every partition is asked for a result, so one whose job has gone may be in any. */
async function splitResults(
  source: StoredPartition,
  spread: Placement,
  mail: MailLocations,
  copier: Copier,
): Promise<void> {
  const destinationOf = (id: string) => [mail.jobs.get(id) ?? spread.of({ name: id }, '')];
  const results = await source.rows('results');
  for (const row of results) await copier.put(destinationOf(row.key), 'results', row);
  for await (const [{ id }, reply] of source.bodies(repliesOf(results)))
    await copier.put(destinationOf(id), 'bodies', reply);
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
