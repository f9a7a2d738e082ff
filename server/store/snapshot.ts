import { execFile } from 'node:child_process';
import { chmod, stat } from 'node:fs/promises';
import { fileURLToPath } from 'node:url';
import { removeEnvironment } from '../../sdk/platform/lmdb/environment.js';
import { Damage } from '../../sdk/platform/lmdb/verify.js';

/**
 * Copies an LMDB file as of one commit. A plain copy follows no pointers, so it is safe on a source that cannot be
 * verified while it changes.
 *
 * LMDB knows its readers by process id, and fails for one that has the id of another. The first processes of two
 * containers do, so a child process reads. Should that have the server's id, the next child has not.
 */
export async function takeSnapshot(path: string, snapshot: string): Promise<void> {
  if ((await stat(path)).size === 0) throw new Damage('it is cut short');
  await copyInChild(path, snapshot).catch(async () => {
    await removeEnvironment(snapshot);
    await copyInChild(path, snapshot);
  });
  await chmod(snapshot, 0o600);
}

function copyInChild(path: string, snapshot: string): Promise<void> {
  const program = fileURLToPath(new URL('snapshot-process.js', import.meta.url));
  return new Promise((resolve, reject) => {
    execFile(process.execPath, [program, path, snapshot], (error, reason) => {
      if (error === null) resolve();
      else reject(new Error(reason || `the process that copies it ended with ${error.signal ?? error.code}`));
    });
  });
}
