import type { Logger } from 'pino';
import type { EventOptions, RequestOptions, SendOptions, SubmitOptions } from '../../sdk/contract.js';
import type { Failure } from '../../sdk/protocol/errors.js';
import type { Profile } from '../../sdk/protocol/profile.js';
import type { Published } from '../../sdk/protocol/rooms.js';
import type { JobStatus, Sender, Sent, ServiceInfo, Traits } from '../../sdk/protocol/types.js';
import type { PublishOptions } from '../../sdk/rooms/options.js';
import type { Inferred } from '../../sdk/standard-schema.js';
import type { FromSchema } from './from-schema.js';
import type {
  Action,
  Candidate,
  Codec,
  CopyChange,
  Credentials,
  DeclaredService,
  Envelope,
  Message,
  MessageChange,
  ForwardEntry,
  Metrics,
  Peer,
  Quota,
  Refusal,
  Rejection,
  RoomSettings,
  Settlement,
  Storage,
  Threaded,
  ThreadOptions,
} from './types.js';

export type { Logger };
export { ReflexError } from '../../sdk/protocol/errors.js';
export { matchesText as matches } from '../../sdk/protocol/profile.js';
export { readServers } from '../../sdk/transport/servers.js';
export { defineEvent } from '../../sdk/typed-events.js';
export { HOPS_HEADER, MAX_HOPS } from './hops.js';
export { OptionError } from './option-error.js';
export { checkPassword, hashPassword } from './passwords.js';
export type { FromSchema };
export type * from './types.js';

/** Returning nothing passes. */
type Verdict<T> = T | void | Promise<T | void>;

/** A hook that gives its message no type may read the body freely. `Message<Body>` has it checked. */
// oxlint-disable-next-line typescript/no-explicit-any
type UntypedMessage = Message<any>;

export interface LocalService extends Traits {
  name: string;
  events: Record<string, EventOptions & Required<Pick<EventOptions, 'handler'>>>;
}

/** A hook that throws, times out or returns anything else refuses what it was asked about. */
export interface Hooks {
  onConnect?(peer: Peer): Verdict<Credentials | Rejection>;
  authorize?(action: Action, peer: Peer): Verdict<Rejection | { allow: true }>;
  onRegister?(service: DeclaredService): Verdict<Rejection>;
  /** `{ forward }` replaces the message by one for each entry, all that are required or none. `{}` is the message as it is. */
  onMessage?(message: UntypedMessage): Verdict<Rejection | { change: MessageChange } | { forward: ForwardEntry[] }>;
  choose?(message: UntypedMessage, candidates: Candidate[]): Verdict<Candidate>;
  /** `{ reject }` skips this receiver, and `{ change }` alters this copy only. */
  onDeliver?(message: UntypedMessage, service: DeclaredService): Verdict<Rejection | { change: CopyChange }>;

  /** These are told after the fact, and can neither refuse nor delay. */
  onJoin?(service: DeclaredService, peer: Peer): unknown;
  onAccept?(message: UntypedMessage): unknown;
  onRefuse?(refusal: Refusal): unknown;
  onSettle?(message: Envelope, settlement: Settlement): unknown;
  onDisconnect?(service: DeclaredService, reason: Failure): unknown;

  /** Says that `onMessage` never reads `body`, which may then be left undecoded and `undefined`. */
  ignoresBodies?: boolean;
  service?: LocalService;
  /** Asked during a shutdown, which does not wait for the service's running handlers while this is true. */
  isStuck?(): boolean;
  quotas?: Quota[];
  rooms?: RoomSettings[];
  codec?: Codec | Codec[];
  /** Has the SDK's connections compress, in both directions, the frames that hold a message of more than this many bytes. */
  compressFramesAbove?: number;
  /** This version is retired, and its last call has ended. */
  dispose?(): void | Promise<void>;
}

