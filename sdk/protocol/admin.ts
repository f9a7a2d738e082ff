import type { Failure } from './errors.js';
import type { Operation } from './operations.js';
import type { PoolInfo } from './pools.js';
import type { Profile, ProfileFields } from './profile.js';
import type { HistoryOptions, Keep, Member, RoomInfo, RoomMessage } from './rooms.js';
import type {
  DeadLetter,
  DeadLetterMatch,
  DeadLetterProfile,
  Envelope,
  Headers,
  JsonSchema,
  ServiceInfo,
  WaitingEnvelope,
} from './types.js';

/** A living server of a cluster. */
export interface ClusterServer {
  name: string;
  role: number;
  /** Where the other servers reach it. */
  url: string;
  draining: boolean;
  /** The numbers of those that it owns. */
  partitions: number[];
}

/** Counted since the start. Messages are accepted or refused; each of their copies ends in one of the other ways. */
export interface Totals {
  accepted: number;
  refused: number;
  acknowledged: number;
  cleared: number;
  failed: number;
}

/** From acceptance to acknowledgement, over a sample of the last ten seconds. */
export interface Latency {
  p50Ms: number;
  p99Ms: number;
}

/** The first five fields are of the server that answers. In a cluster, the rest cover all that can be reached. */
export interface ServerStatus {
  name: string;
  role: number;
  version: string;
  store: 'lmdb' | 'postgres' | 'custom';
  uptimeMs: number;
  /** Why it cannot serve for now, if it cannot. */
  problem?: string;
  /** How many servers the figures cover. */
  servers: number;
  connections: number;
  services: number;
  totals: Totals;
  /** Copies that no receiver holds, delayed ones included. */
  waiting: number;
  /** Copies that a receiver holds. */
  running: number;
  deadLetters: number;
  /** Those of `deadLetters` that are in a namespace, where only its own administrators see them. */
  namespacedDeadLetters: number;
  /** Stored rows that were found damaged or missing, and are still kept or needed. */
  damagedRows: number;
  /** Absent if nothing was acknowledged lately. */
  latency?: Latency;
}

export interface ReflexStatus {
  name: string;
  /** Changes with its code. */
  version: string;
  hooks: string[];
  match?: { service?: string | string[]; room?: string | string[]; event?: string | string[] };
  /** Over all of its versions since the server started. */
  calls: number;
  refusals: number;
  failures: number;
  /** Spent in its hooks and waiting for them, estimated from a sample of the calls. */
  timeMs: number;
  metrics: Record<string, number>;
  /** Only for an entry with `"shadow": true`. */
  shadow?: ShadowStatus;
}

/** What this version of a shadow would have done on this server, had it been live. */
export interface ShadowStatus {
  refused: number;
  /** Forwards count as changes. */
  changed: number;
  failed: number;
  /** Calls that were not made, because 100 were pending or its loops had had to be stopped. */
  skipped: number;
  /** The last 10 that it refused, changed and failed on, newest first. */
  samples: ShadowSample[];
}

/** What a hook was asked about. */
export interface ShadowSubject {
  namespace: string;
  user?: string;
  /** For `authorize` and `onRefuse`. */
  operation?: string;
  /** `authorize` is shown only its `to` and `event`. */
  message?: Pick<Envelope, 'to' | 'event'> & Partial<Pick<Envelope, 'id' | 'from'>>;
  /** The name, or else the id, of the service that registers or receives. */
  service?: string;
}

export interface ShadowSample extends ShadowSubject {
  /** In milliseconds since 1970. */
  at: number;
  hook: string;
  decision: Decision;
  /** The reason for a refusal, the fields of a change, or the message of an error. */
  detail?: string;
}

/** Why the reflexes on disk are not the ones that run. */
export interface LoadError {
  /** It begins with the file and line, where they are known. */
  message: string;
  file?: string;
  line?: number;
  /** In milliseconds since 1970. */
  at: number;
}

export interface ChainStatus {
  reflexes: ReflexStatus[];
  /** Until a reload succeeds. */
  loadError?: LoadError;
}

/** Who could take some mail, which is mostly why it waits. */
export interface Takers {
  /** The active services that match, and how many of those are connected. With none, the mail has nobody to go to. */
  candidates: number;
  connected: number;
  /** Whether every candidate is paused. */
  paused: boolean;
  /** The rest are there only when above 0. How many services match but are inactive, or on standby. */
  inactive?: number;
  standby?: number;
  /** How many of the waiting copies no matching service will take, since a schema refuses them. */
  refused?: number;
}

/** The mail of one event for one addressee. */
export interface QueueInfo extends Takers {
  to: ProfileFields;
  /** The name of the service, where `to` is its id, as for the copies of a broadcast. */
  service?: string;
  event: string;
  waiting: number;
  running: number;
  /** Waits for its `delayMs` or its next attempt, and is not counted in `waiting`. */
  delayed: number;
  /** The age of the oldest copy that is ready to go. */
  oldestMs?: number;
}

