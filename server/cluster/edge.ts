// In a cluster, clients connect to a partition that holds no mail. It authenticates and screens as a lone server's
// does, and hands all else to each connection's relay.
import type { Span } from '../../sdk/protocol/bytes.js';
import type { Failure } from '../../sdk/protocol/errors.js';
import type { Refusal } from '../../sdk/protocol/operations.js';
import type { Sender } from '../../sdk/protocol/types.js';
import { Leases } from '../core/dispatch/leases.js';
import { Admission } from '../core/ingress/admission.js';
import { Lane } from '../core/model/lane.js';
import type { Attachment } from '../core/model/link.js';
import type { Message } from '../core/model/message.js';
import type { Eventually } from '../core/model/policy.js';
import type { Quota } from '../core/model/quota.js';
import type { Service } from '../core/model/service.js';
import { Partition } from '../core/partition.js';
import { Lanes } from '../core/persistence/lanes.js';
import { Presence } from '../core/presence/presence.js';
import { successorPolicy } from '../core/settlement/orphans.js';
import type { Connection } from '../operations/connection.js';
import { actionOf, dependsOnWhoIsThere } from '../reflex/chain/plans.js';
import { ChainPolicy } from '../reflex/chain/policy.js';
import type { Peer } from '../reflex/types.js';
import type { Cluster } from './cluster.js';
import { Placement } from './placement.js';
import type { Relay } from './relay.js';
import type { Relayed } from './upstream-mail.js';

export class EdgeLane extends Lane {
  relay!: Relay;

  override get highest(): number {
    return Math.max(this.received, this.relay.passages.known);
  }

  override attach(attachment: Attachment): void {
    super.attach(attachment);
    this.relay.start();
  }

  override trim(): number {
    this.relay.receipts.pass();
    return super.trim();
  }
}

export const relayFor = ({ lane }: Connection): Relay => (lane as EdgeLane).relay;

export function relayOf({ attachment }: Service): Relay | undefined {
  return ((attachment as Connection | undefined)?.lane as EdgeLane | undefined)?.relay;
}

/** Each connection has a new lane, since what is known of a sender is in the partitions. */
class EdgeLanes extends Lanes {
  override get(origin: string, namespace: string, user: string | undefined): Lane {
    return new EdgeLane(origin, namespace, user, this.deps.limits.socketBytes);
  }

  override claim(lane: Lane): Lane {
    return lane;
  }
}

class EdgeAdmission extends Admission {
  override admit(message: Message): void {
    const { relay } = message.route.lane as EdgeLane;
    if (relay.passages.passResent(message)) this.deps.sequencer.decided(message, undefined);
    else super.admit(message);
  }

  protected override accept(message: Message): undefined {
    const { relay } = message.route.lane as EdgeLane;
    relay.passages.pass(message, message.route.lane.screening === LEFT_TO_PARTITION);
    return undefined;
  }
}

class EdgeLeases extends Leases {
  override acknowledge(service: Service, tag: number, reply?: Span): void {
    const relayed = relayOf(service)!.hands.take(tag);
    relayed?.from!.acknowledge(relayed, reply);
  }

  override refuse(service: Service, tag: number, refusal: Refusal): void {
    const relayed = relayOf(service)!.hands.take(tag);
    relayed?.from!.upstream.session!.tell('nack', { tag: relayed.upstreamTag, ...refusal });
  }
}

/** It lists only those who are connected here. The partitions keep them warm. */
class EdgePresence extends Presence {
  override depart(service: Service): void {
    this.remove(service, successorPolicy(service));
  }
}

const LEFT_TO_PARTITION = Symbol('left to its partition');

export class EdgePolicy extends ChainPolicy {
  override screen(message: Message): Eventually<Failure | undefined> {
    const { route } = message;
    const { generation } = this.host;
    if (!dependsOnWhoIsThere(route, generation)) return super.screen(message);
    route.lane.screening = LEFT_TO_PARTITION;
    return this.access.refusalOf(actionOf(route, generation, this.core), route.lane.peer as Peer);
  }
}

export class Edge extends Partition {
  override readonly isEdge = true;
  override readonly presence: Presence = new EdgePresence(this);
  override readonly admission: Admission = new EdgeAdmission(this);
  override readonly leases: Leases = new EdgeLeases(this);
  override readonly lanes: Lanes = new EdgeLanes(this);
  cluster!: Cluster;

  get relays(): Relay[] {
    return [...this.registry.services.values()].flatMap((service) => relayOf(service) ?? []);
  }

  /** Sends away those that can move to another server, and returns how many. */
  closeClients(reason: Failure, which = (_relay: Relay) => true): number {
    const relays = this.relays.filter((relay) => !isOwnPart(relay.connection) && which(relay));
    for (const relay of relays) relay.end(reason);
    return relays.length;
  }

  override processEnded({ id, namespace }: Service): void {
    // If a partition is not told, what it keeps returns when its time is up.
    void Promise.allSettled(this.cluster.callAll({ address: 'in-process', namespace }, 'abandon', { id }));
  }

  override held(service: Service, tag: number): Relayed | undefined {
    return relayOf(service)!.hands.held.get(tag);
  }

  override policyChanged(quotas: readonly Quota[]): void {
    this.cluster.placement = new Placement(this.cluster.placement.partitions, quotas);
  }

  /** Its own parts go on while it drains, as does a running handler, which may need to send in order to finish. */
  override admitsFrom({ id }: Sender): boolean {
    if (!this.draining) return true;
    const service = this.stopped ? undefined : this.registry.services.get(id);
    const relay = service && relayOf(service);
    return relay !== undefined && (relay.hands.held.size > 0 || isOwnPart(relay.connection));
  }
}

/** Whether it is a reflex, a pool or a client in this process, none of which can move to another server. */
export function isOwnPart({ peer, sponsor }: Connection): boolean {
  return peer.address === 'in-process' || sponsor !== undefined;
}
