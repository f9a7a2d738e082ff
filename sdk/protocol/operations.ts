import type { AdminOperations } from './admin.js';
import type { Failure } from './errors.js';
import type { ClearFilter, FollowedResult, JobPage, JobQuery, ResultParams } from './jobs.js';
import type { WorkerInfo } from './pools.js';
import type { Profile, ProfileFields } from './profile.js';
import type { HistoryOptions, JoinParams, Member, MembersChange, Published, RoomMessage } from './rooms.js';
import type * as T from './types.js';

export interface Hello {
  token?: string;
  service?: T.Declaration;
  /** Whoever shows it again continues the same numbering of sends, and is the same service if there is no key. */
  secret?: string;
  /** Tells a process that is back from its successor: which it is, and how long ago it started. */
  process?: { id: string; ageMs: number };
  /** Nothing has been sent with this secret, so a cluster need not look for what has. */
  fresh?: boolean;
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
  /** From a cluster, which may lack messages below `received`: all that is unconfirmed is to be sent again. */
  resend?: true;
  /** Stays the same for as long as the server remembers this sender's transient messages. */
  memory: string;
  heartbeatMs: number;
  expiresInMs?: number;
  /** For a worker of a pool. */
  worker?: WorkerInfo;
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
  /** Whether its reply is wanted: it is a request, or a submitted job. */
  request: boolean;
  /** Its holder is to call `progress` at least this often. */
  aliveMs?: number;
  body?: unknown;
}

/** What the deliveries of one route have in common. */
export interface Heading extends Pick<Handed, 'event' | 'to' | 'from' | 'request' | 'aliveMs'> {
  /** The body is a ticket, and the caller brings the real one. */
  direct?: boolean;
  origin: string;
  stored: boolean;
}

/** Word of one send in the binary encoding. `error` and `done` end it; the rest comes before its confirmation. */
export interface Outcome extends Partial<T.Sent & Published> {
  error?: Failure;
  /** With `error`: the request had not started when its server stopped, and is to be sent again. */
  again?: true;
  done?: true;
  /** Accepted, but the sender is to wait for `done`, because the receiver is behind. */
  paced?: true;
}

/** Why a worker fails an attempt. `reason` is the error's message. */
export interface Refusal extends Omit<T.HandlerError, 'message'> {
  reason?: string;
  /** False makes it the last attempt. */
  retryable?: boolean;
  /** The wait before the next attempt, in place of the event's backoff. */
  retryAfterMs?: number;
  /** False leaves the message all the attempts that it had. */
  countsAsAttempt?: boolean;
  /** Whether any sender may see `reason` and `code`. */
  expose?: boolean;
  /** No handler has failed: the message came too late, was handled earlier and that reply is gone, or never came. */
  unrun?: 'expired' | 'handled' | 'unseen';
}

export type Operation<Params, Result = null> = { params: Params; result: Result };

export interface PublishParams extends Pick<
  SendParams,
  'event' | 'body' | 'headers' | 'idempotencyKey' | 'excludeSelf'
> {
  room: string;
  delivery?: 'guaranteed' | 'transient';
}

export interface RoomOperations {
  /** Its messages follow `position`. */
  join: Operation<JoinParams, { position: string }>;
  leaveRoom: Operation<{ join: number }>;
  credit: Operation<{ join: number; bytes: number }>;
  history: Operation<{ room: string } & HistoryOptions, RoomMessage[]>;
  members: Operation<{ room: string }, Member[]>;
  clearPublication: Operation<{ room: string; position: string }, { count: number }>;
}

