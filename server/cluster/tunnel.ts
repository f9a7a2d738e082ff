import { Lru } from '../../sdk/base/lru.js';
import type { Span } from '../../sdk/protocol/bytes.js';
import { failure } from '../../sdk/protocol/errors.js';
import { Kind, unpack } from '../../sdk/protocol/frames.js';
import type { Welcome } from '../../sdk/protocol/operations.js';
import type { Declaration, MessageProfile, RouteParams } from '../../sdk/protocol/types.js';
import { Message } from '../core/model/message.js';
import { Route } from '../core/model/route.js';
import type { RangesRecord } from '../core/model/sequence-ranges.js';
import type { Partition } from '../core/partition.js';
import type { Answer } from '../operations/connection.js';
import type { Connections } from '../operations/connections.js';
import type { Peer } from '../operations/peer.js';
import { BinaryEncoding } from '../transport/binary.js';
import type { Channel } from '../transport/channel.js';
import { applyMetadata } from './send-metadata.js';

/** A peer as a partition needs it. Its token and headers stay at the edge. */
export type TunnelPeer = Pick<Peer, 'address' | 'namespace' | 'user' | 'claims' | 'reflex'>;

export function tunnelPeerOf({ address, namespace, user, reflex }: TunnelPeer): TunnelPeer {
  return { address, namespace, user, reflex };
}

/** Begins a tunnel. The edge has authenticated the peer, and authorizes all that it sends on. */
export interface TunnelRequest {
  partition: number;
  peer: TunnelPeer;
  /** Whether the service's name needs no check, being a reflex's or a pool's. */
  vouched: boolean;
  claim: ConnectionClaim;
  /** Whether the client knows its secret, and so can come back. */
  resumable: boolean;
}

/** Begins a tunnel through which an edge follows a room. */
export interface FollowRequest {
  partition: number;
  namespace: string;
  room: string;
}

/** Orders the connections of one client, so that an edge that is behind the times cannot take it back. */
export interface ConnectionClaim {
  client: string;
  process: string;
  ageMs: number;
  at: number;
}

/** The code by which a partition tells an edge that its client is now another edge's. */
export const SUPERSEDED = 'SUPERSEDED';

/** What a partition adds to its welcome for an edge. */
export interface TunnelWelcome extends Welcome {
  taken: RangesRecord;
  /** Transient sends whose end is yet to be told. */
  awaited: number[];
  /** What the service declared before, so that the edge can put that right in other partitions too. */
  before?: Pick<Declaration, 'name' | 'key'> & { events: Record<string, true> };
}

/** A route as an edge defines it. */
export type TunnelRoute = RouteParams & { unscreened?: true };

/** Why an edge closes a tunnel. Any other reason is the cluster's doing, and says nothing of the client. */
export const CloseReason = {
  Gone: 'its client has gone',
  /** It may be running a handler that blocks its event loop. */
  Silent: 'its client has fallen silent',
  /** It cannot resume, so its lane need not be kept. */
  GoneForGood: 'its client has gone for good',
  /** It has been sent to another server, or a newer connection has its place. */
  Expected: 'its client is expected by another way',
} as const;

/** A record that only an edge writes, with the tag of a delivery that its client has yet to start. */
export const UNSTARTED = 128;

/** A call that only an edge makes: a `get` that it can end early, by an `END_WAIT` record with the same id. */
export const WAIT = 'wait';
export const END_WAIT = 129;

export interface WaitParams {
  id: number;
  match: MessageProfile;
  timeoutMs: number;
  /** It takes nothing, and is answered as soon as there is a match that a `get` could take. */
  isProbe: boolean;
}

const MAX_FORK_ROUTES = 256;

/** The binary encoding as a partition speaks it to an edge, whose messages are checked and screened already. */
export class TunnelEncoding extends BinaryEncoding {
  readonly #forkRoutes = new Lru<string, Route>(MAX_FORK_ROUTES);
  readonly #waits = new Map<number, AbortController>();

  constructor(
    readonly core: Partition,
    connections: Connections,
    channel: Channel,
    peer: Peer,
  ) {
    super(connections, channel, peer);
  }

  protected override call(method: unknown, params: unknown, answer: Answer): void {
    if (method !== WAIT) super.call(method, params, answer);
    else if (this.connection.state === 'open') void this.#wait(params as WaitParams, answer);
    else answer(failure('CLOSED', 'this connection has ended'));
  }

  protected override routeFrom(params: Span): Route {
    return this.#routeFor(unpack(params) as TunnelRoute, 0);
  }

  protected override submit(route: Route, seq: number, expiresAt: number, extras: Span | undefined, body: Span): void {
    const message = new Message(route, seq, body);
    if (expiresAt !== 0) message.more.expiresAt = expiresAt;
    if (extras !== undefined) applyMetadata(message, extras, this.#forkRoute);
    const { sequencer, limits } = this.core;
    // An edge has no more than this unconfirmed, so it bounds what is kept for a client that gives no receipts.
    route.lane.taken!.add(seq, 2 * limits.sendWindow + 1);
    sequencer.submit(message);
  }

  /** From an edge, a confirmation says how far its client has seen them. */
  protected override readOther(kind: number, number: number): void {
    if (kind === Kind.Confirm) this.connection.lane.taken!.raiseFloor(number);
    else if (kind === UNSTARTED) this.#restartClock(number);
    else if (kind === END_WAIT) this.#waits.get(number)?.abort();
    else super.readOther(kind, number);
  }

  async #wait({ id, match, timeoutMs, isProbe }: WaitParams, answer: Answer): Promise<void> {
    const ending = new AbortController();
    this.#waits.set(id, ending);
    const handed = await this.core.gets.get(this.connection.service, match, timeoutMs, {
      isProbe,
      signal: ending.signal,
    });
    this.#waits.delete(id);
    answer(undefined, handed ?? null);
  }

  #restartClock(tag: number): void {
    const copy = this.connection.service.leases.get(tag);
    if (copy !== undefined) this.core.leases.restartClock(copy);
  }

  readonly #forkRoute = (params: RouteParams, branch: number): Route => {
    const key = JSON.stringify([params, branch]);
    const route = this.#forkRoutes.get(key) ?? this.#routeFor(params, branch);
    this.#forkRoutes.set(key, route);
    return route;
  };

  #routeFor(params: RouteParams, branch: number): Route {
    const { lane, service } = this.connection;
    return new Route(lane, service.sender, params, branch);
  }
}
