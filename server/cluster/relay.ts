import { Conditions, now } from '../../sdk/base/time.js';
import { failure, type Failure } from '../../sdk/protocol/errors.js';
import { changeablePartOf, type Hello, type Notice, type Params } from '../../sdk/protocol/operations.js';
import type { Declaration } from '../../sdk/protocol/types.js';
import type { Session } from '../../sdk/session.js';
import { digest } from '../base/digest.js';
import type { Lane } from '../core/model/lane.js';
import type { FullHello } from '../operations/broker.js';
import type { Connection } from '../operations/connection.js';
import type { Peer } from '../operations/peer.js';
import type { Cluster } from './cluster.js';
import type { Edge } from './edge.js';
import { InFlightDeliveries } from './in-flight.js';
import { PendingSends } from './pending-sends.js';
import { COMMON } from './placement.js';
import { Receipts } from './receipts.js';
import { RelayedGets } from './relayed-gets.js';
import { Screener } from './screener.js';
import {
  type ConnectionClaim,
  type TunnelRequest,
  CloseReason,
  tunnelPeerOf,
  type TunnelWelcome,
  UNSTARTED,
} from './tunnel.js';
import type { RelayedDelivery } from './upstream-mail.js';
import { Upstream } from './upstream.js';

/**
 * One client's connection, carried on to the partitions that it deals with. It keeps nothing that must last: when the
 * client comes back, here or at another server, the partitions have it all.
 */
export class Relay {
  readonly upstreams = new Map<number, Upstream>();
  readonly conditions = new Conditions();
  readonly pendingSends = new PendingSends(this);
  readonly screener = new Screener(this);
  readonly gets = new RelayedGets(this);
  readonly receipts = new Receipts(this);
  readonly inFlight: InFlightDeliveries;
  readonly lane: Lane;
  readonly cluster: Cluster;
  /** Whether the client knows its secret, and so can come back. */
  readonly resumable: boolean;
  readonly watches = new Map<number, Params<'watch'>>();
  /** Whether the client has had its welcome. */
  started = false;
  ended: Failure | undefined;
  /** What the partitions are told when its tunnels close. */
  closeReason: string;
  readonly #hello: FullHello;
  readonly #claim: ConnectionClaim;

  constructor(
    readonly edge: Edge,
    readonly connection: Connection,
    hello: FullHello,
  ) {
    this.#hello = hello;
    this.cluster = edge.cluster;
    this.resumable = hello.resumable;
    this.closeReason = hello.resumable ? CloseReason.Gone : CloseReason.GoneForGood;
    this.inFlight = new InFlightDeliveries(connection);
    this.lane = connection.lane;
    this.#claim = {
      client: this.lane.origin,
      process: digest(hello.process.id),
      ageMs: hello.process.ageMs,
      at: Date.now(),
    };
    connection.signal.addEventListener('abort', () => this.#close());
  }

  get homes(): Upstream[] {
    return [...this.upstreams.values()].filter(({ home }) => home);
  }

  get isCurrent(): boolean {
    return [...this.upstreams.values()].every(({ isCurrent }) => isCurrent);
  }

  /** Registers the service wherever it may have mail, and finds what the partitions know of its earlier sends. */
  async open(): Promise<void> {
    const { cluster, connection } = this;
    const { declaration } = connection.service;
    const homes = cluster.placement.homesOf(declaration);
    if (homes.length > 0) {
      // The common partition decides whose the name and the key are, and no mail may flow before that.
      const { before = {} } = (await this.upstream(COMMON, true).reached()).welcome as TunnelWelcome;
      await this.#reach([...homes, ...cluster.placement.homesOf(before)]);
    }

    // A sender with a key is told of its predecessors' dead letters, wherever they are.
    const resumes = this.resumable && !this.#hello.fresh;
    const all =
      resumes || declaration.key !== undefined ? cluster.partitions.map((number) => this.upstream(number)) : [];
    if (!resumes) return;
    await Promise.all(all.map((upstream) => upstream.reached()));
    this.pendingSends.known = Math.max(...all.map(({ sends }) => Math.max(sends.received, sends.taken.floor)));
    const unused = all.filter(({ home, sends }) => !home && sends.received === 0 && declaration.key === undefined);
    for (const upstream of unused) {
      this.upstreams.delete(upstream.partition);
      upstream.close();
    }
  }

  /** Brings the partitions up to the service's new declaration. */
  async redeclare(): Promise<void> {
    const before = [...this.upstreams.values()];
    await this.#reach(this.cluster.placement.homesOf(this.connection.service.declaration));
    await Promise.all(before.map((upstream) => upstream.call('declare', changeablePartOf(upstream.declaration))));
    this.gets.restart();
  }

  start(): void {
    this.started = true;
    for (const upstream of this.upstreams.values()) upstream.start();
  }

