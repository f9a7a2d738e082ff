import { randomBytes, randomUUID } from 'node:crypto';
import type { Logger } from '../../base/log.js';
import { addressOf } from './address.js';
import { SqlConnections } from './connections.js';
import { type Census, type Identity, join, type LivingMember, type Member, takeCensus } from './members.js';
import { migrate } from './migrations.js';
import { PostgresSharedRows, type SharedRows, type SharedVersion } from './shared.js';
import { Vacuum } from './vacuum.js';

export type { Census, Identity, LivingMember, Member, SharedRows, SharedVersion };

export interface DatabaseOptions {
  /** 12 by default. Used only when the store is created. */
  partitions?: number;
  /** Used only when the store is created, so that one moved from elsewhere keeps its id. */
  storeId?: string;
  log: Logger;
}

/** A store that several servers share. Every failure is `STORE_FAILED`, and none shows the password. */
export interface Database {
  readonly storeId: string;
  readonly partitions: number;
  /** Random, and minted with the store. Servers prove themselves to each other with it. */
  readonly secret: string;
  readonly shared: SharedRows;
  /** A new membership, with a new id each time. `onLoss` is told at once when it finds that it has lost a partition. */
  join(self: Identity, leaseMs: number, onLoss?: (reason: string) => void): Promise<Member>;
  census(): Promise<Census>;
  /** Ends the connections, and with them whatever is under way. It does not leave for its members. */
  close(): Promise<void>;
}

type Facts = Pick<Database, 'storeId' | 'partitions' | 'secret'>;

const DEFAULT_PARTITIONS = 12;
const MAX_PARTITIONS = 1024;

/** Creates or upgrades the store as needed, even while another server does. Refuses one of a newer format. */
export async function openDatabase(url: string, options: DatabaseOptions): Promise<Database> {
  const connections = new SqlConnections(addressOf(url));
  try {
    const { partitions = DEFAULT_PARTITIONS } = options;
    if (!Number.isInteger(partitions) || partitions < 1 || partitions > MAX_PARTITIONS) {
      throw connections.failed('open', `partitions must be a whole number from 1 to ${MAX_PARTITIONS}`);
    }
    await migrate(connections);
    return await databaseOn(connections, new Vacuum(connections, options.log), options);
  } catch (error) {
    await connections.close();
    throw error;
  }
}

/** Opens or creates the store in a schema that is up to date. */
export async function databaseOn(
  connections: SqlConnections,
  vacuum: Pick<Vacuum, 'wrote'>,
  { partitions = DEFAULT_PARTITIONS, storeId = randomUUID(), log }: DatabaseOptions,
): Promise<Database> {
  const proposed = [storeId, randomBytes(32).toString('base64url'), partitions];
  const facts = await connections.call<Facts>('open_store', proposed, { verb: 'open' });
  const store = { storeId: facts.storeId, partitions: facts.partitions, connections, vacuum, log };
  return {
    ...facts,
    shared: new PostgresSharedRows(connections, vacuum),
    join: (self, leaseMs, onLoss) => join(store, self, leaseMs, onLoss),
    census: () => takeCensus(connections),
    close: () => connections.close(),
  };
}
