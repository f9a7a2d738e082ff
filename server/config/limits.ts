import { MAX_BODY_DEPTH } from '../../sdk/protocol/tags.js';

const KiB = 1024;
const MiB = 1024 * KiB;
const GiB = 1024 * MiB;
const MINUTE = 60_000;
const DAY = 24 * 60 * MINUTE;

export const MAX_NAME_LENGTH = 256;

/** Every bound of the server: its default, and what happens at it. Each can be set under `limits` in server.json. */
export const limitTable = {
  bodyBytes: [16 * MiB, 'The size of one encoded body or reply. A larger one gets TOO_LARGE.'],
  bodyValues: [2_000_000, 'The number of values and keys in one body, reply or JSON-RPC frame. More get TOO_LARGE.'],
  bodyDepth: [MAX_BODY_DEPTH, 'How deeply a body or reply may nest, at most 256. A deeper one gets INVALID_BODY.'],
  nameLength: [
    MAX_NAME_LENGTH,
    'The characters in a name, type, key or event, at most 256. More get INVALID_ARGUMENT.',
  ],
  headerBytes: [8 * KiB, "The size of one message's headers. Larger ones get TOO_LARGE."],
  declarationBytes: [1 * MiB, 'The size of all that one service declares, with its schemas. More gets TOO_LARGE.'],
  schemaBytes: [64 * KiB, 'The size of one schema, as JSON. A larger one gets TOO_LARGE.'],
  schemaCompileMs: [
    500,
    'How long one schema may take to compile, by estimate or in fact. A slower one gets TOO_LARGE.',
  ],
  eventsPerService: [256, 'The number of events that one service may declare. More get TOO_LARGE.'],
  listBytes: [
    64 * MiB,
    'The size of one listing, or of the answers to one JSON-RPC batch. A larger one gets TOO_LARGE.',
  ],

  connections: [20_000, 'The number of open connections. A further one gets HTTP status 503.'],
  helloMs: [10_000, 'How long a new connection has to send its hello. After that it is closed.'],
  services: [
    100_000,
    'The number of registered services, including disconnected ones that may return. More get CAPACITY_EXCEEDED.',
  ],
  registrationBytes: [
    512 * MiB,
    'The memory for room memberships, and for all but the first 2 KiB of each declaration and watch. More gets CAPACITY_EXCEEDED.',
  ],
  senders: [
    200_000,
    'The number of senders remembered in order to detect resent messages. Past it, the one that has been away longest is forgotten.',
  ],
  pendingCalls: [
    1024,
    'The number of unanswered calls on one connection, not counting sends. More get CAPACITY_EXCEEDED.',
  ],
  pendingResults: [100_000, 'The number of job results that one connection may wait for. More get CAPACITY_EXCEEDED.'],
  watches: [256, 'The number of watches on one connection. More get CAPACITY_EXCEEDED.'],

  frameBytes: [
    34 * MiB,
    'The size of one WebSocket frame. A larger one closes the connection with code 1009. Unless you set it, it grows with bodyBytes.',
  ],
  frameRecords: [16_384, 'The number of records in one binary frame. More close the connection with TOO_LARGE.'],
  sendWindow: [
    4096,
    'The number of unconfirmed sends of one sender. At it the SDK waits, and other clients get CAPACITY_EXCEEDED.',
  ],
  sendWindowBytes: [
    8 * MiB,
    "The size of one sender's unconfirmed sends, with the effect of sendWindow. A single message may always be sent.",
  ],
  receiveWindowBytes: [
    8 * MiB,
    'The size of the unacknowledged bodies that a service may hold for one event. Further messages wait on the server.',
  ],
  socketBytes: [
    256 * MiB,
    'The output that may wait for one client that is not reading. Past it, its connection is closed.',
  ],
  outputBytes: [
    2 * GiB,
    'The output that may wait for all clients together. At half of it, deliveries pause. Past it, the connection with the most is closed.',
  ],
  outputStallMs: [
    5000,
    'While outputBytes has paused deliveries, a client that reads under 1% of its waiting output in this time is disconnected.',
  ],
  inputBytes: [
    512 * MiB,
    'The size of all frames that have only partly arrived. Past it, the connection with the most is closed.',
  ],

  queueMessages: [1_000_000_000, 'The number of messages of any kind in one queue. More get CAPACITY_EXCEEDED.'],
  queueTransientMessages: [100_000, 'The number of transient messages in one queue. More get CAPACITY_EXCEEDED.'],
  queueTransientBytes: [64 * MiB, 'The size of the transient messages in one queue. More get CAPACITY_EXCEEDED.'],
  paceMessages: [
    8192,
    'Past this many transient messages in one queue, senders are slowed: a send is confirmed only as a message leaves.',
  ],
  paceBytes: [
    16 * MiB,
    'Past this size of the transient messages in one queue, senders are slowed as at paceMessages.',
  ],
  messages: [
    1_000_000_000,
    'The number of messages and dead letters in the whole server, counting each copy. More get CAPACITY_EXCEEDED.',
  ],
  storeBytes: [
    1024 * GiB,
    'The size of all stored messages and dead letters. More get CAPACITY_EXCEEDED, while acknowledgements still work.',
  ],

  residentBytes: [
    16 * GiB,
    'The memory budget: all that the server keeps in memory for messages and services. More gets CAPACITY_EXCEEDED.',
  ],
  memoryBytes: [
    512 * MiB,
    'The memory for headers and transient bodies. At it, messages that cannot wait on disk get CAPACITY_EXCEEDED.',
  ],
  residentMessages: [
    32_768,
    'The number of waiting stored messages that are kept in memory. The rest wait only on disk, and no send fails.',
  ],
  cacheBytes: [32 * MiB, 'The cache of stored bodies. Past it, the oldest are dropped and read from disk when needed.'],
  routeBytes: [
    128 * MiB,
    "The cache of senders' addresses and options, past 1,024 for each connection. Past it, some are worked out again, and no send fails.",
  ],

  roomBytes: [
    2 * GiB,
    'The size of the stored messages of all rooms together. At it, stored publications get CAPACITY_EXCEEDED.',
  ],

  resultMs: [DAY, "How long a job's result is kept, unless the job's keepMs is shorter."],
  results: [
    1_000_000_000,
    'The number of stored job results. At it, new jobs get CAPACITY_EXCEEDED. No result is deleted early.',
  ],
  resultBytes: [
    1024 * GiB,
    'The size of all stored job results. At it, new jobs get CAPACITY_EXCEEDED. No result is deleted early.',
  ],
  idempotencyMs: [10 * MINUTE, 'How long an idempotencyKey is remembered.'],
  idempotencyBytes: [
    128 * MiB,
    'The size of all remembered idempotency keys and their replies. More get CAPACITY_EXCEEDED.',
  ],
  sessions: [100_000, 'The number of sticky sessions. More get CAPACITY_EXCEEDED.'],
  sessionIdleMs: [
    10 * MINUTE,
    'How long a sticky session lasts without a message, unless its service sets another time.',
  ],

  requestGraceMs: [
    2000,
    'How long a worker that has lost its connection keeps its running messages, and how long a request waits for one to reconnect.',
  ],
  arrivalGraceMs: [5000, 'How long after a failover or restart a send waits for its receiver to connect.'],
  absentMs: [
    7 * DAY,
    'How long a stored message that was sent to a name waits for a worker. After that it becomes a dead letter.',
  ],
  absentCopies: [
    1000,
    'The number of broadcasts kept for each event of a disconnected receiver that has no key. It misses later ones.',
  ],

  deadLetterMs: [7 * DAY, 'How long a dead letter is kept.'],
  deadLetters: [
    100_000,
    'The number of dead letters of transient messages in one namespace. Past it, the oldest is discarded.',
  ],
  deadLetterBytes: [
    1 * GiB,
    'The size of the dead letters of transient messages in one namespace. Past it, the oldest is discarded.',
  ],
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
