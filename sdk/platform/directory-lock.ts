import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { messageOf } from '../protocol/errors.js';
import { openEnvironment, removeEnvironment, type Environment } from './lmdb/environment.js';

const lockFile = 'owner.lock';

/** An environment that is garbage-collected closes, and would take its lock with it. */
const held = new Set<object>();

/**
 * Takes an existing directory for the caller alone and returns the release, or `undefined` if it is held.
 *
 * Node has no file locks, but LMDB backs each reader with one, which the kernel drops when the process dies. So the
 * owner is the only reader of an empty environment.
 */
export async function lockDirectory(directory: string): Promise<(() => Promise<void>) | undefined> {
  const path = join(directory, lockFile);
  for (let attempt = 1; ; attempt++) {
    try {
      return await tryLock(path);
    } catch (error) {
      // Opening fails for a moment while another process, the last to have the file open, is closing it.
      if (attempt < 5) await delay(Math.random() * 20);
      else throw new Error(`${path} cannot be locked: ${explain(error)}`, { cause: error });
    }
  }
}

/** For an owner that is deleting its directory's contents. Call it before the release. */
export function removeLockFiles(directory: string): Promise<void> {
  return removeEnvironment(join(directory, lockFile));
}

async function tryLock(path: string): Promise<(() => Promise<void>) | undefined> {
  const environment = await openEnvironment(path);
  let reader;
  try {
    // The write transaction writes nothing: it makes looking and claiming one step.
    reader = environment.transactionSync(() => (hasReader(environment) ? undefined : environment.useReadTransaction()));
  } finally {
    if (!reader) await environment.close();
  }
  if (!reader) return undefined;
  const lock = { environment, reader };
  held.add(lock);
  return async () => {
    if (!held.delete(lock)) return;
    lock.reader.done();
    await environment.close();
  };
}

function hasReader(environment: Environment): boolean {
  environment.readerCheck();
  // A line is a pid, a thread and a transaction, or a dash for a slot that is not reading.
  return /^\s*\d+ \w+ \d+$/m.test(environment.readerList());
}

function explain(error: unknown): string {
  const message = messageOf(error);
  return message.includes('MDB_') ? `${message}. It holds no data: delete it once no process uses it` : message;
}
