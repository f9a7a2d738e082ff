import { clockLead, toSystemTime } from '../../../sdk/base/time.js';
import { Span } from '../../../sdk/protocol/bytes.js';
import type { Failure } from '../../../sdk/protocol/errors.js';
import { unpack } from '../../../sdk/protocol/frames.js';
import type { RouteParams, Sender } from '../../../sdk/protocol/types.js';
import { boundTo, type Copy, DeadLetterInfo, isSeed, type Thrown } from '../model/copy.js';
import type { Part } from '../model/forward.js';
import type { Message } from '../model/message.js';
import type { Route } from '../model/route.js';
import type { Segment } from '../model/segment.js';

// These shapes are part of the disk format. Changing what a field means needs a new format number and a migration.
// Their times are by the system clock.

export interface RouteRecord {
  origin: string;
  namespace: string;
  user?: string;
  from: Sender;
  params: RouteParams;
  branch?: number;
}

/** `service` is the id of the one service that the copy is for, or null. */
export type CopyRecord = [
  service: string | null,
  attempts: number,
  state?: 'seed' | { reason: Failure; diedAt: number; noticed: boolean; holder?: string; thrown?: Thrown },
];

/** Left out for a message with no options and one untried copy. */
export interface DetailsRecord {
  copies: CopyRecord[];
  headers?: Uint8Array;
  expiresAt?: number;
  dueAt?: number;
  orderKey?: string;
  idempotencyKey?: string;
  takenBy?: string[];
  unissued?: number;
  answered?: boolean;
  reached?: boolean;
  forwarded?: true;
  /** Of a forwarded message. Without it, all are required and the original answers. */
  part?: Part & { expectsReply: boolean };
  sticky?: string;
  session?: string;
}

export type MessageRecord = [
  route: number,
  seq: number,
  rank: number,
  acceptedAt: number,
  offset: number,
  size: number,
  details?: DetailsRecord,
];

export interface EnvelopesRecord {
  /** The length of the segment's row of bodies. */
  bytes: number;
  /** The CRC-32 of that row before any codec. It may be left out. */
  checksum?: number;
  routes: RouteRecord[];
  messages: MessageRecord[];
  /** Only in a page: none of its mail has ever been handed out. */
  fresh?: boolean;
}

export function decodeEnvelopes(value: Uint8Array): EnvelopesRecord {
  const record = unpack(Span.of(value)) as EnvelopesRecord;
  const fits = ([route, , , , offset, size]: MessageRecord) => route in record.routes && offset + size <= record.bytes;
  if (!record.messages.every(fits)) throw new Error('a message points outside its segment');
  return record;
}

/** A message among `kept` that has ended is written as if its last copy still waited. */
export function envelopesRecord({ bytes, checksum }: Segment, kept: readonly Message[]): EnvelopesRecord {
  const routes: Route[] = [];
  const lead = clockLead();
  const messages = kept.map((message) => {
    const { route, seq, rank, offset, size } = message;
    const acceptedAt = message.acceptedAt - lead;
    const index = routes.lastIndexOf(route);
    const record: MessageRecord = [index >= 0 ? index : routes.push(route) - 1, seq, rank, acceptedAt, offset, size];
    if (!isPlain(message)) record.push(detailsRecord(message));
    return record;
  });
  return { bytes, checksum, routes: routes.map(routeRecord), messages };
}

function isPlain({ details, copy, route }: Message): boolean {
  return (
    details === undefined && route.copies === 1 && copy!.attempts === 0 && !(copy!.state instanceof DeadLetterInfo)
  );
}

function routeRecord({ lane: { origin, namespace, user }, from, params, branch }: Route): RouteRecord {
  return { origin, namespace, user, from, params, branch: branch || undefined };
}

function detailsRecord(message: Message): DetailsRecord {
  const { details } = message;
  const copies = message.kept > 0 ? message.copies() : [message.copy!];
  // An open copy goes back to its queue in a restart, and its service may take it again.
  const holders = new Set(details?.assigned?.values());
  return {
    copies: copies.map(copyRecord),
    headers: details?.headers?.toBytes(),
    expiresAt: toSystemTime(details?.expiresAt ?? 0) || undefined,
    dueAt: toSystemTime(details?.dueAt ?? 0) || undefined,
    orderKey: details?.orderKey,
    idempotencyKey: details?.idempotencyKey,
    takenBy: details?.takenBy && [...details.takenBy].filter((id) => !holders.has(id)),
    unissued: details?.unissued || undefined,
    answered: details?.answered || undefined,
    reached: details?.reached || undefined,
    forwarded: details?.forward && true,
    part: details?.forward && { ...details.part!, expectsReply: details.forward.expectsReply },
    sticky: details?.sticky,
    session: details?.session?.id,
  };
}

function copyRecord(copy: Copy): CopyRecord {
  const { state, attempts } = copy;
  if (isSeed(copy)) return [null, 0, state instanceof DeadLetterInfo ? deathRecord(state) : 'seed'];
  const service = boundTo(copy) ?? null;
  return state instanceof DeadLetterInfo ? [service, attempts, deathRecord(state)] : [service, attempts];
}

function deathRecord({ reason, diedAt, noticed, holder, thrown }: DeadLetterInfo): CopyRecord[2] {
  return { reason, diedAt: toSystemTime(diedAt), noticed, holder, thrown };
}
