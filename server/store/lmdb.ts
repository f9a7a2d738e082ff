import { existsSync, statSync } from 'node:fs';
import { chown, mkdir, readdir, rm } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { lockDirectory } from '../../sdk/platform/directory-lock.js';
import { copyCompactly } from '../../sdk/platform/lmdb/compact.js';
import {
  type Environment,
  freeDiskBytes,
  openEnvironment,
  removeEnvironment,
} from '../../sdk/platform/lmdb/environment.js';
import {
  failChecksum,
  readRow,
  type Row,
  rowsBetween,
  scanRows,
  taggedRows,
  verifyRows,
  writeRows,
} from '../../sdk/platform/lmdb/rows.js';
import { acquireStore, install, reasonOf, releaseStore, type Store } from '../../sdk/platform/lmdb/store.js';
import { Damage } from '../../sdk/platform/lmdb/verify.js';
import { Span } from '../../sdk/protocol/bytes.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import { unpack } from '../../sdk/protocol/frames.js';
import { Slices } from '../base/slices.js';
import {
  type Change,
  type Journal,
  replyKey,
  runIn,
  SCAN_BYTES,
  segmentIn,
  type StoredRow,
  type Table,
  Unreadable,
} from './journal.js';
import { type Mark, placeIn, rowRange } from './room-keys.js';
import { takeSnapshot } from './snapshot.js';

/** Format 2 has mail in `pages`, which a version that reads only format 1 would overlook. */
export const FORMAT = 2;

const fileName = 'journal.mdb';

/** LMDB copies a page to change it, so deleting needs free space too. */
const reserveBytes = 32 * 1024 * 1024;
/** Replies to mail that was accepted may use the reserve, all but this much. */
const lastReserveBytes = 4 * 1024 * 1024;

/** What a start checks of the file before it serves: about a tenth of a second, or all of half a million messages. */
const START_READS = 10_000;

const badChecksum = new Unreadable('fails its checksum');

/** The first byte of each table's keys. One tree for all tables means fewer pages to write in a commit. */
const tags: Record<Table, string> = {
  bodies: 'b',
  codings: 'c',
  envelopes: 'e',
  idempotency: 'i',
  lanes: 'l',
  pauses: 'p',
  results: 'r',
  services: 's',
  sessions: 'k',
  storage: 't',
  pages: 'g',
  runs: 'n',
  ids: 'd',
  times: 'm',
  totals: 'o',
  rooms: 'h',
};

/** The embedded journal: one file in `directory`, which is not touched until `acquire`. */
export function openLmdb(directory: string, startReads = START_READS): Journal {
  const path = resolve(directory, fileName);
  let store: Store | undefined;
  /** As last measured, less the bodies that were written since. */
  let freeBytes = 0;

  function measure(environment: Environment): number {
    return (freeBytes = freeDiskBytes(dirname(path)) + statSync(path).size - usedBytes(environment));
  }

  function claimRoom(environment: Environment, batch: readonly Change[]): void {
    const bytes = batch.reduce((sum, { holdsBodies, value }) => sum + (holdsBodies && value ? value.length : 0), 0);
    const needed = bytes + lastReserveBytes;
    if (bytes > 0 && freeBytes < needed && measure(environment) < needed)
      throw new Error('the disk is full, and what is left is kept for acknowledgements. Free some space');
    freeBytes -= bytes;
  }

  function opened(): Environment {
    if (!store) throw new Error('it is not open');
    if (store.check.damage) throw store.check.damage;
    return store.environment;
  }

  async function use<T>(verb: string, action: (environment: Environment) => T | Promise<T>): Promise<T> {
    try {
      return await action(opened());
    } catch (error) {
      throw failed(verb, path, error);
    }
  }

  const read: Journal['read'] = (table, keys) =>
    use('read', (environment) =>
      keys.map((key) => readRow(environment, tags[table] + key)).map((row) => (row === 'damaged' ? badChecksum : row)),
    );

  return {
    hasChecksums: true,

    async acquire() {
      const acquired = await acquireStore(path, FORMAT, startReads).catch((error: unknown) => {
        throw failed('open', path, error);
      });
      if (!acquired) {
        throw new ReflexError(
          'STORE_FAILED',
          `The data directory ${dirname(path)} is in use by another server. Stop that one, or give this one its own with --data.`,
        );
      }
      store = acquired;
      return { epoch: store.epoch, storeId: store.storeId };
    },

    load: (table, visit, skip) =>
      use('read', (environment) =>
        new Slices(() => void opened()).each(taggedRows(environment, tags[table]), ([key, value]) => {
          if (value !== 'damaged') visit(key, value);
          else (skip ?? failChecksum)(key, badChecksum);
        }),
      ),

    scan: (table, { from, to, limit, reverse }) =>
      use('read', (environment) => {
        const rows: StoredRow[] = [];
        let bytes = 0;
        for (const [key, value] of rowsBetween(environment, tags[table] + from, tags[table] + to, reverse)) {
          rows.push({ key, value: value === 'damaged' ? badChecksum : value });
          if (rows.length === limit || (bytes += value.length) >= SCAN_BYTES) break;
        }
        return rows;
      }),

    read,

    readBodies: (keys) => read('bodies', keys),

    commit: (batch, epoch) =>
      use('write to', (environment) => {
        claimRoom(environment, batch);
        const rows = batch.map(({ table, key, value }): Row => [tags[table] + key, value]);
        return writeRows(environment, rows, epoch);
      }),

    room: () =>
      use('measure', (environment) => {
        // A backup that was killed leaves a reader behind, which keeps freed pages from being reused.
        environment.readerCheck();
        return Math.max(0, measure(environment) - reserveBytes);
      }),

    async close() {
      const closing = store;
      store = undefined;
      try {
        if (closing) await releaseStore(closing);
      } catch (error) {
        throw failed('close', path, error);
      }
    },
  };
}

