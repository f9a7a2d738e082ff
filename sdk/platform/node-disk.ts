import { statSync } from 'node:fs';
import { rmdir } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { messageOf, ReflexError } from '../protocol/errors.js';
import { removeLockFiles } from './directory-lock.js';
import type { Disk } from './disk.js';
import { removeEnvironment } from './lmdb/environment.js';
import { scanRows, writeRows, type Row } from './lmdb/rows.js';
import { acquireStore, reasonOf, releaseStore, type Store } from './lmdb/store.js';

const FORMAT = 1;

const fileName = 'outbox.mdb';
const tag = 'o';

/** Opens the area in the directory `location`; `undefined`, creating nothing, if there is none and not `create`. */
export async function openDisk(location: string, create: boolean): Promise<Disk | undefined> {
  const path = resolve(location, fileName);
  const directory = dirname(path);

  async function attempt<T>(verb: string, action: () => T | Promise<T>): Promise<T> {
    try {
      return await action();
    } catch (cause) {
      throw new ReflexError('OUTBOX_FAILED', `Cannot ${verb} the outbox ${path}: ${reasonOf(cause)}.`, { cause });
    }
  }

  let store = await attempt('open', async () => {
    if (!create && !statSync(path, { throwIfNoEntry: false })) return undefined;
    await import('lmdb').catch(explainBundling);
    const acquired = await acquireStore(path, FORMAT);
    if (!acquired) throw new Error('its directory is in use by another client. Give each client its own');
    return acquired;
  });
  if (!store) return undefined;

  function opened(): Store {
    if (!store) throw new Error('it is closed');
    return store;
  }

  function take(): Store {
    const taken = opened();
    store = undefined;
    return taken;
  }

  return {
    entries: () =>
      attempt('read', () => {
        const entries: [string, Uint8Array][] = [];
        scanRows(opened().environment, tag, (key, value) => entries.push([key, new Uint8Array(value)]));
        return entries;
      }),

    write: (changes) =>
      attempt('write to', () => {
        const { environment, epoch } = opened();
        return writeRows(
          environment,
          Array.from(changes, ([key, value]): Row => [tag + key, value]),
          epoch,
        );
      }),

    close: () => attempt('close', () => store && releaseStore(take())),

    destroy: () =>
      attempt('delete', async () => {
        const { environment, unlock } = take();
        try {
          await environment.close();
          await removeEnvironment(path);
          await removeLockFiles(directory);
        } finally {
          await unlock();
        }
        // This fails, as it should, if the directory holds anything else.
        await rmdir(directory).catch(() => {});
      }),
  };
}

function explainBundling(cause: unknown): never {
  const advice = 'It is a native package, so a bundler must leave it out, as with --external:lmdb';
  throw new Error(`lmdb cannot be loaded (${messageOf(cause)}). ${advice}`, { cause });
}
