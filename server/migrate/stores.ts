import { existsSync } from 'node:fs';
import { mkdir, readdir, rename, rm } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { lockDirectory } from '../../sdk/platform/directory-lock.js';
import { headerKey } from '../../sdk/platform/lmdb/rows.js';
import { acquireStore, headerOf, install, releaseStore } from '../../sdk/platform/lmdb/store.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import { createLogger } from '../base/log.js';
import { SharedJournal } from '../cluster/shared-journal.js';
import { FORMAT, openLmdb } from '../store/lmdb.js';
import { createExclusively, type ExclusiveDatabase, openExclusively } from '../store/postgres/exclusive.js';
import { StoredPartition } from './stored-partition.js';

/** A store that nobody else can use until it is closed. */
export interface SourceStore {
  /** For messages. It has no password. */
  label: string;
  storeId: string;
  partitions: StoredPartition[];
  /** Where the reflexes' storage is. */
  shared: StoredPartition;
  close(): Promise<void>;
}

export interface TargetStore extends SourceStore {
  /** Until then no server can see any of it, and closing discards it. */
  publish(): Promise<void>;
}

const FILE = 'journal.mdb';
const DRAFT = 'migrating';
/** What a migration that was cut short leaves in its target. */
const LEFTOVERS = new Set([DRAFT, `${FILE}.new`, 'owner.lock', 'owner.lock-lock']);
/** The membership is inside the transaction, and ends with it. */
const LEASE_MS = 30 * 86_400_000;

const log = createLogger('silent');
const refusal = (reason: string) => new ReflexError('STORE_FAILED', reason);

export async function openFolder(folder: string): Promise<SourceStore> {
  const label = resolve(folder);
  if (!existsSync(join(label, FILE))) throw refusal(`${label} has no store. Name the data directory of a server.`);
  const journal = openLmdb(label, Infinity);
  const { storeId, epoch } = await journal.acquire().catch((error: Error) => {
    // The advice to a second server does not fit here.
    throw / is in use /.test(error.message) ? refusal(`${label} is in use. Stop its server first.`) : error;
  });
  const part = new StoredPartition(journal, epoch);
  return { label, storeId, partitions: [part], shared: part, close: () => journal.close() };
}

export async function createFolder(folder: string, storeId: string): Promise<TargetStore> {
  const label = resolve(folder);
  const draft = join(label, DRAFT);
  const requireEmpty = async () => {
    if ((await readdir(label)).some((name) => !LEFTOVERS.has(name)))
      throw refusal(`${label} is not empty. Name a new or empty folder.`);
  };
  await mkdir(label, { recursive: true, mode: 0o700 });
  await requireEmpty();
  const unlock = await lockDirectory(label);
  if (!unlock) throw refusal(`${label} is in use. Name a new or empty folder.`);
  const journal = openLmdb(draft);
  const discard = () => rm(draft, { recursive: true, force: true });
  const close = () => journal.close().finally(discard).finally(unlock);
  try {
    // Again, since a server may have come and gone before the lock was taken.
    await requireEmpty();
    await discard();
    await createWithId(join(draft, FILE), storeId);
    const part = new StoredPartition(journal, (await journal.acquire()).epoch);
    const publish = async () => {
      await journal.close();
      await install(join(label, FILE), (path) => rename(join(draft, FILE), path));
    };
    return { label, storeId, partitions: [part], shared: part, publish, close };
  } catch (error) {
    await close();
    throw error;
  }
}

async function createWithId(path: string, storeId: string): Promise<void> {
  const store = (await acquireStore(path, FORMAT))!;
  try {
    store.environment.putSync(headerKey, headerOf(FORMAT, storeId), store.epoch);
  } finally {
    await releaseStore(store);
  }
}

export async function openCluster(url: string): Promise<SourceStore> {
  return occupy(await openExclusively(url, { log }));
}

export async function createCluster(url: string, storeId: string, partitions: number): Promise<TargetStore> {
  return occupy(await createExclusively(url, { storeId, partitions, log }));
}

async function occupy(database: ExclusiveDatabase): Promise<TargetStore> {
  try {
    const member = await database.join({ name: 'migrate', role: 0, url: '' }, LEASE_MS);
    const partitions: StoredPartition[] = [];
    while (partitions.length < database.partitions) {
      const journal = member.journal(partitions.length);
      partitions.push(new StoredPartition(journal, (await journal.acquire()).epoch));
    }
    return {
      label: database.label,
      storeId: database.storeId,
      partitions,
      shared: new StoredPartition(new SharedJournal(database), 0),
      publish: () => member.leave().then(() => database.commit()),
      close: () => database.close(),
    };
  } catch (error) {
    await database.close();
    throw error;
  }
}