/** What a client may ask of a server, in any encoding. */
export interface Operations extends AdminOperations, RoomOperations {
  hello: Operation<Hello, Welcome>;
  renew: Operation<{ token: string }, { expiresInMs?: number }>;
  declare: Operation<T.Traits & Pick<T.Declaration, 'events'>>;
  moved: Operation<object>;
  drain: Operation<object>;
  leave: Operation<{ disconnect?: T.DisconnectMode; ifQuietMs?: number }, { left: boolean }>;
  send: Operation<SendParams, T.Sent>;
  broadcast: Operation<SendParams, T.Sent>;
  request: Operation<SendParams, unknown>;
  submit: Operation<SendParams, T.Sent>;
  publish: Operation<PublishParams, Published>;
  status: Operation<{ id: string }, T.JobStatus>;
  result: Operation<ResultParams, FollowedResult>;
  jobs: Operation<JobQuery, JobPage>;
  processing: Operation<{ to: Profile; event: string }, T.Processing>;
  endSession: Operation<{ sticky: string }, { count: number }>;
  clear: Operation<{ id: string }, { cleared: boolean }>;
  cancel: Operation<{ id: string }, { cleared: boolean }>;
  clearMatching: Operation<{ match: ClearFilter }, { count: number }>;
  stepTicket: Operation<{ tag: number }, T.StepTicket | null>;
  ack: Operation<{ tag: number; reply?: unknown }>;
  nack: Operation<{ tag: number } & Refusal>;
  progress: Operation<{ tag: number; value?: unknown }>;
  flush: Operation<object>;
  prefetch: Operation<{ event: string; count: number; recallFrom?: number }>;
  get: Operation<{ match?: T.MessageProfile; timeoutMs?: number }, Handed | null>;
  envelopes: Operation<{ match?: T.MessageProfile; limit?: number }, T.WaitingEnvelope[]>;
  services: Operation<{ match?: Profile }, T.ServiceInfo[]>;
  watch: Operation<{ watch: number; match?: Profile }>;
  unwatch: Operation<{ watch: number }>;
  deadLetters: Operation<{ match?: T.DeadLetterMatch; limit?: number; bodies?: boolean }, T.DeadLetter[]>;
  redrive: Operation<{ match: T.DeadLetterMatch }, { count: number }>;
  purge: Operation<{ match: T.DeadLetterMatch }, { count: number }>;
  pause: Operation<{ match: Profile }, { paused: ProfileFields[] }>;
  resume: Operation<{ match: Profile }, { paused: ProfileFields[] }>;
}

export type Method = keyof Operations;
export type Params<M extends Method> = Operations[M]['params'];
export type Result<M extends Method> = Operations[M]['result'];

/** What a server tells a client unasked. */
export interface Notices {
  /** The server is stopping, and will look at no send from this number on. */
  unread: number;
  /** Stop working on a held message. If `revoked`, it is no longer held and its place is free. */
  cancel: { tag: number; id: string; reason: Failure; revoked: boolean };
  /** What `get` took over an earlier connection is still held, under this new tag. It has no headers or body. */
  kept: Handed;
  /** Deliveries of this event before this notice were taken back. */
  recalled: { event: string };
  /** What the handler of a message that this client waits for has given to `progress()`. */
  progress: { id: string; value?: unknown };
  /** Where to take the body of a direct request. */
  ticket: T.Ticket & { id: string; host: string; port: number };
  /** A sticky session of this service has been ended, or was idle too long. */
  sessionEnded: { sticky: string; user?: string };
  services: { watch: number; change: T.ServiceChange };
  undeliverable: T.Undeliverable;
  /** A join goes on from here. With `gap`, it has missed messages that are not kept; otherwise none were for it. */
  position: { join: number; position: string; gap?: true | undefined };
  /** For each join of the room that asked for them. */
  members: { room: string } & MembersChange;
  /** A join has ended, since it is no longer allowed. */
  removed: { join: number; reason: Failure };
  /** Broadcasts to this service, which has no key, were dropped while it was away. */
  missed: Failure;
  /** Frames of more than this many bytes are best compressed; `null` ends that. Binary encoding only. */
  compress: { above: number | null };
  /** From a cluster: replaces the `memory` of the welcome. Binary encoding only. */
  memory: string;
  /** Asks for a frame in return. Binary encoding only. */
  ping: null;
  /** The server is about to close this connection. */
  closing: Failure;
}

export type Notice = { [Name in keyof Notices]: [name: Name, params: Notices[Name]] }[keyof Notices];

/** The part of a declaration that `declare` replaces. A field that is missing is there as `undefined`. */
export function changeablePartOf(declaration: T.Declaration): Params<'declare'> {
  const { type, properties, status, priority, maxSessions, events } = declaration;
  return { type, properties, status, priority, maxSessions, events };
}

/** A message is in one place, so one yes is enough. A no needs every answer. */
export async function clearedByAny(answers: Promise<Result<'clear'>>[]): Promise<boolean> {
  const settled = await Promise.allSettled(answers);
  if (settled.some((answer) => answer.status === 'fulfilled' && answer.value.cleared)) return true;
  await Promise.all(answers);
  return false;
}

/** In a `cancel`, for a message that came over an earlier connection. */
export const NO_TAG = 0;
export const MAX_ERROR_TEXT = 4096;
export const MAX_CAUSES = 4;
export const MAX_ROUTE_BYTES = 16 * 1024;
/** Either end gives a connection up after this many heartbeats of silence. */
export const MISSED_HEARTBEATS = 3;
