import type { Failure } from '../../sdk/protocol/errors.js';
import type { Identity, Profile } from '../../sdk/protocol/profile.js';
import type { Keep } from '../../sdk/protocol/rooms.js';
import type { Delivery, Envelope as BaseEnvelope, EventSettings, Headers } from '../../sdk/protocol/types.js';
import type { Peer } from '../operations/peer.js';

export type { Settlement } from '../core/model/policy.js';
export type { Quota } from '../core/model/quota.js';
export type { Action, DeclaredService, Peer, Permission } from '../operations/peer.js';

/** A message without its body. */
export interface Envelope extends Readonly<BaseEnvelope> {
  readonly namespace: string;
  readonly delivery: Delivery;
  readonly copies: number | 'all';
  readonly priority: number;
  /** Whether the sender waits for a reply. */
  readonly request: boolean;
  /** Whether it is a job, whose reply is stored as its result. */
  readonly submitted: boolean;
  /** In milliseconds since 1970, if it has a time limit. */
  readonly expiresAt: number | undefined;
  readonly orderKey: string | undefined;
  readonly sticky: string | undefined;
  readonly aliveMs: number | undefined;
}

/** Frozen. To alter a message, return `{ change }`. */
export interface Message<Body = unknown> extends Envelope {
  readonly body: Body;
}

export interface Rejection {
  /** The message of the error that the peer gets. */
  reject: string;
  code?: string;
  retryAfterMs?: number;
}

export interface Credentials {
  user?: string;
  namespace?: string;
  claims?: Record<string, unknown>;
  /** In milliseconds since 1970. The connection ends then, unless it has renewed its token. */
  expiresAt?: number;
}

/** Each field that is given replaces the message's own. */
export interface CopyChange {
  body?: unknown;
  headers?: Headers;
}

export interface MessageChange extends CopyChange {
  to?: Profile;
  event?: string;
  copies?: number | 'all';
  priority?: number;
  ttlMs?: number;
  delayMs?: number;
  orderKey?: string;
  /** A session's key; `true` for the sender's id; `false` for no session. */
  sticky?: string | boolean;
}

/** One of the messages that a `{ forward }` makes. */
export interface ForwardEntry extends MessageChange {
  /** Default true. Otherwise the sender does not wait for it or fail with it, and it is left out if it is refused. */
  required?: boolean;
  /** Whether its reply may be the sender's, who gets the first that comes. Default: true for the first entry only. */
  answers?: boolean;
}

/** A connected service that could take a message. Its `running` and `free` are always current. */
export interface Candidate extends Readonly<Identity> {
  readonly priority: number;
  /** How many messages of this event it holds, and how many it runs at once. */
  readonly running: number;
  readonly concurrency: number;
  /** Whether it could start the message now. If one that is not free is chosen, the message waits for it. */
  readonly free: boolean;
}

/** The first of these whose `match` fits a room's name applies. */
export interface RoomSettings {
  match: string | string[];
  /** Default: 1,000 messages, within 32 MiB and 24 hours. */
  keep?: Partial<Keep>;
  /** With these, other events are refused. */
  events?: Record<string, Pick<EventSettings, 'schema' | 'assertFormats'>>;
}

export interface Refusal {
  readonly operation: string;
  readonly reason: Failure;
  readonly peer: Peer;
  readonly message: Envelope | undefined;
}

/** Transforms what is stored. It is given one or several bodies at a time, as bytes that mean nothing to it. */
export interface Codec {
  /** Recorded with the data, so that the server knows which codec reads it. */
  name: string;
  /** Returning nothing stores the bytes as they are. */
  encode(bytes: Uint8Array): Uint8Array | undefined | Promise<Uint8Array | undefined>;
  decode(bytes: Uint8Array): Uint8Array | Promise<Uint8Array>;
}

/** Keys and values that outlive a restart, private to one entry. Values are what a body may be. */
export interface Storage {
  get(key: string): unknown;
  keys(): string[];
  /** Resolves once it is on disk. */
  set(key: string, value: unknown): Promise<void>;
  delete(key: string): Promise<void>;
  /** Until this version retires, tells of each key that another server of a cluster has changed. */
  watch(listener: (key: string) => void): void;
}

export interface ThreadOptions {
  /** How many calls run at once. Default 2. */
  threads?: number;
  /** The most that each thread's heap may hold. Default 256. */
  memoryMb?: number;
}

/** The functions that a module exports, as called from another thread. Arguments and results are copied. */
export type Threaded<Module> = {
  readonly [Name in keyof Module]: Module[Name] extends (...args: infer Args) => infer Result
    ? (...args: Args) => Promise<Awaited<Result>>
    : never;
};

export interface Metrics {
  count(name: string, by?: number): void;
  set(name: string, value: number): void;
}
