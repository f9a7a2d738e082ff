import { randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, open, rename } from 'node:fs/promises';
import { dirname } from 'node:path';
import { messageOf } from '../../protocol/errors.js';
import { lockDirectory } from '../directory-lock.js';
import { openEnvironment, removeEnvironment, type Environment } from './environment.js';
import { FileCheck } from './file-check.js';
import { commit, headerKey } from './rows.js';
import { Damage } from './verify.js';

/** An LMDB file that has been verified or is being, in a directory that is locked. */
export interface Store {
  environment: Environment;
  check: FileCheck;
  epoch: number;
  storeId: string;
  unlock: () => Promise<void>;
}

/**
 * Opens or creates the store at `path` as its next owner; `undefined` if its directory is held. One of an earlier
 * `format` is marked with this one, so that earlier versions refuse it from now on. What `maxReads` leaves of its
 * check is done while it is in use.
 */
export async function acquireStore(path: string, format: number, maxReads = Infinity): Promise<Store | undefined> {
  await mkdir(dirname(path), { recursive: true, mode: 0o700 });
  const unlock = await lockDirectory(dirname(path));
  if (!unlock) return undefined;
  const check = new FileCheck(path);
  let environment;
  try {
    if (!existsSync(path)) await install(path, (draft) => writeEmptyStore(draft, format));
    check.begin(maxReads);
    environment = await openEnvironment(path);
    void check.finish(environment);
    return { environment, check, unlock, ...(await takeOver(environment, format)) };
  } catch (error) {
    check.abandon();
    await environment?.close();
    await unlock();
    throw error;
  }
}

/** Waits for commits under way. */
export async function releaseStore({ environment, check, unlock }: Store): Promise<void> {
  try {
    check.end();
    await environment.close();
  } finally {
    await unlock();
  }
}

/** Has `write` build a store aside and then moves it to `path`, so a short or empty file there is always damage. */
export async function install(path: string, write: (draft: string) => Promise<void>): Promise<void> {
  const draft = `${path}.new`;
  await removeEnvironment(draft);
  try {
    await write(draft);
    await sync(draft, 'r+');
    await rename(draft, path);
  } finally {
    await removeEnvironment(draft);
  }
  // Windows cannot sync a directory.
  if (process.platform === 'win32') return;
  await sync(dirname(path), 'r');
  // The directory may be new too, but its parent need not be readable.
  await sync(dirname(dirname(path)), 'r').catch(() => {});
}

/** The cause of a store's failure, and for damage the way out. */
export function reasonOf(error: unknown): string {
  if (!(error instanceof Damage)) return messageOf(error);
  return `it is damaged (${error.message}). Nothing was deleted: restore a backup, or move it away to start empty`;
}

async function writeEmptyStore(path: string, format: number): Promise<void> {
  const environment = await openEnvironment(path);
  try {
    environment.putSync(headerKey, headerOf(format, randomUUID()), 0);
  } finally {
    await environment.close();
  }
}

async function takeOver(environment: Environment, format: number): Promise<{ epoch: number; storeId: string }> {
  const { value, version = NaN } = environment.getEntry(headerKey) ?? {};
  const { format: found, storeId } = parseHeader(value) ?? {};
  if (typeof found === 'number' && found > format) {
    throw new Error(`it has format ${found}, and this version reads up to ${format}. Upgrade reflexmq`);
  }
  if (typeof found !== 'number' || found < 1 || typeof storeId !== 'string' || !Number.isSafeInteger(version)) {
    throw new Damage('it has no ReflexMQ header');
  }
  const epoch = version + 1;
  await commit(environment, version, () => void environment.put(headerKey, headerOf(format, storeId), epoch));
  return { epoch, storeId };
}

export function headerOf(format: number, storeId: string): Uint8Array {
  return Buffer.from(JSON.stringify({ format, storeId }));
}

function parseHeader(value: Uint8Array | undefined): { format?: unknown; storeId?: unknown } | undefined {
  try {
    return JSON.parse(new TextDecoder().decode(value)) as object;
  } catch {
    return undefined;
  }
}

async function sync(path: string, flags: string): Promise<void> {
  const file = await open(path, flags);
  try {
    await file.sync();
  } finally {
    await file.close();
  }
}
