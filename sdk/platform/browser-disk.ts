import { deleteDB, openDB, type IDBPDatabase } from 'idb';
import { messageOf, ReflexError } from '../protocol/errors.js';
import type { Disk } from './disk.js';

type Database = IDBPDatabase<{ rows: { key: string; value: Uint8Array } }>;

/** A page that reloads can start before the old one has let go. */
const lockWaitMs = 1000;

/** Opens the IndexedDB database `location`; `undefined`, creating nothing, if there is none and not `create`. */
export async function openDisk(location: string, create: boolean): Promise<Disk | undefined> {
  async function attempt<T>(verb: string, action: () => Promise<T>): Promise<T> {
    try {
      return await action();
    } catch (cause) {
      const full = cause instanceof DOMException && cause.name === 'QuotaExceededError';
      const reason = full ? "this site's storage is full" : messageOf(cause).replace(/\.$/, '');
      throw new ReflexError('OUTBOX_FAILED', `Cannot ${verb} the outbox "${location}": ${reason}.`, { cause });
    }
  }

  const opened = await attempt('open', () => acquire(location, create));
  if (!opened) return undefined;
  let { database } = opened;
  const { unlock } = opened;
  let closed = false;

  return {
    entries: () =>
      attempt('read', async () => {
        const { store, done } = database.transaction('rows');
        const [keys, values] = await Promise.all([store.getAllKeys(), store.getAll(), done]);
        return keys.map((key, i): [string, Uint8Array] => [key, values[i]!]);
      }),

    write: (changes) =>
      attempt('write to', () =>
        write(database, changes).catch((error: unknown) => {
          // Safari can lose a connection and still show it as open. The next write gets a new one.
          database.close();
          throw error;
        }),
      ),

    reopen: () =>
      attempt('reopen', async () => {
        let emptied = false;
        if (!closed && !isOpen(database)) database = await openDatabase(location, () => (emptied = true));
        return emptied;
      }),

    async close() {
      if (closed) return;
      closed = true;
      // IndexedDB finishes the writes under way before it starts those of the next owner.
      database.close();
      await unlock();
    },

    destroy: () =>
      attempt('delete', async () => {
        if (closed) throw new Error('it is closed');
        closed = true;
        database.close();
        await deleteDB(location).finally(unlock);
      }),
  };
}

async function acquire(name: string, create: boolean) {
  if (!create && !(await exists(name))) return undefined;
  const unlock = await lock(name);
  try {
    // The owner that was waited for may have destroyed it.
    if (!create && !(await exists(name))) {
      await unlock();
      return undefined;
    }
    const database = await openDatabase(name);
    if (database.objectStoreNames.contains('rows')) return { database, unlock };
    database.close();
    throw new Error('another database has that name. Choose another');
  } catch (error) {
    await unlock();
    throw error;
  }
}

async function openDatabase(name: string, onCreate?: () => void): Promise<Database> {
  const database: Database = await openDB(name, 1, {
    upgrade(created) {
      created.createObjectStore('rows');
      onCreate?.();
    },
    // Otherwise clearing the site's data waits for this page.
    blocking: () => database.close(),
  });
  return database;
}

/** No event tells of every way in which a connection ends. */
function isOpen(database: Database): boolean {
  try {
    database.transaction('rows').done.catch(() => {});
    return true;
  } catch {
    return false;
  }
}

async function exists(name: string): Promise<boolean> {
  return (await indexedDB.databases()).some((database) => database.name === name);
}

/** Resolves to the release. The browser also releases the lock when the tab goes away. */
function lock(name: string): Promise<() => Promise<void>> {
  if (!navigator.locks) throw new Error('it needs Web Locks, which work only on https and localhost');
  const signal = AbortSignal.timeout(lockWaitMs);
  return new Promise((resolve, reject) => {
    const released: Promise<void> = navigator.locks
      .request(
        `reflexmq:${name}`,
        { signal },
        () => new Promise<void>((release) => resolve(() => (release(), released))),
      )
      .catch((error: unknown) => {
        reject(signal.aborted ? new Error('it is in use by another tab or client. Give each its own') : error);
      });
  });
}

async function write(database: Database, changes: ReadonlyMap<string, Uint8Array | undefined>): Promise<void> {
  const transaction = database.transaction('rows', 'readwrite', { durability: 'strict' });
  const { store, done } = transaction;
  const requests: Promise<unknown>[] = [done];
  try {
    for (const [key, value] of changes) {
      // Copied, because IndexedDB would store the whole buffer behind a view.
      requests.push(value ? store.put(new Uint8Array(value), key) : store.delete(key));
    }
  } catch (error) {
    // A throw alone would let the earlier changes commit.
    transaction.abort();
    await Promise.allSettled(requests);
    throw error;
  }
  await Promise.all(requests);
}
