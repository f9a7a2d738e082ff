import { clockLead } from '../../../../sdk/base/time.js';
import { Span } from '../../../../sdk/protocol/bytes.js';
import type { Failure } from '../../../../sdk/protocol/errors.js';
import { pack, unpack } from '../../../../sdk/protocol/frames.js';

/** The `expiresAt` of the reply of a forwarded job whose other parts still run. */
export const HELD = 0;

/** What a result is taken to cost beside its reply. */
const ROW_BYTES = 256;

/** How a job has ended. Its reply is a row of `bodies`. */
export interface Result {
  readonly id: string;
  readonly namespace: string;
  readonly user?: string;
  readonly expiresAt: number;
  /** Of the reply. */
  readonly size: number;
  /** The CRC-32 of the reply before any codec. It may be left out. */
  readonly checksum?: number;
  readonly error?: Failure;
  /** Nobody is told of it before it is on disk, since after a crash the job would run again and might end otherwise. */
  saved: boolean;
}

/** A row of `results`. Its `expiresAt` is by the system clock. */
export interface ResultRecord extends Omit<Result, 'id' | 'saved'> {
  /** Once the system clock has been set back: the process that wrote it, and `expiresAt` by its `now()`. */
  steady?: [process: number, expiresAt: number];
}

export const costOf = ({ size }: Result): number => ROW_BYTES + size;

export function encodeResult({ namespace, user, expiresAt, size, checksum, error }: Result): Uint8Array {
  const lead = expiresAt === HELD ? 0 : clockLead();
  const record: ResultRecord = { namespace, user, expiresAt: expiresAt - lead, size, checksum, error };
  if (lead > 0) record.steady = [performance.timeOrigin, expiresAt];
  return pack(record).toBytes();
}

/** `lead` is `clockLead()` as it was when the store was opened, so that a later step of the clock moves no expiry. */
export function decodeResult(id: string, value: Uint8Array, lead: number): Result {
  const { namespace, user, expiresAt: stored, size, checksum, error, steady } = unpack(Span.of(value)) as ResultRecord;
  if (typeof stored !== 'number' || typeof size !== 'number') throw new Error('it is no result');
  const expiresAt = steady?.[0] === performance.timeOrigin ? steady[1] : stored && stored + lead;
  return { id, namespace, user, expiresAt, size, checksum, error, saved: true };
}
