import type { AdminOperations } from '../../sdk/protocol/admin.js';
import type { Span } from '../../sdk/protocol/bytes.js';
import type { Failure } from '../../sdk/protocol/errors.js';
import type {
  Hello,
  Method,
  Operations,
  Params,
  Refusal,
  Result,
  RoomOperations,
  Welcome,
} from '../../sdk/protocol/operations.js';
import type { Declaration, Verb } from '../../sdk/protocol/types.js';
import type { Logger } from '../base/log.js';
import type { Limits } from '../config/limits.js';
import type { Unsent } from '../core/dispatch/backpressure.js';
import type { Fate, FatesQuery } from '../core/jobs/parents.js';
import type { Lane } from '../core/model/lane.js';
import type { Delivery } from '../core/model/link.js';
import type { Message } from '../core/model/message.js';
import type { Eventually } from '../core/model/policy.js';
import type { Quota } from '../core/model/quota.js';
import type { Route } from '../core/model/route.js';
import type { Service } from '../core/model/service.js';
import type { Registry } from '../core/registry/registry.js';
import type { LogPage, LogQuery, RoomsQuery } from '../core/rooms/reader.js';
import type { RoomSource } from '../rooms/types.js';
import type { Connection } from './connection.js';
import type { Peer } from './peer.js';

/**
 * All that the rest of a server asks of its mail. `LocalBroker` has one partition in this process, and a cluster's
 * `Edge` routes to partitions on any server. Parameters have been checked and authorized before they come here.
 */
export interface Broker extends RoomSource {
  readonly limits: Limits;
  readonly log: Logger;
  readonly storeId: string;
  /** Shutting down: what is under way may finish, and nothing new starts. */
  readonly draining: boolean;
  readonly stopped: boolean;
  /** Has at least the services that are connected here. */
  readonly registry: Registry;
  readonly calls: PartitionCalls;
  readonly operations: ConnectionOperations;

  /** Throws if it cannot serve this connection now. Comes first in hello. */
  checkReady(connection: Connection): void;
  /** Gives the connection its service, taking that from an older connection. Throws to refuse. */
  join(connection: Connection, peer: Peer, id: string, declaration: Declaration, guest: boolean): Service;
  /** Follows `join`: makes the registration last, and sets `connection.lane`. Resolves to its part of the welcome. */
  open(
    connection: Connection,
    origin: string,
    hello: FullHello,
  ): Promise<Pick<Welcome, 'received' | 'memory' | 'resend'>>;
  /** The welcome is out, so mail and outcomes may follow. */
  start(connection: Connection): void;
  /** Takes effect in this step, or throws. The promise resolves once the change would outlive a crash. */
  redeclare(connection: Connection, declaration: Declaration): Promise<unknown>;
  /** Its sender's connection has ended. */
  releaseLane(lane: Lane): void;
  /** Its connection has ended without `leave`. */
  disconnect(service: Service): void;

  /** Takes a send. Its lane gets the confirmation and the outcome, in the order of the sends. */
  submit(connection: Connection, message: Message): void;
  /** The same for a send that is refused already, and has no body. */
  submitRefused(connection: Connection, message: Message, reason: Failure): void;
  /** Drops the outcomes that the client has seen, and returns how many are left. */
  trimReports(connection: Connection): number;
  /** The delivery that the client holds under this tag. */
  held(connection: Connection, tag: number): Delivery | undefined;
  /** `ack` and `nack` with no answer. A tag that is no longer held changes nothing. */
  ackNoWait(connection: Connection, tag: number, reply?: Span): void;
  nackNoWait(connection: Connection, tag: number, refusal: Refusal): void;
  /** Tells it how much the sockets hold. */
  watchOutput(unsent: Unsent): void;

  /** The services that a message on this route would be bound to now. Undefined if it could come to any. */
  recipientsOf(route: Route): readonly Service[] | undefined;
  /** The reflexes have changed. */
  policyChanged(quotas: readonly Quota[]): void;
}

/** A hello with nothing left for the server to choose, so that every partition arrives at the same ids. */
export interface FullHello extends Hello {
  secret: string;
  process: NonNullable<Hello['process']>;
  /** Whether the client knows its secret, and so can come back. */
  resumable: boolean;
}

/** As much of a connection as a call to a partition needs. */
export interface Requester {
  readonly peer: Pick<Peer, 'address' | 'namespace' | 'user' | 'reflex'>;
  /** Aborts once nobody waits for the answer. */
  readonly signal: AbortSignal;
}

/** With `all`, which only the server sets, these reach the mail of every user in the namespace. */
type ReachingCalls = {
  [M in 'status' | 'result' | 'jobs' | 'clear' | 'cancel' | 'clearMatching']: {
    params: Params<M> & { all?: boolean };
    result: Result<M>;
  };
};

/** The operations that do not depend on what a connection holds, so that a cluster can run them on any server. */
interface CallTypes
  extends
    ReachingCalls,
    Pick<
      Operations,
      | 'processing'
      | 'endSession'
      | 'services'
      | 'deadLetters'
      | 'deadLetterPage'
      | 'redrive'
      | 'purge'
      | 'pause'
      | 'resume'
      | 'members'
      | 'clearPublication'
    > {
  readRoom: { params: LogQuery; result: LogPage };
  rooms: { params: RoomsQuery; result: Result<'rooms'> };
  /** Whether a registration or mail waits for this service. */
  hasMail: { params: Declaration & { id: string }; result: boolean };
  /** Whether it can answer for the job without reading the store. */
  knowsJob: { params: { id: string }; result: boolean };
  /** What has become of the parents of steps. */
  fates: { params: FatesQuery; result: Fate[] };
  /** The process of a service that has lost its link has ended, so nothing need be kept for it. Never fails. */
  abandon: { params: { id: string }; result: null };
}

export type CallName = keyof CallTypes;
export type CallParams<Name extends CallName> = CallTypes[Name]['params'];
export type CallResult<Name extends CallName> = CallTypes[Name]['result'];
export type PartitionCalls = {
  [Name in CallName]: (from: Requester, params: CallParams<Name>) => Eventually<CallResult<Name>>;
};

/** What the table runs by itself. Any other operation that the protocol gains is demanded of every broker. */
type TableMethod = 'hello' | 'renew' | 'declare' | 'unwatch' | Verb | keyof AdminOperations | keyof RoomOperations;

/** The last three are both, since they must not overtake what the same connection has sent before. */
export type ConnectionMethod = Exclude<Method, TableMethod | CallName> | 'clear' | 'cancel' | 'status';
export type ConnectionOperations = {
  [M in ConnectionMethod]: (connection: Connection, params: Params<M>) => Eventually<Result<M>>;
};

export const DEFAULT_LIMIT = 1000;