/** A service, as a listing names it. */
export interface ServiceName {
  id: string;
  name?: string;
}

/** Where one copy of a message is. */
export interface CopyLocation extends WaitingEnvelope, Takers {
  /** `held`: by its `orderKey`, its session or a reflex. `seed`: persistent, and there for services yet to come. */
  state: 'waiting' | 'delayed' | 'held' | 'seed' | 'running' | 'dead';
  server: string;
  /** Who runs it, or the one service that it is for. */
  service?: ServiceName;
  /** If it is delayed: when it is due, in milliseconds since 1970. */
  dueAt?: number;
  /** If it is dead. */
  reason?: Failure;
}

export type Decision = 'passed' | 'allowed' | 'changed' | 'forwarded' | 'chose' | 'rejected' | 'failed';

/** What happened. An `accepted` or `refused` step has the body if it was asked for and is at most 64 KiB. */
export type Happening =
  | { is: 'reflex'; reflex: string; hook: string; decision: Decision; detail?: string; tookMs: number; shadow?: true }
  | { is: 'accepted'; headers: Headers; size: number; body?: unknown }
  | { is: 'refused'; headers: Headers; size: number; body?: unknown; reason: Failure }
  | { is: 'delivered'; service: ServiceName; attempt: number }
  | { is: 'acknowledged' | 'cleared'; service?: ServiceName }
  | { is: 'failed'; service?: ServiceName; reason: Failure };

/** One step of one message. `id` is the one that its sender knows, also for the parts that a reflex forwards. */
export type TraceStep = Pick<Envelope, 'id' | 'event' | 'to' | 'from'> & { at: number; server: string } & Happening;

/** A trace ends with its connection, or this long after its last call. */
export const TRACE_IDLE_MS = 10_000;

/** A call without `cursor` starts a trace and returns at once. */
export interface TraceParams {
  /** Give the same with each call. */
  match?: DeadLetterProfile;
  bodies?: boolean;
  cursor?: string;
  /** How long to wait for a step. Default 0, at most 30 s. */
  timeoutMs?: number;
  stop?: boolean;
}

export interface TracePage {
  cursor: string;
  /** Those since the last call, oldest first. */
  steps: TraceStep[];
  /** How many more came than there was room for. */
  missed: number;
}

/** How many a page has, unless its `limit` says otherwise. */
export const DEFAULT_PAGE = 100;

export interface PageParams {
  /** Any part of a text, in any letter case. */
  search?: string;
  /** How many to pass over. */
  offset?: number;
  limit?: number;
}

export interface DeadLetterPage {
  /** Oldest first, and without bodies. */
  letters: DeadLetter[];
  /** How many match, on all pages. */
  total: number;
  /** Asks for the next page, if there is one. */
  cursor?: string;
  /** When they were counted. In the match of `redrive` or `purge`, it spares those that have died since. */
  asOf: number;
}

/** What a reflex has set for the rooms that fit `match`. With `events`, they take no others. */
export interface RoomSettingsInfo {
  match: readonly string[];
  keep?: Partial<Keep>;
  events?: Record<string, { schema?: JsonSchema }>;
}

/** Operations for a server's operators. */
export interface AdminOperations {
  /** The rooms of the caller's namespace that have members or messages, by name. */
  rooms: { params: { search?: string; offset?: number; limit?: number }; result: { rooms: RoomInfo[]; total: number } };
  /** Who is in a room, and its history as it is stored, whether or not the caller may join it. */
  room: { params: { room: string } & HistoryOptions; result: { members: Member[]; messages: RoomMessage[] } };
  /** In the order in which they are tried. */
  roomSettings: Operation<object, RoomSettingsInfo[]>;
  /** Who the caller is. It costs nothing, so it also shows whether the server answers. */
  whoami: Operation<object, { user?: string; namespace?: string }>;
  server: Operation<object, ServerStatus>;
  reflexes: Operation<object, ChainStatus>;
  /** The largest first. `to` is matched against how the mail was addressed, and `search` against that and the event. */
  queues: Operation<PageParams & { to?: Profile; event?: string }, { queues: QueueInfo[]; total: number }>;
  /** A page of the services, by name. `search` is any part of a name, id, user, type or event. */
  roster: Operation<PageParams & { schemas?: boolean }, { services: ServiceInfo[]; total: number }>;
  deadLetterPage: Operation<{ match?: DeadLetterMatch; cursor?: string; limit?: number }, DeadLetterPage>;
  /** The first 1000 copies. None if the message has ended well, or was never here. */
  locate: Operation<{ id: string }, CopyLocation[]>;
  trace: Operation<TraceParams, TracePage>;
  pools: Operation<object, PoolInfo[]>;
  servers: Operation<object, ClusterServer[]>;
  drainServer: Operation<{ name?: string }>;
  restartPool: Operation<{ id: string }, { replaced: number }>;
}
