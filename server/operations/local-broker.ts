import type { Span } from '../../sdk/protocol/bytes.js';
import { failure, type Failure } from '../../sdk/protocol/errors.js';
import type { Refusal } from '../../sdk/protocol/operations.js';
import type { Declaration } from '../../sdk/protocol/types.js';
import type { Unsent } from '../core/dispatch/backpressure.js';
import type { Lane } from '../core/model/lane.js';
import type { Delivery } from '../core/model/link.js';
import type { Message } from '../core/model/message.js';
import type { Quota } from '../core/model/quota.js';
import type { Route } from '../core/model/route.js';
import { KEYED_RECONNECT_MS, type Service } from '../core/model/service.js';
import type { Partition } from '../core/partition.js';
import type { Follower, Following } from '../core/rooms/audience.js';
import type { Broker, FullHello } from './broker.js';
import type { Connection } from './connection.js';
import { localCalls } from './local-calls.js';
import { localOperations } from './local-operations.js';
import type { Peer } from './peer.js';

/** A secret that outlives its process belongs to a durable outbox, which may come back much later. */
const DURABLE_RETENTION_MS = 7 * 24 * 3_600_000;

/** The broker of one partition in this process: a lone server's, or one that a server of a cluster owns. */
export class LocalBroker implements Broker {
  readonly limits = this.core.limits;
  readonly log = this.core.log;
  readonly registry = this.core.registry;
  readonly calls = localCalls(this.core);
  readonly operations = localOperations(this.core, this.calls);

  constructor(readonly core: Partition) {}

  get storeId(): string {
    return this.core.storeId;
  }

  get draining(): boolean {
    return this.core.draining;
  }

  get stopped(): boolean {
    return this.core.stopped;
  }

  /** Always, since a full disk must not keep out those who would empty it. */
  checkReady(): void {}

  join(connection: Connection, peer: Peer, id: string, declaration: Declaration, guest: boolean): Service {
    const service = this.core.presence.join(id, peer.namespace, peer.user, declaration, connection);
    this.core.presence.setGuest(service, guest);
    return service;
  }

  async open(connection: Connection, origin: string, { resumable, fresh }: FullHello) {
    const { committer, lanes, pageIn, runs } = this.core;
    const { service, peer, durable } = connection;
    if (service.consumers.length > 0) await committer.flush();
    // A sender that has been forgotten must not use the numbers of its waiting mail again.
    const isForgotten = resumable && !fresh && lanes.byOrigin.get(origin)?.forgotten !== false;
    const highestPaged = isForgotten && runs.byId.size > 0 ? await pageIn.highestOf(origin) : 0;
    connection.assertOpen();
    const lane = lanes.get(origin, peer.namespace, peer.user);
    lane.resumeAfter(highestPaged);
    lane.attachment?.close(failure('DISCONNECTED', 'the client has connected again'));
    const retentionMs = durable ? DURABLE_RETENTION_MS : Math.max(KEYED_RECONNECT_MS, service.reconnectTimeoutMs);
    connection.lane = lanes.claim(lane, resumable ? retentionMs : 0);
    lane.peer = peer;
    return { received: lane.received, memory: lane.memory };
  }

  start({ service }: Connection): void {
    this.core.presence.start(service);
  }

  redeclare({ service }: Connection, declaration: Declaration): Promise<unknown> {
    this.core.presence.redeclare(service, declaration);
    return this.core.committer.flush();
  }

  releaseLane(lane: Lane): void {
    this.core.lanes.release(lane);
  }

  disconnect(service: Service): void {
    this.core.presence.depart(service, false);
  }

  submit(_connection: Connection, message: Message): void {
    this.core.sequencer.submit(message);
  }

  submitRefused(_connection: Connection, message: Message, reason: Failure): void {
    this.core.admission.refusals.set(message, reason);
    this.core.sequencer.submit(message);
  }

  trimReports({ lane }: Connection): number {
    return lane.trim();
  }

  held({ service }: Connection, tag: number): Delivery | undefined {
    return service.leases.get(tag);
  }

  ackNoWait({ service }: Connection, tag: number, reply?: Span): void {
    this.core.leases.acknowledge(service, tag, reply);
  }

  nackNoWait({ service }: Connection, tag: number, refusal: Refusal): void {
    this.core.leases.refuse(service, tag, refusal);
  }

  watchOutput(unsent: Unsent): void {
    this.core.backpressure.unsent = unsent;
  }

  follow(namespace: string, room: string, follower: Follower): Following {
    return this.core.rooms.follow(namespace, room, follower);
  }

  recipientsOf(route: Route): readonly Service[] | undefined {
    const { id } = route.profile;
    const byId = id === undefined ? undefined : this.registry.services.get(id);
    if (byId !== undefined) return [byId];
    // Only a plain broadcast is bound at once. Anything else may wait for a service that is yet to come.
    if (route.copies !== 'all' || route.persistent) return undefined;
    return this.core.addresses.of(route).consumers.map(({ service }) => service);
  }

  policyChanged(quotas: readonly Quota[]): void {
    this.core.policyChanged(quotas);
  }
}
