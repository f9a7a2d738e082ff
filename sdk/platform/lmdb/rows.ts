import { constants } from 'node:os';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { crc32 } from 'node:zlib';
import { messageOf } from '../../protocol/errors.js';
import type { Environment } from './environment.js';
import { Damage } from './verify.js';

/** No value deletes the key. */
export type Row = readonly [key: string, value: Uint8Array | undefined];

/** The one row that is not the caller's. Its LMDB version is the owner's epoch; that of any other is a checksum. */
export const headerKey = Buffer.from('!');

const maxKeyBytes = 1978;
const { ENOSPC, EDQUOT, EFBIG, EIO } = constants.errno;
/** LMDB reports a short write as EIO. */
const outOfSpace = new Set<unknown>([ENOSPC, EDQUOT, EFBIG, EIO]);

export function readRow(environment: Environment, key: string): Uint8Array | 'damaged' | undefined {
  const bytes = Buffer.from(key);
  const entry = environment.getEntry(bytes);
  return entry && (checksum(bytes, entry.value) === entry.version ? entry.value : 'damaged');
}

/**
 * Visits the rows whose keys start with the character `tag`, in order, and without the tag. Throws `Damage` at one
 * that fails its checksum, unless there is a `skip` to tell.
 */
export function scanRows(
  environment: Environment,
  tag: string,
  visit: (key: string, value: Uint8Array) => void,
  skip: (key: string) => void = failChecksum,
): void {
  for (const [key, value] of taggedRows(environment, tag)) {
    if (value === 'damaged') skip(key);
    else visit(key, value);
  }
}

/** The same rows, for a caller that takes its time over them. */
export function* taggedRows(
  environment: Environment,
  tag: string,
): Generator<[key: string, value: Uint8Array | 'damaged']> {
  const start = Buffer.from(tag);
  const end = Buffer.of(start[0]! + 1);
  // A row with a damaged tag would be missed in silence. Keys are verified to be in order, so it lies next door.
  for (const neighbour of [{ start, reverse: true }, { start: end }]) {
    for (const { key, value, version } of environment.getRange({ ...neighbour, limit: 1, versions: true })) {
      const asOurs = Buffer.concat([start, key.subarray(1)]);
      if (key[0] !== start[0] && !headerKey.equals(key) && checksum(asOurs, value) === version)
        yield [nameOf(key), 'damaged'];
    }
  }
  for (const { key, value, version } of environment.getRange({ start, end, versions: true }))
    yield [nameOf(key), checksum(key, value) === version ? value : 'damaged'];
}

/** The rows from the key `from` on and before `to`, without the first character of their keys. */
export function* rowsBetween(
  environment: Environment,
  from: string,
  to: string,
  reverse = false,
): Generator<[key: string, value: Uint8Array | 'damaged']> {
  const [low, high] = [Buffer.from(from), Buffer.from(to)];
  const range = reverse
    ? { start: high, end: low, reverse, exclusiveStart: true, inclusiveEnd: true }
    : { start: low, end: high };
  for (const { key, value, version } of environment.getRange({ ...range, versions: true }))
    yield [nameOf(key), checksum(key, value) === version ? value : 'damaged'];
}

/** Reads every row, and throws `Damage` if one fails its checksum. */
export function verifyRows(environment: Environment): void {
  for (const { key, value, version } of environment.getRange({ versions: true })) {
    if (!headerKey.equals(key) && checksum(key, value) !== version) failChecksum(nameOf(key));
  }
}

/** Writes all of `rows` or none, on a pool thread, and resolves once they are synced. Values are not copied. */
export async function writeRows(environment: Environment, rows: readonly Row[], epoch: number): Promise<void> {
  // Whatever can throw comes first: lmdb commits the writes queued before a throw.
  const prepared = rows.map(([name, value]) => {
    const key = Buffer.from(name);
    if (key.length > maxKeyBytes) throw new Error(`a key is longer than ${maxKeyBytes - 1} bytes`);
    if (value !== undefined && !(value instanceof Uint8Array)) throw new Error('a value is not a Uint8Array');
    return { key, value, sum: value ? checksum(key, value) : 0 };
  });
  await commit(environment, epoch, () => {
    for (const { key, value, sum } of prepared) {
      void (value ? environment.put(key, value, sum) : environment.remove(key));
    }
  });
}

/** Commits what `queue` writes, if the header still has `epoch`. */
export async function commit(environment: Environment, epoch: number, queue: () => void): Promise<void> {
  let written;
  try {
    // The pool thread checks a conditional block itself, where a transaction would call back to this thread.
    const block = environment.ifVersion(headerKey, epoch, queue);
    // A second block starts the commit now rather than after this turn's I/O.
    [written] = await Promise.all([block, environment.batch(() => {})]);
  } catch (error) {
    throw await explain(error);
  }
  if (!written) throw new Error(`epoch ${epoch} no longer owns it`);
}

/** lmdb puts the cause in a second promise, which must be handled too. */
export async function explain(error: unknown): Promise<unknown> {
  const { commitError } = error as { commitError?: Promise<never> };
  const cause = (await Promise.race([commitError?.catch((reason: unknown) => reason), nextTurn()])) ?? error;
  if (!outOfSpace.has((cause as { code?: unknown }).code)) return cause;
  const reason = messageOf(cause).split(':')[0];
  return new Error(`the disk is full or failing (${reason}). Free some space; what was stored is whole`, { cause });
}

function checksum(key: Uint8Array, value: Uint8Array): number {
  // zlib answers 0 for a buffer with no memory behind it, whatever the starting value.
  return value.length === 0 ? crc32(key) : crc32(value, crc32(key));
}

const nameOf = (key: Uint8Array) => (key as Buffer).toString('utf8', 1);

export function failChecksum(key: string): never {
  throw new Damage(`the row ${JSON.stringify(key)} fails its checksum`);
}
