import { clockLead, toSystemTime } from '../../../sdk/base/time.js';
import { Span, Writer } from '../../../sdk/protocol/bytes.js';
import type { Failure } from '../../../sdk/protocol/errors.js';
import { unpack } from '../../../sdk/protocol/frames.js';
import type { RouteParams, Sender, Step } from '../../../sdk/protocol/types.js';
import { boundTo, type Copy, DeadLetterInfo, isSeed, type Thrown } from '../model/copy.js';
import type { Part } from '../model/forward.js';
import type { Message } from '../model/message.js';
import type { Route } from '../model/route.js';
import type { Segment } from '../model/segment.js';
import type { Parenthood } from '../model/step.js';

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

/** Left out for a message with no options but headers, and one untried copy. */
export interface DetailsRecord {
  copies: CopyRecord[];
  headers?: Uint8Array;
  expiresAt?: number;
  dueAt?: number;
  retryAt?: number;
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
  step?: Step;
  parenthood?: Parenthood;
}

export type MessageRecord = [
  route: number,
  seq: number,
  rank: number,
  acceptedAt: number,
  offset: number,
  size: number,
  /** A number is the length of its part of the row's `headers`, and says that it has no other details. */
  details?: DetailsRecord | number,
];

export interface EnvelopesRecord {
  /** The length of the segment's row of bodies. */
  bytes: number;
  /** The CRC-32 of that row before any codec. It may be left out. */
  checksum?: number;
  routes: RouteRecord[];
  messages: MessageRecord[];
  /** End to end, since a value for each message would cost more than all the rest. */
  headers?: Uint8Array;
  /**
   * Set on a page whose mail has never been handed out, to its owner's epoch. A later owner cannot rely on it, since mail
   * is handed out before the commit that deletes its page.
   */
  freshIn?: number;
}

export function detailsIn({ 6: details }: MessageRecord): DetailsRecord | undefined {
  return typeof details === 'number' ? undefined : details;
}

export function decodeEnvelopes(value: Uint8Array): EnvelopesRecord {
  const record = unpack(Span.of(value)) as EnvelopesRecord;
  const fits = ([route, , , , offset, size]: MessageRecord) => route in record.routes && offset + size <= record.bytes;
  if (!record.messages.every(fits)) throw new Error('a message points outside its segment');
  const headerBytes = record.messages.reduce((sum, { 6: more }) => sum + (typeof more === 'number' ? more : 0), 0);
  if (headerBytes !== (record.headers?.length ?? 0)) throw new Error('its headers are not whole');
  return record;
}

/** A message among `kept` that has ended is written as if its last copy still waited. */
export function envelopesRecord({ bytes, checksum }: Segment, kept: readonly Message[]): EnvelopesRecord {
  const routes: Route[] = [];
  const lead = clockLead();
  const headers: Span[] = [];
  const messages = kept.map((message): MessageRecord => {
    const { route, seq, rank, offset, size } = message;
    const acceptedAt = message.acceptedAt - lead;
    const index = routes.lastIndexOf(route);
    const at = index >= 0 ? index : routes.push(route) - 1;
    if (!isPlain(message)) return [at, seq, rank, acceptedAt, offset, size, detailsRecord(message)];
    const own = message.details?.headers;
    if (own === undefined) return [at, seq, rank, acceptedAt, offset, size];
    headers.push(own);
    return [at, seq, rank, acceptedAt, offset, size, own.length];
  });
  return {
    bytes,
    checksum,
    routes: routes.map(routeRecord),
    messages,
    headers: headers.length > 0 ? joined(headers) : undefined,
  };
}

export function joined(spans: readonly Span[]): Uint8Array {
  if (spans.length === 1) return spans[0]!.toBytes();
  const writer = new Writer(0);
  writer.reserve(spans.reduce((sum, { length }) => sum + length, 0));
  for (const span of spans) writer.copy(span);
  return writer.take().toBytes();
}

function isPlain(message: Message): boolean {
  const { details, copy } = message;
  if (message.route.copies !== 1 || copy!.attempts > 0 || copy!.state instanceof DeadLetterInfo) return false;
  if (details === undefined) return true;
  const { expiresAt, dueAt, retryAt, answered, orderKey, idempotencyKey, sticky, forward, parenthood } = details;
  const extra = orderKey ?? idempotencyKey ?? sticky ?? forward ?? parenthood;
  return expiresAt + dueAt + retryAt === 0 && !answered && extra === undefined;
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
    retryAt: toSystemTime(details?.retryAt ?? 0) || undefined,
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
    step: details?.step,
    parenthood: details?.parenthood,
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
