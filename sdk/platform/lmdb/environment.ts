import { statfsSync, statSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { dirname } from 'node:path';
import type { RootDatabase } from 'lmdb';

export type Environment = RootDatabase<Uint8Array, Uint8Array>;

const settings = {
  noSubdir: true,
  encoding: 'binary',
  keyEncoding: 'binary',
  useVersions: true,
  permissionsMode: 0o600,
  // The sync happens inside the commit, so a commit that has resolved is on disk and one that failed is not.
  overlappingSync: false,
  // Turn batching wraps writes in a promise of lmdb's own, which nobody can handle when a commit fails.
  eventTurnBatching: false,
  txnStartThreshold: 1,
  // The reader table then fits one page, all of it on disk from the start.
  maxReaders: 60,
} as const;

/** Opens the LMDB file at `path`, creating it unless `readOnly`. LMDB keeps its readers in `<path>-lock`. */
export async function openEnvironment(path: string, readOnly = false): Promise<Environment> {
  // Loaded here, so that a client with no outbox never pays for the native module.
  const { open } = await import('lmdb');
  // LMDB maps its reader table before writing it, which on a full disk is a SIGBUS instead of an error.
  if (!statSync(`${path}-lock`, { throwIfNoEntry: false })?.blocks && freeDiskBytes(dirname(path)) < 64 * 1024) {
    throw new Error('the disk is full. Free some space');
  }
  return open({ ...settings, path, readOnly });
}

export async function removeEnvironment(path: string): Promise<void> {
  await rm(path, { force: true });
  await rm(`${path}-lock`, { force: true });
}

export function freeDiskBytes(directory: string): number {
  const { bavail, bsize } = statfsSync(directory);
  return bavail * bsize;
}
