import type { WorkerInfo } from '../../sdk/protocol/pools.js';
import type { Declaration } from '../../sdk/protocol/types.js';
import type { AccessControl } from './hooks.js';
import type { Peer } from './peer.js';
import type { Connection } from './connection.js';

/** A part of the server that vouches for a connection, in place of the reflexes that say who it is and may be. */
export interface PreAuthenticated {
  readonly credentials: Pick<Peer, 'user' | 'namespace' | 'claims'>;
  /** Has the last word on each declaration that the peer makes. Throws to refuse it. */
  adapt(declaration: Declaration): Declaration;
  /** Handed to the peer with its welcome. */
  readonly worker?: WorkerInfo;
  /** Checks a declaration before `join` makes it so. Default: no check. */
  admit?: AccessControl['admitService'];
  /** More fields for its welcome, taken in the same step as the rest. */
  welcome?(connection: Connection): object;
  onOpen?(connection: Connection): void;
  onClose?(connection: Connection): void;
}

/** Whether it is a reflex, a pool or a client in this process, none of which can move to another server. */
export function isInternal({ peer, preAuth }: Connection): boolean {
  return peer.address === 'in-process' || preAuth !== undefined;
}
