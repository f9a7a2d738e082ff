import type { Span } from '../../sdk/protocol/bytes.js';
import { Kind, unpack } from '../../sdk/protocol/frames.js';
import type { Welcome } from '../../sdk/protocol/operations.js';
import type { Declaration, RouteParams } from '../../sdk/protocol/types.js';
import { Message } from '../core/model/message.js';
import { Route } from '../core/model/route.js';
import type { RangesRecord } from '../core/model/sequence-ranges.js';
import type { Peer } from '../reflex/types.js';
import { BinaryEncoding } from '../transport/binary.js';
import { applyParticulars } from './particulars.js';

/** A peer as a partition needs it. Its token and headers stay at the edge. */
export type TunnelPeer = Pick<Peer, 'address' | 'namespace' | 'user' | 'claims' | 'reflex'>;

/** Begins a tunnel. The edge has authenticated the peer, and authorizes all that it sends on. */
export interface Opening {
  partition: number;
  peer: TunnelPeer;
  /** Whether the service's name needs no check, being a reflex's or a pool's. */
  vouched: boolean;
  claim: Claim;
}

/** Orders the connections of one client, so that an edge that is behind the times cannot take it back. */
export interface Claim {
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
export const Parting = {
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

const MAX_FORK_ROUTES = 256;

/** The binary encoding as a partition speaks it to an edge, whose messages are checked and screened already. */
export class TunnelEncoding extends BinaryEncoding {
  readonly #forkRoutes = new Map<string, Route>();

  protected override routeFrom(params: Span): Route {
    return this.#routeFor(unpack(params) as TunnelRoute, 0);
  }

  protected override submit(route: Route, seq: number, expiresAt: number, extras: Span | undefined, body: Span): void {
    const message = new Message(route, seq, body);
    if (expiresAt !== 0) message.more.expiresAt = expiresAt;
    if (extras !== undefined) applyParticulars(message, extras, this.#forkRoute);
    const { sequencer, limits } = this.connection.core;
    // An edge has no more than this unconfirmed, so it bounds what is kept for a client that gives no receipts.
    route.lane.taken!.add(seq, 2 * limits.sendWindow + 1);
    sequencer.submit(message);
  }

  /** From an edge, a confirmation says how far its client has seen them. */
  protected override readOther(kind: number, number: number): void {
    if (kind === Kind.Confirm) this.connection.lane.taken!.raiseFloor(number);
    else if (kind === UNSTARTED) this.#restartClock(number);
    else super.readOther(kind, number);
  }

  #restartClock(tag: number): void {
    const copy = this.connection.service.leases.get(tag);
    if (copy !== undefined) this.connection.core.leases.restartClock(copy);
  }

  readonly #forkRoute = (params: RouteParams, branch: number): Route => {
    const key = JSON.stringify([params, branch]);
    if (this.#forkRoutes.size >= MAX_FORK_ROUTES) this.#forkRoutes.clear();
    if (!this.#forkRoutes.has(key)) this.#forkRoutes.set(key, this.#routeFor(params, branch));
    return this.#forkRoutes.get(key)!;
  };

  #routeFor(params: RouteParams, branch: number): Route {
    const { lane, service } = this.connection;
    return new Route(lane, service.sender, params, branch);
  }
}