/** What changes anything (sending, storing, declaring) waits until this version is live: do not await it in `setup`. */
export interface Context<Options> {
  /** From reflexes.json, checked against the reflex's schema and with its defaults. */
  options: Options;
  log: Logger;
  /** The same object for every version of this entry, for as long as the server runs. */
  state: Record<string, unknown>;
  storage: Storage;
  metrics: Metrics;
  server: { name: string; role: number; configFolder: string };
  /** Aborts when this version retires. */
  signal: AbortSignal;
  /** Runs a module in worker threads, and gives its exports as async functions. Call it in `setup`. */
  thread<Module = Record<string, (...args: unknown[]) => unknown>>(
    this: void,
    path: string,
    options?: ThreadOptions,
  ): Threaded<Module>;
  /** True on a lone server, and on one server of a cluster at a time. False until this version is live. */
  isLeader(this: void): boolean;

  /** What a reflex sends skips that reflex, keeps its order, and carries a hop count. */
  send(this: void, to: Profile, event: string, body?: unknown, options?: SendOptions): Promise<Sent>;
  broadcast(
    this: void,
    to: Profile,
    event: string,
    body?: unknown,
    options?: SendOptions,
  ): Promise<Sent & { copies: number }>;
  request(this: void, to: Profile, event: string, body?: unknown, options?: RequestOptions): Promise<unknown>;
  submit(this: void, to: Profile, event: string, body?: unknown, options?: SubmitOptions): Promise<Sent>;
  /** Where a job stands. Rejects with NOT_FOUND once its result is no longer kept. */
  status(this: void, id: string): Promise<JobStatus>;
  publish(this: void, room: string, event: string, body?: unknown, options?: PublishOptions): Promise<Published>;
  services(this: void, profile?: Profile, options?: { namespace?: string }): Promise<ServiceInfo[]>;
  /** Closes the matching connections with KICKED, after which the SDK does not reconnect. Resolves to how many. */
  disconnect(this: void, profile: Profile, reason: string, options?: { namespace?: string }): Promise<number>;
  /**
   * Asks `authorize` again about the rooms that the matching connections are in. Once it has resolved, one who is refused
   * gets nothing more. Rejects if a living server of the cluster cannot be reached.
   */
  recheck(this: void, profile: Profile, options?: { namespace?: string }): Promise<void>;
  /** Whether the sender of a message to the local service is connected and has a grant that is closed by default. */
  granted(this: void, message: { from: Sender; event: string }, permission: 'route' | 'administer'): Promise<boolean>;
  /** Replaces the local service's declaration. */
  declare(this: void, service: LocalService): Promise<void>;
}

export interface ReflexDefinition<Schema extends object = object> {
  /** A JSON Schema or a library's Standard Schema, from which the type of `options` follows. */
  options?: Schema;
  setup(context: Context<Inferred<Schema, 'output', FromSchema<Schema>>>): Hooks | Promise<Hooks>;
}

/** Chooses for one message. `mayHave` is false for those that it bars, such as one that has another copy of it. */
export type Chooser = (message: UntypedMessage, mayHave: (candidate: Candidate) => boolean) => Verdict<Candidate>;

/** Prepares to choose the free one with the least load among some of the candidates, however many are busy. */
export type LeastLoaded = (some: readonly Candidate[]) => Chooser;

export interface PreparedChoice {
  (message: UntypedMessage, candidates: Candidate[]): Verdict<Candidate>;
  prepare: (candidates: Candidate[], event: string, leastLoaded: LeastLoaded) => Chooser;
}

/** For a hook that is called as a plain one, which prepares for each message anyway. */
const lookingAtEach: LeastLoaded = (some) => (_, mayHave) =>
  some
    .filter((one) => one.free && mayHave(one))
    .sort((a, b) => a.running / a.concurrency - b.running / b.concurrency)[0];

/** Makes a `choose` hook for thousands of candidates: the server calls `prepare` only when they change. */
export function prepareChoice(prepare: PreparedChoice['prepare']): PreparedChoice {
  const unprepared = (message: Message, candidates: Candidate[]) =>
    prepare(candidates, message.event, lookingAtEach)(message, () => true);
  return Object.assign(unprepared, { prepare });
}

export function defineReflex<const Schema extends object = { type: 'object' }>(
  definition: ReflexDefinition<Schema>,
): ReflexDefinition<Schema> {
  return definition;
}
