import type { Failure } from './errors.js';
import type { Identity, Profile, Properties, Scalar } from './profile.js';

export type Delivery = 'transient' | 'guaranteed' | 'persistent';
export type Until = 'accepted' | 'delivered' | 'processed';
export type DisconnectMode = 'warm' | 'failure' | 'success';
export type Status = 'active' | 'inactive';
export type Verb = 'send' | 'broadcast' | 'request' | 'submit' | 'publish';
export type Headers = Record<string, Scalar>;
export type JsonSchema = boolean | object;

export interface EventSettings {
  /** Bodies that it refuses are not offered to this service. */
  schema?: JsonSchema;
  /** A reply that it refuses fails the request. */
  reply?: JsonSchema;
  /** Whether the schemas' `format` keywords are checked. Default true. */
  assertFormats?: boolean;
  /** How many messages of this event run at once. Default 1. */
  concurrency?: number;
  /** Default 5 attempts. The wait between them starts at `backoffMs` (200) and doubles, up to a minute. */
  retry?: { attempts?: number; backoffMs?: number };
  /** How long a handler, or the caller of `get()`, has to acknowledge. Default 30 s. */
  timeoutMs?: number;
  /** Whether any sender is shown what the handler throws, as if each error had `expose: true`. */
  exposeErrors?: boolean;
}

export interface EventDeclaration extends EventSettings {
  /** Its messages wait for `get` and are not pushed. */
  pull?: boolean;
}

/** The parts of a declaration that can change while the service runs. */
export interface Traits {
  type?: string;
  properties?: Properties;
  /** An inactive service gets no mail. What already waits for it stays. */
  status?: Status;
  /** Of the candidates with room, the one with the highest gets a limited copy. Default 0. */
  priority?: number;
  /** How many sticky sessions it has at once. More wait, or go to another instance. Default: any number. */
  maxSessions?: number;
}

export interface ServiceSettings extends Traits {
  name?: string;
  /** A claim, which is ignored once a reflex authenticates. */
  user?: string;
  machine?: string;
  /** An identity that outlives the process. A newer process with the same key takes over. */
  key?: string;
  /** What becomes of this service's mail when it goes away. */
  disconnect?: DisconnectMode;
  /** How long the server waits for it after it disconnects. Default one hour with a `key`, one minute without. */
  reconnectTimeoutMs?: number;
  /** How long a sticky session of its lasts without a message. Default: the server's `limits.sessionIdleMs`. */
  sessionIdleMs?: number;
  /** It is given no messages, but sends to it are accepted and wait for a real worker. */
  standby?: boolean;
}

export interface Declaration extends ServiceSettings {
  /** Where it takes direct requests, at the address that it connects from. */
  directPort?: number;
  events?: Record<string, EventDeclaration>;
}

export interface EventInfo extends EventDeclaration {
  /** Messages that wait for this service, including those that others could take. */
  waiting: number;
  /** Messages that it holds and has not acknowledged. */
  running: number;
}

export interface ServiceInfo extends Identity {
  status: Status;
  priority: number;
  /** False while it is warm. */
  connected: boolean;
  /** These are there only when they apply. */
  paused?: true;
  standby?: true;
  sessions?: number;
  maxSessions?: number;
  events: Record<string, EventInfo>;
}

export type ServiceChange =
  { is: 'snapshot'; services: ServiceInfo[] } | { is: 'added' | 'changed' | 'removed'; service: ServiceInfo };

/** What many messages have in common. The binary encoding sends it once. */
export interface RouteOptions {
  delivery?: Delivery;
  /** How many different services get it. */
  copies?: number | 'all';
  /** When the send resolves. Default `'accepted'`. */
  until?: Until;
  /** 0 to 9, higher first. Default 0. */
  priority?: number;
  excludeSelf?: boolean;
  /** Its handler gives a sign of life this often, and is taken for dead after three are missed. */
  aliveMs?: number;
  /** For `submit`: how long its result is kept. Default, and at most, the server's `limits.resultMs`. */
  keepMs?: number;
  /** For a request from Node: the bodies go straight to and from the worker, where the server allows it. */
  direct?: boolean;
}

export interface RouteParams extends RouteOptions {
  verb: Verb;
  to: Profile;
  event: string;
}

/** What differs from message to message. */
export interface Extras {
  headers?: Headers;
  /** Not delivered before this long after it is accepted. */
  delayMs?: number;
  /** A second send with the same key, by the same user, gets the first one's outcome. */
  idempotencyKey?: string;
  /** Messages to one addressee that share it run one at a time, through their retries. */
  orderKey?: string;
  /** One user's messages to one addressee that share it go to the same instance. `true`: this service's id. */
  sticky?: string | boolean;
  /** Makes a job a step of the message that the ticket is for. */
  step?: Step;
}

