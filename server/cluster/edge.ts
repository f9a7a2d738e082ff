import { Conditions, now } from '../../sdk/base/time.js';
import type { Span } from '../../sdk/protocol/bytes.js';
import { type Failure, ReflexError } from '../../sdk/protocol/errors.js';
import type { Refusal } from '../../sdk/protocol/operations.js';
import type { Declaration } from '../../sdk/protocol/types.js';
import type { Logger } from '../base/log.js';
import type { Limits } from '../config/limits.js';
import { Lane } from '../core/model/lane.js';
import type { Attachment, Delivery } from '../core/model/link.js';
import type { Message } from '../core/model/message.js';
import type { Quota } from '../core/model/quota.js';
import { weightOf } from '../core/model/registration-bytes.js';
import { Service } from '../core/model/service.js';
import { checkJoin, displace } from '../core/presence/takeover.js';
import { Registry } from '../core/registry/registry.js';
import type { Follower, Following } from '../core/rooms/audience.js';
import type { Broker, FullHello } from '../operations/broker.js';
import type { Connection } from '../operations/connection.js';
import { isInternal } from '../operations/pre-authenticated.js';
import type { Peer } from '../operations/peer.js';
import type { ChainPolicy } from '../reflex/chain/policy.js';
import { type CompiledEvent, compileEvents } from '../schema/events.js';
import type { Cluster } from './cluster.js';
import { edgeCalls } from './edge-calls.js';
import { edgeOperations } from './edge-operations.js';
import { Placement } from './placement.js';
import { Relay } from './relay.js';
import { followThrough } from './room-tunnel.js';

/**
 * The broker that a cluster's clients connect to. It holds no mail: it knows who is connected to this server, has the
 * reflexes screen their sends, and passes all else through each connection's relay to the partitions.
 */
export class Edge implements Broker {
  readonly registry = new Registry();
  readonly conditions = new Conditions();
  readonly calls = edgeCalls(this);
  readonly operations = edgeOperations(this);
  draining = false;
  stopped = false;
  /** Both need the reflex host, which needs the broker, so they are set by the wiring. */
  cluster!: Cluster;
  policy!: ChainPolicy;
  readonly #relays = new WeakMap<Attachment, Relay>();

  constructor(
    readonly storeId: string,
    readonly limits: Limits,
    readonly log: Logger,
  ) {}

  get relays(): Relay[] {
    const services = [...this.registry.services.values()];
    return services.flatMap(({ attachment }) => (attachment && this.#relays.get(attachment)) ?? []);
  }

  /** For a connection that has been welcomed. */
  relayOf(connection: Connection): Relay {
    return this.#relays.get(connection)!;
  }

  /** Sends away those that can move to another server, and returns how many. */
  closeClients(reason: Failure, which = (_relay: Relay) => true): number {
    const relays = this.relays.filter((relay) => !isInternal(relay.connection) && which(relay));
    for (const relay of relays) relay.end(reason);
    return relays.length;
  }

  stop(): void {
    this.draining = this.stopped = true;
    for (const { connection, pendingSends } of this.relays) connection.tellUnread(pendingSends.known);
    for (const { conditions } of [this, ...this.relays]) conditions.check();
  }

  checkReady(connection: Connection): void {
    const { membership } = this.cluster;
    if (!membership.isLeased() && !isInternal(connection))
      throw new ReflexError('STORE_FAILED', `this server has no lease in its cluster: ${membership.problem}`);
  }

  join(connection: Connection, { namespace, user }: Peer, id: string, declaration: Declaration): Service {
    const events = compileEvents(declaration.events, this.limits);
    checkJoin(this.registry, this.limits, id, declaration, connection);
    const service = this.registry.services.get(id) ?? new Service(id, namespace, user);
    const previous = service.attachment;
    service.attachment = connection;
    service.draining = true;
    this.#declare(service, declaration, events);
    displace(previous, connection, declaration);
    return service;
  }

  async open(connection: Connection, origin: string, hello: FullHello) {
    const { peer, link } = connection;
    connection.assertOpen();
    // A new one for each connection, since what is known of a sender is in the partitions.
    const lane = (connection.lane = new Lane(origin, peer.namespace, peer.user, this.limits.socketBytes));
    lane.peer = peer;
    const relay = new Relay(this, connection, hello);
    this.#relays.set(connection, relay);
    await relay.open();
    const received = relay.pendingSends.known;
    // Where the server numbers the sends, there are no resends to let through.
    if (link.awaitOutcome !== undefined) lane.received = lane.decided = lane.confirmed = received;
    return { received, memory: this.cluster.memory, resend: true as const };
  }

  start(connection: Connection): void {
    connection.service.draining = false;
    connection.service.lastMailAt = now();
    this.relayOf(connection).start();
  }

  redeclare(connection: Connection, declaration: Declaration): Promise<void> {
    const { service } = connection;
    this.registry.bytes.require(weightOf(declaration) - service.weight, this.limits);
    this.#declare(service, declaration, compileEvents(declaration.events, this.limits));
    return this.relayOf(connection).redeclare();
  }

  releaseLane(lane: Lane): void {
    lane.attachment = undefined;
    lane.forgotten = true;
  }

  /** The partitions keep it warm. */
  disconnect(service: Service): void {
    service.attachment = undefined;
    this.registry.delete(service);
  }

  submit(connection: Connection, message: Message): void {
    this.relayOf(connection).screener.submit(message);
  }

  submitRefused(connection: Connection, message: Message, reason: Failure): void {
    this.relayOf(connection).screener.submit(message, reason);
  }

  trimReports(connection: Connection): number {
    return this.relayOf(connection).trimReports();
  }

  held(connection: Connection, tag: number): Delivery | undefined {
    return this.relayOf(connection).inFlight.held.get(tag);
  }

  ackNoWait(connection: Connection, tag: number, reply?: Span): void {
    const relayed = this.relayOf(connection).answered(tag, reply !== undefined);
    relayed?.from!.acknowledge(relayed, reply);
  }

  nackNoWait(connection: Connection, tag: number, refusal: Refusal): void {
    const relayed = this.relayOf(connection).answered(tag, true);
    relayed?.from!.upstream.session!.tell('nack', { tag: relayed.upstreamTag, ...refusal });
  }

  /** It holds nothing back: the partitions deliver by each receiver's window. */
  watchOutput(): void {}

  follow(namespace: string, room: string, follower: Follower): Following {
    const partition = this.cluster.placement.ofRoom(room);
    return followThrough(this.cluster, { partition, namespace, room }, follower);
  }

  /** Only a partition knows. */
  recipientsOf(): undefined {
    return undefined;
  }

  policyChanged(quotas: readonly Quota[]): void {
    this.cluster.placement = new Placement(this.cluster.placement.partitions, quotas);
  }

  #declare(service: Service, declaration: Declaration, events: Map<string, CompiledEvent>): void {
    this.registry.delete(service);
    service.setDeclaration(declaration, events);
    this.registry.add(service);
  }
}
