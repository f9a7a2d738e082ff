// What connections need of the reflexes, which are a layer above them.
import type { Failure } from '../../sdk/protocol/errors.js';
import type { Declaration } from '../../sdk/protocol/types.js';
import type { Eventually } from '../core/model/policy.js';
import type { Service } from '../core/model/service.js';
import type { Action, Peer } from './peer.js';

/** Who a peer is and what it may do. Each method throws or rejects to refuse. */
export interface AccessControl {
  /** Whether any reflex says who peers are. */
  readonly authenticates: boolean;
  /** Whether any reflex has a say in `admitService`. */
  readonly checksServices: boolean;
  /** Changes whenever the reflexes do. */
  readonly version: number;
  authenticate(peer: Peer): Promise<Peer>;
  require(action: Action, peer: Peer): Eventually<void>;
  /** Calls `admit` if the peer may have this declaration, in the same step as the last look at who holds its name. */
  admitService(peer: Peer, id: string, declaration: Declaration, admit: (shared: boolean) => void): Promise<void>;
}

/** Is told after the fact, and never throws. */
export interface ConnectionObserver {
  joined(service: Service, peer: Peer): void;
  disconnected(service: Service, peer: Peer, reason: Failure): void;
  refused(operation: string, reason: Failure, peer: Peer): void;
}