export interface Sent {
  id: string;
  /** How many copies were made. Given for all but a single copy. */
  copies?: number;
  /** How many more were dead-lettered or, if transient, dropped because their mailbox was full. */
  overflowed?: number;
}

/** Stamped by the server. */
export type Sender = Pick<Identity, 'id' | 'name' | 'user' | 'machine'>;

export interface Envelope {
  id: string;
  event: string;
  to: Profile;
  from: Sender;
  headers: Headers;
  /** 1 the first time. */
  attempt: number;
}

export interface WaitingEnvelope extends Envelope {
  priority: number;
  /** In milliseconds since 1970. */
  acceptedAt: number;
  /** Of the encoded body, in bytes. */
  size: number;
}

/** Matches the messages that fit every field given. `*` in a string stands for any text. */
export interface MessageProfile {
  id?: string;
  event?: string;
  from?: Profile;
  headers?: Headers;
}

export interface Undeliverable {
  id: string;
  event: string;
  to: Profile;
  reason: Failure;
}

export interface ErrorInfo {
  message: string;
  code?: string;
  stack?: string;
}

/** What a handler threw. */
export interface HandlerError extends ErrorInfo {
  /** Its `cause`, the cause of that, and so on. */
  causes?: ErrorInfo[];
}

export interface DeadLetter extends Omit<WaitingEnvelope, 'attempt'> {
  reason: Failure;
  /** If its last attempt failed in a handler. */
  error?: HandlerError;
  attempts: number;
  diedAt: number;
  /** For one copy of several: the id of the service that it was for, and its name while that is registered. */
  service?: string;
  serviceName?: string;
  /** Given when `bodies` is asked for. */
  body?: unknown;
}

export interface DeadLetterProfile extends MessageProfile {
  /** Matched against how the message was addressed. */
  to?: Profile;
}

export interface DeadLetterMatch extends DeadLetterProfile {
  /** A dead letter's `service`, or null if it has none. With its `id`, that names it alone. */
  service?: string | null;
  /** Any part of its id, addressee or event, in any letter case. */
  search?: string;
  /** Leaves out those that died later. In milliseconds since 1970. */
  asOf?: number;
}

/** What the holder of a message needs to submit its steps. */
export interface StepTicket {
  parent: string;
  /** A secret, so that nobody else can submit or read them. */
  key: string;
  /** How often the parent has been redriven. */
  run: number;
}

export interface Step extends StepTicket {
  name: string;
}

/** Where a submitted job stands. */
export interface JobStatus {
  state: 'waiting' | 'running' | 'done' | 'failed';
  /** Until it has ended: 1 the first time. */
  attempt?: number;
  /** What its running handler last gave to `progress()`. */
  progress?: unknown;
  error?: Failure;
  /** Once it has ended: when its result is deleted, in milliseconds since 1970. */
  expiresAt?: number;
}

export interface JobResult extends JobStatus {
  reply?: unknown;
}

/** How busy the candidates for one event are. */
export interface Processing {
  running: number;
  waiting: number;
  /** How many can run at once now, within any quota. */
  capacity: number;
  /** The candidates that are connected and not paused. */
  instances: number;
}

/** Lets one caller give one worker the body of one direct request. `key` seals the bodies, and never travels with them. */
export interface Ticket {
  name: string;
  key: string;
}

/** The header by which a handler learns the key of a message's sticky session. */
export const STICKY_HEADER = 'reflexmq-sticky';

export function deliveryOf(route: RouteParams): Delivery {
  return route.delivery ?? (route.verb === 'request' ? 'transient' : 'guaranteed');
}

export const DEFAULT_HANDLER_TIMEOUT_MS = 30_000;
/** In place of the default time limits, for a message with `aliveMs` or steps. */
const LONG_WORK_TIMEOUT_MS = 3_600_000;

/** How long a handler has for a message, given what its event declares. */
export function handlerTimeoutMs(declared: number | undefined, aliveMs: number | undefined, hasSteps = false): number {
  return declared ?? (aliveMs === undefined && !hasSteps ? DEFAULT_HANDLER_TIMEOUT_MS : LONG_WORK_TIMEOUT_MS);
}

/** How long a request waits if its caller does not say. */
export function requestTimeoutMs({ aliveMs }: RouteOptions): number {
  return aliveMs === undefined ? 30_000 : LONG_WORK_TIMEOUT_MS;
}
