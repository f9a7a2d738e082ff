import { setImmediate as nextTurn } from 'node:timers/promises';
import { type Environment, openEnvironment } from './environment.js';
import { explain } from './rows.js';
import { verifyFile } from './verify.js';

/** LMDB holds what a transaction writes in memory. */
const TRANSACTION_BYTES = 32 * 1024 * 1024;
const ROW_BYTES = 64;

/**
 * Writes the rows of the file at `path`, with their checksums, into a new file that has no free space. Nobody may be
 * writing to it. LMDB's own compacting copy refuses a file that has lost track of a free page.
 */
export async function copyCompactly(path: string, draft: string): Promise<void> {
  verifyFile(path);
  const source = await openEnvironment(path, true);
  let target: Environment | undefined;
  try {
    target = await openEnvironment(draft);
    await appendAll(source, target);
  } catch (error) {
    throw await explain(error);
  } finally {
    await Promise.all([source.close(), target?.close()]);
  }
  verifyFile(draft);
}

async function appendAll(source: Environment, target: Environment): Promise<void> {
  const appendFrom = (start: Uint8Array | undefined) => {
    let bytes = 0;
    for (const { key, value, version } of source.getRange({ start, versions: true })) {
      if (bytes >= TRANSACTION_BYTES) return Buffer.from(key);
      target.putSync(key, value, { version, append: true });
      bytes += ROW_BYTES + value.length;
    }
    return undefined;
  };
  for (let next: Uint8Array | undefined; (next = target.transactionSync(() => appendFrom(next))) !== undefined;)
    await nextTurn();
  const [wanted, written] = [source, target].map((one) => (one.getStats() as { entryCount: number }).entryCount);
  if (written !== wanted) throw new Error(`only ${written} of its ${wanted} rows were copied`);
}
