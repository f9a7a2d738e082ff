import { setTimeout as sleep } from 'node:timers/promises';
import { now } from '../../sdk/base/time.js';
import { failure, type Failure, messageOf, ReflexError } from '../../sdk/protocol/errors.js';
import { digest } from '../base/digest.js';
import type { CallName, CallParams, CallResult } from '../operations/broker.js';
import type { Directory } from '../reflex/context/directory.js';
import type { Host } from '../reflex/host.js';
import type { LivingMember } from '../store/postgres/index.js';
import {
  answerLost,
  tellsWhatItChanged,
  type LinkHandler,
  MOVED,
  type RemoteServer,
  type TunnelEnd,
  type TunnelEvents,
} from './link.js';
import type { Edge } from './edge.js';
import { Links } from './links.js';
import { Membership, TICKS_PER_LEASE } from './membership.js';
import { Placement } from './placement.js';
import { acceptFollower } from './room-tunnel.js';
import type { Shard } from './shard.js';
import { Shards } from './shards.js';
import type { SharedJournal } from './shared-journal.js';
import { type FollowRequest, type TunnelPeer, tunnelPeerOf, type TunnelRequest } from './tunnel.js';

/** How long a call waits for its partition to have an owner that can be reached. */
const PATIENCE_MS = 10_000;
const RETRY_MS = 50;
const START_MS = 60_000;

/** What a server answers for itself, whichever partitions it has. */
export type ServerCalls = Directory & {
  drain(): Promise<void>;
  answer(question: string, params: unknown): Promise<unknown>;
};

type Request =
  | { partition: number; method: CallName; peer: TunnelPeer; params: CallParams<CallName> }
  | { call: keyof ServerCalls; args: unknown[] };

/** This server's part in a cluster: its membership, its partitions, and the way to every other partition. */
export class Cluster implements LinkHandler {
  readonly membership: Membership;
  readonly shards: Shards;
  readonly links: Links;
  placement: Placement;
  /** Set by the wiring. */
  calls!: ServerCalls;
  /** Until the reflexes are live, nothing may be delivered. */
  #live = false;
  #ticker: NodeJS.Timeout | undefined;

  constructor(
    readonly journal: SharedJournal,
    readonly host: Host,
    readonly edge: Edge,
  ) {
    const { database } = journal;
    const { log, conditions } = edge;
    this.placement = new Placement(database.partitions);
    this.links = new Links(this, database.secret, log);
    this.membership = new Membership(database, host.config.cluster.leaseMs, log, {
      onCensus: (member) => {
        this.shards.follow(member);
        conditions.check();
        void journal.poll(host.storages);
      },
      onLapse: () => {
        const abandoned = this.shards.abandonAll();
        edge.closeClients(failure('STORE_FAILED', 'this server has lost its lease in the cluster'));
        this.links.close('this server has lost its lease');
        conditions.check();
        return abandoned;
      },
    });
    this.shards = new Shards(host, this.membership, conditions);
  }

  /** Changes whenever any partition has a new owner, and so may have forgotten transient mail. */
  get memory(): string {
    // An epoch alone may come twice, from a database that has gone back in time.
    return digest(...this.membership.census.owners.map(({ member, epoch }) => `${member} ${epoch}`)).slice(0, 16);
  }

  get partitions(): number[] {
    return Array.from({ length: this.placement.partitions }, (_, number) => number);
  }

  /** Joins, and resolves once every partition has an owner. The reflexes must go live in the same step. */
  async start(url: string): Promise<void> {
    const { membership, shards, links, host } = this;
    const { name, role } = host.config;
    await membership.start({ name, role, url });
    this.#ticker = setInterval(() => {
      links.tick(membership.census, TICKS_PER_LEASE);
      for (const relay of this.edge.relays) relay.excuseUnstarted();
    }, membership.tickMs);
    const owned = () =>
      membership.census.owners.every(({ member }) => member !== undefined) && shards.size === shards.all().length;
    await this.edge.conditions.within(START_MS, () => owned() || shards.problem !== undefined);
    if (shards.problem !== undefined) throw ReflexError.from(shards.problem);
    this.#live = true;
  }

  async stop(): Promise<void> {
    this.membership.draining = true;
    await this.shards.giveUpAll();
    // The last frames to the edges say that the partitions were left in good order.
    await new Promise(setImmediate);
    await this.membership.stop();
    clearInterval(this.#ticker);
    this.links.close('this server is shutting down');
  }

  /** The way to the partition's owner, if it has one that this server knows of. */
  ownerOf(partition: number): RemoteServer | undefined {
    const { census, member } = this.membership;
    const owner = census.members.find(({ id }) => id === census.owners[partition]!.member);
    return owner && member && this.links.to(owner, member.id);
  }

  /** Runs an operation in a partition, following it if it moves. */
  async call<M extends CallName>(
    partition: number,
    peer: TunnelPeer,
    method: M,
    params: CallParams<M>,
  ): Promise<CallResult<M>> {
    const request: Request = { partition, method, peer: tunnelPeerOf(peer), params };
    let reason = 'it has no owner';
    for (let deadline = Infinity; now() < deadline && !this.edge.stopped;) {
      try {
        const owner = this.ownerOf(partition);
        if (owner !== undefined) return (await owner.call(request)) as CallResult<M>;
      } catch (error) {
        if ((error as Failure).code !== MOVED) throw error;
        if ((error as Failure).outcome === 'unknown' && tellsWhatItChanged(method)) throw answerLost(method);
        reason = messageOf(error);
      }
      deadline = Math.min(deadline, now() + PATIENCE_MS);
      await sleep(RETRY_MS);
    }
    throw new ReflexError('DISCONNECTED', `partition ${partition} of the cluster cannot be reached: ${reason}`, {
      outcome: 'unknown',
    });
  }

  ask<Name extends keyof ServerCalls>(
    server: LivingMember,
    call: Name,
    ...args: Parameters<ServerCalls[Name]>
  ): ReturnType<ServerCalls[Name]> {
    return this.links.to(server, this.membership.member?.id).call({ call, args } satisfies Request) as ReturnType<
      ServerCalls[Name]
    >;
  }

  /** One that cannot be reached is left out. */
  async askAll<Name extends keyof ServerCalls>(
    call: Name,
    ...args: Parameters<ServerCalls[Name]>
  ): Promise<Awaited<ReturnType<ServerCalls[Name]>>[]> {
    const asked = this.membership.census.members.map((server) => this.ask(server, call, ...args));
    return (await Promise.allSettled(asked)).flatMap((answer) => (answer.status === 'fulfilled' ? [answer.value] : []));
  }

  accept(tunnelRequest: TunnelRequest | FollowRequest, end: TunnelEnd): TunnelEvents {
    const shard = this.#shard(tunnelRequest.partition);
    if (shard !== undefined)
      return 'room' in tunnelRequest
        ? acceptFollower(shard.core.rooms, tunnelRequest, end)
        : shard.accept(tunnelRequest, end);
    end.close('its partition is not here');
    return { onFrame() {}, onClose() {} };
  }

  async answer(asked: unknown): Promise<unknown> {
    const request = asked as Request;
    if ('call' in request) return Reflect.apply(this.calls[request.call], this.calls, request.args);
    const shard = this.#shard(request.partition);
    if (shard === undefined) throw new ReflexError(MOVED, 'its partition is moving');
    return shard.run(request.method, request.peer, request.params);
  }

  #shard(partition: number): Shard | undefined {
    return this.#live ? this.shards.get(partition) : undefined;
  }
}