  /** Has the partitions give the client no more mail. */
  async stopMail(): Promise<void> {
    this.connection.service.draining = true;
    const reached = this.homes.filter(({ session }) => session !== undefined);
    await Promise.all(reached.map((upstream) => upstream.call('drain', {})));
  }

  /** The way to a partition, which is opened when it is first asked for. */
  upstream(partition: number, home = false): Upstream {
    const known = this.upstreams.get(partition);
    const upstream = known ?? new Upstream(this, partition);
    upstream.home ||= home;
    if (known !== undefined) return known;
    this.upstreams.set(partition, upstream);
    if (this.ended === undefined) upstream.connect();
    else upstream.close();
    return upstream;
  }

  tunnelRequest(partition: number): TunnelRequest {
    const { peer, preAuth } = this.connection;
    const claims =
      partition === COMMON && peer.claims ? (JSON.parse(JSON.stringify(peer.claims)) as Peer['claims']) : undefined;
    return {
      partition,
      peer: { ...tunnelPeerOf(peer), claims },
      vouched: (preAuth ?? peer.reflex) !== undefined,
      claim: this.#claim,
      resumable: this.resumable,
    };
  }

  hello(service: Declaration): Hello {
    const { id, startedAt } = this.connection.process;
    return { service, secret: this.#hello.secret, process: { id, ageMs: Math.round(now() - startedAt) } };
  }

  /** Tells a partition what its last owner had been told. */
  attached(upstream: Upstream, session: Session): void {
    if (this.lane.graceUntil > now()) session.tell('moved', {});
    if (this.started && this.connection.service.draining) session.tell('drain', {});
    for (const [event, count] of upstream.home ? this.inFlight.prefetch : []) upstream.mail.prefetch(event, count);
    if (upstream.partition === COMMON) for (const watch of this.watches.values()) session.tell('watch', watch);
  }

  notice(upstream: Upstream, [name, params]: Notice): void {
    const { link } = this.connection;
    upstream.owesReceipt = true;
    if (name === 'cancel') this.inFlight.cancel(upstream.mail, params);
    else if (name === 'kept') upstream.mail.kept(params);
    else if (name === 'recalled') upstream.mail.recalled(params.event);
    // Asking to know when it is seen is what draws the client's receipt.
    else if (name === 'undeliverable' || name === 'missed') link.notify(name, params, () => {});
    else if (name !== 'progress' || !link.congested) link.notify(name, params as never);
  }

  /** Takes a delivery that the client has answered, and returns it if its partition waits to hear of it. */
  answered(tag: number, saysMore: boolean): RelayedDelivery | undefined {
    const isJob = this.inFlight.held.get(tag)?.isJob === true;
    const relayed = this.inFlight.take(tag);
    if (relayed === undefined && isJob && saysMore) this.askAgain();
    return relayed;
  }

  /** The SDK keeps a job's answer for its next delivery only when it sees the link break. */
  askAgain(): void {
    if (this.resumable) this.end(failure('DISCONNECTED', 'a partition changed hands'));
  }

  /** Each partition takes what it has delivered to have started. Time behind another's mail is not the handler's. */
  excuseUnstarted(): void {
    if (this.inFlight.held.size === 0) return;
    const busy = this.homes.filter(({ mail }) => mail.held.size > 0);
    if (busy.length < 2) return;
    const started = this.inFlight.started();
    for (const { mail, session } of busy) {
      for (const relayed of mail.held.all())
        if (!started.has(relayed)) session!.frames.begin(UNSTARTED).uint(relayed.upstreamTag);
    }
  }

  frameRead(): void {
    if (this.connection.state === 'open') this.trimReports();
  }

  trimReports(): number {
    this.receipts.pass();
    return this.lane.trim();
  }

  end(reason: Failure): void {
    this.ended ??= reason;
    if (this.resumable || this.connection.service.declaration.key !== undefined)
      this.closeReason = CloseReason.Expected;
    // It has been told of all that the moves so far have cost it, so at its next server it need not assume the worst.
    if (this.started && this.connection.link.awaitOutcome === undefined && this.isCurrent)
      this.connection.link.notify('memory', this.cluster.memory);
    if (this.started && this.edge.draining) this.connection.tellUnread(this.pendingSends.known);
    // During hello, the refusal is its answer.
    if (this.started) this.connection.close(reason);
    else this.#close();
  }

  async #reach(homes: number[]): Promise<void> {
    await Promise.all(homes.map((partition) => this.upstream(partition, true).reached()));
  }

  #close(): void {
    this.ended ??= failure('DISCONNECTED', 'the connection has ended');
    if (this.connection.graceMs === Infinity && this.resumable) this.closeReason = CloseReason.Silent;
    if (this.connection.service.attachment !== this.connection) this.closeReason = CloseReason.Expected;
    for (const upstream of this.upstreams.values()) upstream.close();
    this.inFlight.close();
    this.conditions.check();
  }
}
