import { MAX_BODY_DEPTH } from '../../sdk/protocol/tags.js';

const KiB = 1024;
const MiB = 1024 * KiB;
const GiB = 1024 * MiB;
const MINUTE = 60_000;
const DAY = 24 * 60 * MINUTE;

export const MAX_NAME_LENGTH = 256;

/** Every bound of the server: its default, and what happens at it. Each can be set under `limits` in server.json. */
export const limitTable = {
  bodyBytes: [16 * MiB, 'An encoded body or reply. Larger ones get TOO_LARGE.'],
  bodyValues: [2_000_000, 'Values and keys in one body, reply or JSON-RPC frame. More get TOO_LARGE.'],
  bodyDepth: [MAX_BODY_DEPTH, 'Levels of nesting in a body or reply, at most 256. More get INVALID_BODY.'],
  nameLength: [MAX_NAME_LENGTH, 'Characters in a name, type, key or event, at most 256. More get INVALID_ARGUMENT.'],
  headerBytes: [8 * KiB, 'The headers of one message. Larger ones get TOO_LARGE.'],
  declarationBytes: [1 * MiB, 'One declaration with all its schemas. Larger ones get TOO_LARGE.'],
  schemaBytes: [64 * KiB, 'One schema, as JSON. Larger ones get TOO_LARGE.'],
  schemaCompileMs: [500, 'Time to compile one schema, as estimated and then as taken. Slower ones get TOO_LARGE.'],
  eventsPerService: [256, 'Events that one service declares. More get TOO_LARGE.'],
  connections: [20_000, 'Open connections. More get HTTP status 503.'],
  services: [100_000, 'Registrations, warm ones included. More get CAPACITY_EXCEEDED.'],
  registrationBytes: [512 * MiB, 'Joins, and declarations and watches past 2 KiB each. More get CAPACITY_EXCEEDED.'],
  senders: [200_000, 'Senders remembered for deduplication. Past it the longest absent is forgotten.'],
  helloMs: [10_000, 'Time for a new connection to say hello. Then it is closed.'],
  pendingCalls: [1024, 'Unanswered calls other than sends on one connection. More get CAPACITY_EXCEEDED.'],
  pendingResults: [100_000, 'Results that one connection waits for. More get CAPACITY_EXCEEDED.'],
  watches: [256, 'Watches of one connection. More get CAPACITY_EXCEEDED.'],
  listBytes: [64 * MiB, 'One listing, or the answers to one JSON-RPC batch. Larger ones get TOO_LARGE.'],
  frameBytes: [34 * MiB, 'One WebSocket frame. Past it, close code 1009. Unless set, it follows bodyBytes.'],
  frameRecords: [16_384, 'Records in one binary frame. Past it the connection is closed with TOO_LARGE.'],
  sendWindow: [4096, 'Unconfirmed sends of one sender. The SDK waits; other clients get CAPACITY_EXCEEDED.'],
  sendWindowBytes: [8 * MiB, 'The same in bytes. One message may always be unconfirmed, whatever its size.'],
  receiveWindowBytes: [8 * MiB, 'Unacknowledged bodies that one event of one service holds. More wait on the server.'],
  socketBytes: [256 * MiB, 'Output waiting for a peer that does not read. Past it the connection is closed.'],
  outputBytes: [2 * GiB, 'The same for all peers. At half, deliveries wait; past it, the worst holder is closed.'],
  outputStallMs: [5000, 'While deliveries wait so, a peer that reads under 1% of its output in this is closed.'],
  inputBytes: [512 * MiB, 'Frames that have partly arrived, from all peers. Past it, the worst holder is closed.'],
  routeBytes: [128 * MiB, 'Routes kept ready, past 1,024 a connection. Past it, some are made anew; no send fails.'],
  paceMessages: [8192, 'Transient messages in one queue, past which their senders are confirmed as it drains.'],
  paceBytes: [16 * MiB, 'The same in bytes.'],
  queueTransientMessages: [100_000, 'Transient messages in one queue. More get CAPACITY_EXCEEDED.'],
  queueTransientBytes: [64 * MiB, 'The same in bytes.'],
  residentBytes: [16 * GiB, 'All that a server keeps in memory for mail and services. More gets CAPACITY_EXCEEDED.'],
  cacheBytes: [32 * MiB, 'Bodies of stored mail that are in memory as well. Past it, the oldest are read again.'],
  residentMessages: [32_768, 'Waiting stored messages in memory. Past it, the oldest are only on disk; no send fails.'],
  queueMessages: [1_000_000_000, 'Messages of any kind in one queue. More get CAPACITY_EXCEEDED.'],
  messages: [1_000_000_000, 'Unsettled copies and dead letters in the whole server. More get CAPACITY_EXCEEDED.'],
  memoryBytes: [512 * MiB, 'Transient bodies and headers in memory. At it, unpageable mail gets CAPACITY_EXCEEDED.'],
  storeBytes: [1024 * GiB, 'Stored mail, dead letters included. More gets CAPACITY_EXCEEDED; acknowledgements go on.'],
  roomBytes: [2 * GiB, 'The stored messages of all rooms. At it, stored publications get CAPACITY_EXCEEDED.'],
  deadLetters: [100_000, "One namespace's dead letters of transient mail. Past it the oldest is discarded."],
  deadLetterBytes: [1 * GiB, 'The same in bytes.'],
  deadLetterMs: [7 * DAY, 'How long a dead letter is kept.'],
  absentMs: [7 * DAY, 'How long stored mail to a name waits for a worker. Then it is dead-lettered.'],
  absentCopies: [1000, 'Broadcasts kept for each event of a vanished receiver with no key. It misses later ones.'],
  idempotencyMs: [10 * MINUTE, 'How long an idempotencyKey is remembered.'],
  idempotencyBytes: [128 * MiB, 'Remembered idempotency keys and their replies. More get CAPACITY_EXCEEDED.'],
  resultMs: [DAY, 'How long the result of a submitted job is kept, unless its keepMs is less.'],
  results: [1_000_000_000, 'Stored results. At it new jobs get CAPACITY_EXCEEDED; no result goes before its time.'],
  resultBytes: [1024 * GiB, 'The same in bytes.'],
  sessions: [100_000, 'Sticky sessions. More get CAPACITY_EXCEEDED.'],
  sessionIdleMs: [10 * MINUTE, 'How long a sticky session lasts without a message, unless its service says.'],
  requestGraceMs: [2000, 'How long a request waits when every candidate is disconnected. Then it fails.'],
  arrivalGraceMs: [5000, 'How long after a failover or restart a send waits for its addressee to arrive.'],
} as const satisfies Record<string, readonly [value: number, meaning: string]>;

/** `frameBytes` is there only if it is set: see `maxFrameBytes`. */
export type Limits = Record<Exclude<keyof typeof limitTable, 'frameBytes'>, number> & { frameBytes?: number };

/** What the codec and stored data can always read, so that no setting makes a store unreadable under another. */
export const limitMaxima: Partial<Limits> = { bodyDepth: MAX_BODY_DEPTH, nameLength: MAX_NAME_LENGTH };

/** Room for the largest body behind a frame's other records. With less, the SDK would resend one for ever. */
export function leastFrameBytes({ bodyBytes, declarationBytes }: Limits): number {
  return bodyBytes + declarationBytes + MiB;
}

/** Room for it as base64 or escaped JSON too, or for a forward between servers. */
export function ampleFrameBytes(limits: Limits): number {
  return leastFrameBytes(limits) + limits.bodyBytes;
}

export function maxFrameBytes(limits: Limits): number {
  return limits.frameBytes ?? ampleFrameBytes(limits);
}
