import { randomUUID } from 'node:crypto';
import type { Journal } from '../journal.js';
import { type SqlConnections, ignore } from './connections.js';
import { PostgresJournal, type Store } from './journal.js';
import type { Claims } from './tenure.js';

export interface Identity {
  name: string;
  role: number;
  url: string;
}

export interface LivingMember extends Identity {
  id: string;
  draining: boolean;
}

export interface Census {
  /** By the database's clock, oldest first. */
  members: LivingMember[];
  /** By partition number. There is no `member` if the partition is free or its member has lapsed. */
  owners: { member: string | undefined; epoch: number }[];
}

export interface Member {
  readonly id: string;

  /**
   * Renews the lease, which covers all its partitions, in one round trip. It then lasts at least `leaseMs` from this
   * call. A lapsed membership never comes back. Rejects within `leaseMs` if the database is unreachable or hangs.
   * It also lapses once the database is found to lack a partition or a commit of this member, as a replica may.
   */
  renew(draining: boolean): Promise<Census | 'lapsed'>;

  /**
   * Its `acquire` takes the partition if this member is alive and the partition is free or its owner has lapsed. A
   * commit whose answer is lost waits until its outcome is known. `close` gives the partition up within about a
   * second, and makes such a commit reject with the outcome `'unknown'`.
   */
  journal(partition: number): Journal;

  /** Frees all its partitions. Never rejects: if the database cannot be told within a second, the lease runs out. */
  leave(): Promise<void>;
}

interface StoredCensus {
  members: LivingMember[];
  owners: { member: string | null; epoch: number }[];
}

interface Renewal {
  census: StoredCensus | null;
  /** The last commit of each of the member's partitions. */
  written: Record<number, string> | null;
}

const RENEW = `select reflexmq.renew($1, $2, $3, $4) as census,
  (select json_object_agg(number, written::text) from reflexmq.partitions where member = $1) as written`;

/**
 * Joins take turns. While a synchronous replica is away, a commit waits even after its client has given up, and keeps
 * its locks. Every other write then meets a locked row and ends, but each join would add a row, and a waiting backend.
 */
const JOIN = `select reflexmq.join_cluster($1, $2, $3, $4, $5)
  from (select pg_advisory_xact_lock(hashtext('reflexmq.join')) from reflexmq.begin_write()) as turn`;

const LEAVE_MS = 1000;

export async function join(
  store: Store,
  { name, role, url }: Identity,
  leaseMs: number,
  onLoss: (reason: string) => void = ignore,
): Promise<Member> {
  const { connections } = store;
  const id = randomUUID();
  let lost = false;
  const claims: Claims = {
    member: id,
    last: 0,
    held: new Map(),
    lose(partition) {
      lost = true;
      onLoss(`the database has gone back in time, or has given partition ${partition} to another server`);
    },
  };
  await connections.run({ verb: 'join', text: JOIN, values: [id, name, role, url, `${leaseMs} ms`], pool: 'leases' });

  return {
    id,

    async renew(draining) {
      const deadline = performance.now() + leaseMs;
      const owned = [...claims.held]
        .filter(([, { epoch }]) => epoch !== undefined)
        .map(([partition, tenure]) => ({ partition, tenure, isCurrent: tenure.expect() }));
      const attempt = (timeoutMs: number) =>
        connections.run<Renewal>({
          verb: 'renew the lease in',
          text: RENEW,
          values: [id, draining, claims.last, [...claims.held.values()].map(({ claim }) => claim)],
          pool: 'leases',
          timeoutMs: Math.ceil(timeoutMs),
        });
      // Twice, so that one dead connection does not cost the lease.
      const [renewal] = await attempt(leaseMs / 3).catch((error: unknown) => {
        const leftMs = deadline - performance.now();
        if (leftMs <= 0) throw error;
        return attempt(leftMs);
      });
      const { census, written } = renewal!;
      if (census === null) return 'lapsed';
      for (const { partition, tenure, isCurrent } of owned)
        if (claims.held.get(partition) === tenure && !isCurrent(written?.[partition])) claims.lose(partition);
      return lost ? 'lapsed' : toCensus(census);
    },

    journal: (partition) => new PostgresJournal(store, claims, partition),

    async leave() {
      await connections.call('remove_member', [id], { verb: 'leave', timeoutMs: LEAVE_MS }).catch(ignore);
    },
  };
}

export async function takeCensus(connections: SqlConnections): Promise<Census> {
  return toCensus(await connections.call<StoredCensus>('census', [], { verb: 'read' }));
}

function toCensus({ members, owners }: StoredCensus): Census {
  return { members, owners: owners.map(({ member, epoch }) => ({ member: member ?? undefined, epoch })) };
}
