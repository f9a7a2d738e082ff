import { clockLead } from '../../../../sdk/base/time.js';
import { Span } from '../../../../sdk/protocol/bytes.js';
import type { Failure } from '../../../../sdk/protocol/errors.js';
import { pack, unpack } from '../../../../sdk/protocol/frames.js';
import type { Profile } from '../../../../sdk/protocol/profile.js';
import type { HandlerError, Sender, Step } from '../../../../sdk/protocol/types.js';
import type { JobRoute } from '../../model/route.js';

/** The `expiresAt` of the reply of a forwarded job whose other parts still run. */
export const HELD = 0;

/** What a result is taken to cost beside its reply. */
const ROW_BYTES = 256;

/** What only administrators are told of a failure. */
export interface Hidden {
  /** If its sender is shown less. */
  reason?: Failure;
  error?: HandlerError;
}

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
  readonly hidden?: Hidden;
  /** A result that 0.1.0 stored has none, and 0 for its attempts and times. */
  readonly job?: JobRoute;
  readonly attempts: number;
  /** Both are whole milliseconds, by the system clock. */
  readonly acceptedAt: number;
  readonly endedAt: number;
  readonly step?: Step;
  /** Nobody is told of it before it is on disk, since after a crash the job would run again and might end otherwise. */
  saved: boolean;
}

/** A row of `results`. Its `expiresAt` is by the system clock. */
export interface ResultRecord extends Omit<Result, 'id' | 'saved' | 'job' | 'attempts' | 'acceptedAt' | 'endedAt'> {
  /** Its route is packed by itself, since many results share one. */
  job?: [route: Uint8Array, attempts: number, acceptedAt: number, endedAt: number];
  /** Once the system clock has been set back: the process that wrote it, and `expiresAt` by its `now()`. */
  steady?: [process: number, expiresAt: number];
}

export const costOf = ({ size }: Result): number => ROW_BYTES + size;

let lastRoute: { job: JobRoute; packed: Uint8Array } | undefined;

function packRoute(job: JobRoute): Uint8Array {
  if (lastRoute?.job !== job) lastRoute = { job, packed: pack([job.to, job.event, job.from]).toBytes() };
  return lastRoute.packed;
}

function unpackRoute(packed: Uint8Array): JobRoute {
  const [to, event, from] = unpack(Span.of(packed)) as [Profile, string, Sender];
  return { to, event, from };
}

export function encodeResult(result: Result): Uint8Array {
  const { namespace, user, expiresAt, size, checksum, error, hidden, step } = result;
  const job: ResultRecord['job'] = result.job && [
    packRoute(result.job),
    result.attempts,
    result.acceptedAt,
    result.endedAt,
  ];
  const lead = expiresAt === HELD ? 0 : clockLead();
  const record: ResultRecord = {
    namespace,
    user,
    expiresAt: expiresAt - lead,
    size,
    checksum,
    error,
    hidden,
    step,
    job,
  };
  if (lead > 0) record.steady = [performance.timeOrigin, expiresAt];
  return pack(record).toBytes();
}

/** `lead` is `clockLead()` as it was when the store was opened, so that a later step of the clock moves no expiry. */
export function decodeResult(id: string, value: Uint8Array, lead: number): Result {
  const record = unpack(Span.of(value)) as ResultRecord;
  const { namespace, user, expiresAt: stored, size, checksum, error, hidden, step, steady } = record;
  const [route, attempts = 0, acceptedAt = 0, endedAt = 0] = record.job ?? [];
  if (typeof stored !== 'number' || typeof size !== 'number') throw new Error('it is no result');
  const expiresAt = steady?.[0] === performance.timeOrigin ? steady[1] : stored && stored + lead;
  const job = route && unpackRoute(route);
  return {
    id,
    namespace,
    user,
    expiresAt,
    size,
    checksum,
    error,
    hidden,
    job,
    attempts,
    acceptedAt,
    endedAt,
    step,
    saved: true,
  };
}
