import { randomUUID } from 'node:crypto';
import type { Journal } from '../journal.js';
import { type SqlConnections, ignore } from './connections.js';
import { type Claims, PostgresJournal, type Store } from './journal.js';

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

const LEAVE_MS = 1000;

export async function join(store: Store, { name, role, url }: Identity, leaseMs: number): Promise<Member> {
  const { connections } = store;
  const id = randomUUID();
  const claims: Claims = { member: id, last: 0, held: new Map() };
  await connections.call('add_member', [id, name, role, url, `${leaseMs} ms`], { verb: 'join', pool: 'leases' });

  return {
    id,

    async renew(draining) {
      const deadline = performance.now() + leaseMs;
      const attempt = (timeoutMs: number) =>
        connections.call<StoredCensus | null>('renew', [id, draining, claims.last, [...claims.held.values()]], {
          verb: 'renew the lease in',
          pool: 'leases',
          timeoutMs: Math.ceil(timeoutMs),
        });
      // Twice, so that one dead connection does not cost the lease.
      const census = await attempt(leaseMs / 3).catch((error: unknown) => {
        const leftMs = deadline - performance.now();
        if (leftMs <= 0) throw error;
        return attempt(leftMs);
      });
      return census === null ? 'lapsed' : toCensus(census);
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