/**
 * Copies the store in `directory`, as of one commit and without its free space, into the new or empty folder `target`.
 * A server may be running.
 */
export async function backupLmdb(directory: string, target: string): Promise<void> {
  const path = resolve(directory, fileName);
  try {
    requireStore(path);
    await mkdir(target, { recursive: true, mode: 0o700 });
    if ((await readdir(target)).length > 0) throw new Error(`${target} is not empty. Name a new or empty folder`);
    await install(resolve(target, fileName), async (draft) => {
      const snapshot = `${draft}.whole`;
      try {
        await takeSnapshot(path, snapshot);
        await copyCompactly(snapshot, draft);
      } finally {
        await removeEnvironment(snapshot);
      }
      await verifyContents(draft);
    });
  } catch (error) {
    throw failed('back up', path, error);
  }
}

/** Replaces the file of a store that no server is using by one without its free space. Resolves to both sizes. */
export async function compactLmdb(directory: string): Promise<{ before: number; after: number }> {
  const path = resolve(directory, fileName);
  let unlock;
  try {
    requireStore(path);
    unlock = await lockDirectory(dirname(path));
    if (!unlock) throw new Error('it is in use. Stop its server first');
    const { size: before, uid, gid } = statSync(path);
    await install(path, async (draft) => {
      await copyCompactly(path, draft);
      // Or a server could not open what root has compacted for it.
      if (process.getuid?.() === 0) await chown(draft, uid, gid);
      // A backup may still be reading the old file, and must not share its table of readers with the new one.
      await rm(`${path}-lock`, { force: true });
    });
    return { before, after: statSync(path).size };
  } catch (error) {
    throw failed('compact', path, error);
  } finally {
    await unlock?.();
  }
}

function requireStore(path: string): void {
  if (!existsSync(path)) throw new Error('there is no such file. Name the data directory of a server');
}

/** Throws `Damage` unless every row is sound, and every body, reply, run and page that a row points to is there. */
async function verifyContents(path: string): Promise<void> {
  const environment = await openEnvironment(path, true);
  const expectRow = (table: Table, key: string) => {
    if (!environment.doesExist(Buffer.from(tags[table] + key)))
      throw new Damage(`the row "${table}/${key}" is missing`);
  };
  const expectBodies = (key: string) => expectRow('bodies', key);
  try {
    verifyRows(environment);
    scanRows(environment, tags.envelopes, expectBodies);
    scanRows(environment, tags.pages, (key) => {
      expectBodies(segmentIn(key));
      expectRow('runs', runIn(key));
    });
    scanRows(environment, tags.ids, (_, value) => expectRow('pages', (unpack(Span.of(value)) as [string])[0]));
    scanRows(environment, tags.results, (id, value) => {
      if ((unpack(Span.of(value)) as { size: number }).size > 0) expectBodies(replyKey(id));
    });
    scanRows(environment, tags.rooms, (_key, value) => verifyLog(environment, unpack(Span.of(value)) as RoomLog));
  } finally {
    await environment.close();
  }
}

interface RoomLog {
  name: string;
  log: string;
  head: Mark;
  trimmed: Mark;
}

function verifyLog(environment: Environment, { name, log, head, trimmed }: RoomLog): void {
  const { from, to } = rowRange(log, trimmed.number + 1);
  let reached = trimmed.number;
  for (const [key] of rowsBetween(environment, tags.bodies + from, tags.bodies + to)) {
    const { after, end } = placeIn(key);
    if (after === reached) reached = end.number;
  }
  if (reached < head.number) throw new Damage(`a row of the room ${JSON.stringify(name)} is missing`);
}

interface TreeStats {
  treeBranchPageCount: number;
  treeLeafPageCount: number;
  overflowPages: number;
}

function usedBytes(environment: Environment): number {
  const stats = environment.getStats() as TreeStats & { free: TreeStats; pageSize: number };
  const pages = (tree: TreeStats) => tree.treeBranchPageCount + tree.treeLeafPageCount + tree.overflowPages;
  return (pages(stats) + pages(stats.free)) * stats.pageSize;
}

function failed(verb: string, path: string, cause: unknown): ReflexError {
  return new ReflexError('STORE_FAILED', `Cannot ${verb} the store ${path}: ${reasonOf(cause)}.`, { cause });
}
