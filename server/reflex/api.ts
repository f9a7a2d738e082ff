import type { IncomingHttpHeaders } from 'node:http';
import type { Logger } from 'pino';
import type { EventOptions } from '../../sdk/contract.js';
import type { Method } from '../../sdk/protocol/operations.js';
import type { Identity, Profile } from '../../sdk/protocol/profile.js';
import type { Declaration, Delivery, Envelope, Headers, Traits } from '../../sdk/protocol/types.js';
import type { FromSchema } from './from-schema.js';

export { ReflexError } from '../../sdk/protocol/errors.js';
export type { FromSchema };

/** Who is at the other end of a connection. */
export interface Peer {
  /** From the hello, or an `Authorization: Bearer` header. */
  readonly token?: string | undefined;
  readonly headers: Readonly<IncomingHttpHeaders>;
  /** An IP address, or `'in-process'`. */
  readonly address: string;
  /** These are set by `onConnect`, never by the client. The default namespace is `''`. */
  readonly user?: string | undefined;
  readonly namespace: string;
  readonly claims?: Readonly<Record<string, unknown>> | undefined;
  readonly expiresAt?: number | undefined;
  /** The name of the reflex, if this is one. */
  readonly reflex?: string | undefined;
}

export type Permission = 'send' | 'register' | 'receive' | 'clear' | 'list' | 'administer';

/** What a peer asks for. */
export type Action =
  | { operation: Method; permission: 'send'; to: Profile; event: string }
  /** `shared`: another user has a service of this name, so it takes `{ allow: true }`. */
  | { operation: Method; permission: 'register'; service: DeclaredService; shared: boolean }
  | { operation: Method; permission: Exclude<Permission, 'send' | 'register'>; params: object };

export interface DeclaredService extends Readonly<Identity>, Readonly<Omit<Declaration, keyof Identity | 'key'>> {
  readonly namespace: string;
}

/** Frozen. To alter a message, return `{ change }`. */
export interface Message<Body = unknown> extends Readonly<Envelope> {
  readonly body: Body;
  readonly namespace: string;
  readonly delivery: Delivery;
  readonly copies: number | 'all';
  readonly priority: number;
  /** Whether the sender waits for a reply. */
  readonly request: boolean;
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
  priority?: number;
  ttlMs?: number;
  delayMs?: number;
  orderKey?: string;
}

/** Returning nothing passes. */
type Verdict<T> = T | void | Promise<T | void>;

export interface LocalService extends Traits {
  name: string;
  events: Record<string, EventOptions & Required<Pick<EventOptions, 'handler'>>>;
}

/** A hook that throws, times out or returns anything else refuses what it was asked about. */
export interface Hooks {
  onConnect?(peer: Peer): Verdict<Credentials | Rejection>;
  authorize?(action: Action, peer: Peer): Verdict<Rejection | { allow: true }>;
  onRegister?(service: DeclaredService): Verdict<Rejection>;
  onMessage?(message: Message): Verdict<Rejection | { change: MessageChange }>;
  /** `{ reject }` skips this receiver, and `{ change }` alters this copy only. */
  onDeliver?(message: Message, service: DeclaredService): Verdict<Rejection | { change: CopyChange }>;
  service?: LocalService;
  /** This version is retired, and its last call has ended. */
  dispose?(): void | Promise<void>;
}

export interface Context<Options> {
  /** From reflexes.json, checked against the reflex's schema and with its defaults. */
  options: Options;
  log: Logger;
  /** The same object for every version of this entry, for as long as the server runs. */
  state: Record<string, unknown>;
  server: { name: string; role: number };
  /** Aborts when this version retires. */
  signal: AbortSignal;
}

export interface ReflexDefinition<Schema extends object = object> {
  /** A JSON Schema, from which the type of `options` follows. */
  options?: Schema;
  setup(context: Context<FromSchema<Schema>>): Hooks | Promise<Hooks>;
}

export function defineReflex<const Schema extends object = { type: 'object' }>(
  definition: ReflexDefinition<Schema>,
): ReflexDefinition<Schema> {
  return definition;
}
