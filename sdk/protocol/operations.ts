import type { Failure } from './errors.js';
import type { Profile } from './profile.js';
import type * as T from './types.js';

export interface Hello {
  token?: string;
  service?: T.Declaration;
  /** Whoever shows it again continues the same numbering of sends, and is the same service if there is no key. */
  secret?: string;
  /** Tells a process that is back from its successor: which it is, and how long ago it started. */
  process?: { id: string; ageMs: number };
  /** Refuse with the code `NOT_NEEDED` unless the server has one of these roles. */
  roles?: number[];
  /** Refuse likewise if the server's store is one of these: the client has it under another address. */
  exceptStores?: string[];
  /** Refuse likewise unless the server holds mail or a registration for this service. */
  onlyWithMail?: boolean;
}

export interface Welcome {
  server: { name: string; role: number; storeId: string };
  id: string;
  user?: string;
  /** The first part of this sender's message ids. */
  origin: string;
  /** The highest number among this sender's messages that the server has. */
  received: number;
  /** Stays the same for as long as the server remembers this sender's transient messages. */
  memory: string;
  heartbeatMs: number;
  expiresInMs?: number;
  limits: { bodyBytes: number; headerBytes: number; sendWindow: number; sendWindowBytes: number };
}

export interface SendParams extends T.RouteOptions, T.Extras {
  to: Profile;
  event: string;
  body?: unknown;
  ttlMs?: number;
  timeoutMs?: number;
}

/** A message that a service now holds, and settles by its `tag`. */
export interface Handed extends T.Envelope {
  tag: number;
  /** Whether the sender waits for a reply. */
  request: boolean;
  body?: unknown;
}

/** What the deliveries of one route have in common. */
export interface Heading extends Pick<Handed, 'event' | 'to' | 'from' | 'request'> {
  origin: string;
  stored: boolean;
}

/** Word of one send in the binary encoding. `error` and `done` end it; the rest comes before its confirmation. */
export interface Outcome extends Partial<T.Sent> {
  error?: Failure;
  done?: true;
  /** Accepted, but the sender is to wait for `done`, because the receiver is behind. */
  paced?: true;
}

type Operation<Params, Result = null> = { params: Params; result: Result };

/** What a client may ask of a server, in any encoding. */
export interface Operations {
  hello: Operation<Hello, Welcome>;
  renew: Operation<{ token: string }, { expiresInMs?: number }>;
  declare: Operation<T.Traits & Pick<T.Declaration, 'events'>>;
  moved: Operation<object>;
  drain: Operation<object>;
  leave: Operation<{ disconnect?: T.DisconnectMode; ifQuietMs?: number }, { left: boolean }>;
  send: Operation<SendParams, T.Sent>;
  broadcast: Operation<SendParams, T.Sent>;
  request: Operation<SendParams, unknown>;
  clear: Operation<{ id: string }, { cleared: boolean }>;
  ack: Operation<{ tag: number; reply?: unknown }>;
  nack: Operation<{ tag: number; reason?: string; retryable?: boolean }>;
  prefetch: Operation<{ event: string; count: number; recallFrom?: number }>;
  get: Operation<{ match?: T.MessageProfile; timeoutMs?: number }, Handed | null>;
  envelopes: Operation<{ match?: T.MessageProfile; limit?: number }, T.WaitingEnvelope[]>;
  services: Operation<{ match?: Profile }, T.ServiceInfo[]>;
  watch: Operation<{ watch: number; match?: Profile }>;
  unwatch: Operation<{ watch: number }>;
  deadLetters: Operation<{ match?: T.DeadLetterProfile; limit?: number; bodies?: boolean }, T.DeadLetter[]>;
  redrive: Operation<{ match: T.DeadLetterProfile }, { count: number }>;
  purge: Operation<{ match: T.DeadLetterProfile }, { count: number }>;
}

export type Method = keyof Operations;
export type Params<M extends Method> = Operations[M]['params'];
export type Result<M extends Method> = Operations[M]['result'];

/** What a server tells a client unasked. */
export interface Notices {
  /** Stop working on a held message. If `revoked`, it is no longer held and its place is free. */
  cancel: { tag: number; id: string; reason: Failure; revoked: boolean };
  /** Deliveries of this event before this notice were taken back. */
  recalled: { event: string };
  services: { watch: number; change: T.ServiceChange };
  undeliverable: T.Undeliverable;
  /** Frames of more than this many bytes are best compressed; `null` ends that. Binary encoding only. */
  compress: { above: number | null };
  /** Asks for a frame in return. Binary encoding only. */
  ping: null;
  /** The server is about to close this connection. */
  closing: Failure;
}

export type Notice = { [Name in keyof Notices]: [name: Name, params: Notices[Name]] }[keyof Notices];

/** The part of a declaration that `declare` replaces. A field that is missing is there as `undefined`. */
export function changeablePartOf({ type, properties, status, priority, events }: T.Declaration): Params<'declare'> {
  return { type, properties, status, priority, events };
}

export const MAX_ROUTE_BYTES = 16 * 1024;
export const DEFAULT_REQUEST_TIMEOUT_MS = 30_000;
/** Either end gives a connection up after this many heartbeats of silence. */
export const MISSED_HEARTBEATS = 3;
