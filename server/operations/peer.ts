import type { IncomingHttpHeaders } from 'node:http';
import type { Identity, Profile } from '../../sdk/protocol/profile.js';
import type { Declaration, Delivery } from '../../sdk/protocol/types.js';

/** Who is at the other end of a connection. */
export interface Peer {
  /** From the hello, or an `Authorization: Bearer` header. */
  readonly token?: string | undefined;
  /** The same object for as long as the connection lasts, so it can key a `WeakMap`. */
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

export type Permission =
  | 'send'
  | 'register'
  | 'receive'
  | 'clear'
  | 'result'
  | 'list'
  | 'route'
  | 'administer'
  | 'metrics'
  | 'join'
  | 'publish';

/** What a peer asks for. */
export type Action =
  /** `processing`, which sends nothing, has no `delivery`. */
  | { operation: string; permission: 'send'; to: Profile; event: string; delivery?: Delivery }
  /** `shared`: another user has a service of this name, so it takes `{ allow: true }`. */
  | { operation: string; permission: 'register'; service: DeclaredService; shared: boolean }
  /** Also for `history` and `members`. */
  | { operation: string; permission: 'join'; room: string }
  | { operation: string; permission: 'publish'; room: string; event: string }
  | { operation: string; permission: Exclude<Permission, 'send' | 'register' | 'join' | 'publish'>; params: object };

export interface DeclaredService extends Readonly<Identity>, Readonly<Omit<Declaration, keyof Identity | 'key'>> {
  readonly namespace: string;
}
