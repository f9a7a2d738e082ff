import { now } from '../../sdk/base/time.js';
import { failure, type Failure, ReflexError } from '../../sdk/protocol/errors.js';
import type { Sender } from '../../sdk/protocol/types.js';
import { unlimitedAbort } from '../base/abort.js';
import { merged } from '../base/merged.js';
import { handOver, hasTransientMail } from '../core/handover.js';
import type { Fate, FatesQuery } from '../core/jobs/parents.js';
import type { Message } from '../core/model/message.js';
import type { Eventually } from '../core/model/policy.js';
import type { Quota } from '../core/model/quota.js';
import type { Service } from '../core/model/service.js';
import { Partition } from '../core/partition.js';
import type { ServerMemory } from '../core/queues/server-memory.js';
import type { CallName, CallParams, CallResult } from '../operations/broker.js';
import type { Connection } from '../operations/connection.js';
import { Connections } from '../operations/connections.js';
import { LocalBroker } from '../operations/local-broker.js';
import { Access } from '../reflex/chain/access.js';
import { ChainPolicy } from '../reflex/chain/policy.js';
import type { Host } from '../reflex/host.js';
import { CodedJournal } from '../store/coded.js';
import type { Journal } from '../store/journal.js';
import type { Channel } from '../transport/channel.js';
import { TunnelGate } from './tunnel-gate.js';
import { MOVED, type TunnelEnd, type TunnelEvents } from './link.js';
import { type TunnelRequest, CloseReason, TunnelEncoding, type TunnelPeer, type TunnelRoute } from './tunnel.js';

/** The edge has asked `authorize` already. */
class EdgeHasAuthorized extends Access {
  override refusalOf(): undefined {
    return undefined;
  }
}

/** The edge has run `onMessage`, unless only a partition can tell which reflexes match. */
class ShardPolicy extends ChainPolicy {
  override screen(message: Message): Eventually<Failure | undefined> {
    const begun = message.route.lane.screening !== undefined;
    return begun || (message.route.params as TunnelRoute).unscreened ? super.screen(message) : undefined;
  }
}

class ShardCore extends Partition {
  shard!: Shard;

  /** A running handler may need to send in order to finish, whichever of this server's partitions its work is from. */
  override admitsFrom(sender: Sender): boolean {
    if (super.admitsFrom(sender)) return true;
    const isHandling = ({ core }: Shard) => (core.registry.services.get(sender.id)?.leases.size ?? 0) > 0;
    return !this.stopped && this.shard.siblings().some(isHandling);
  }

  override async fatesOf(query: FatesQuery): Promise<Fate[]> {
    const peer = { address: 'in-process', namespace: query.namespace };
    return this.shard.host.broker.calls.fates({ peer, signal: new AbortController().signal }, query);
  }

  override policyChanged(quotas: readonly Quota[]): void {
    super.policyChanged(quotas);
    this.shard.gate.recheckGuests();
  }
}

/** How long the edges take to follow a partition to its new owner. */
const FOLLOW_MS = 1000;

/** The edge tells reflexes of its connections. */
const UNOBSERVED = { joined() {}, disconnected() {}, refused() {} };

/** A partition that this server owns: a whole server's core, whose clients are all tunnels from edges. */
export class Shard {
  readonly core: Partition;
  readonly gate: TunnelGate;
  /** Set once it has been recovered, and until it is closed. */
  serving = false;
  readonly #broker: LocalBroker;
  readonly #journal: CodedJournal;
  readonly #connections: Connections;
  readonly #closing = unlimitedAbort();
  #openedAt = 0;
  #closed: Promise<void> | undefined;

  constructor(
    readonly number: number,
    journal: Journal,
    readonly host: Host,
    memory: ServerMemory,
    /** Whether this server's lease is sure to hold now. */
    readonly isLeased: () => boolean,
    readonly siblings: () => Shard[],
  ) {
    this.#journal = new CodedJournal(journal);
    const log = host.broker.log.child({ partition: number });
    this.core = Object.assign(new ShardCore(this.#journal, host.config.limits, log, memory), { shard: this });
    this.#broker = new LocalBroker(this.core);
    this.gate = new TunnelGate(this.core.registry, host.access);
    const access = new EdgeHasAuthorized(host, host.exposure, undefined);
    this.core.policy = new ShardPolicy(host, this.#broker, access);
    this.#connections = new Connections(this.#broker, access, UNOBSERVED, host.config, host.connections.routeBudget);
  }

  /** Whether transient mail waits for a service that is still following the partition here. */
  get awaitsService(): boolean {
    const isAwaited = (service: Service) => service.attachment === undefined && hasTransientMail(service);
    const isNew = this.serving && now() < this.#openedAt + FOLLOW_MS;
    return isNew && [...this.core.registry.services.values()].some(isAwaited);
  }

  async open(): Promise<void> {
    await this.core.acquire();
    if (this.#closed === undefined) {
      this.host.adopt(this.#broker, this.#journal);
      this.host.stats.add(this.core);
      await this.core.recover();
    }
    this.serving = this.#closed === undefined;
    this.#openedAt = now();
    // It was closed too early for that to stop all that has started since.
    if (!this.serving) await this.#close();
  }

  accept(tunnelRequest: TunnelRequest, end: TunnelEnd): TunnelEvents {
    const channel: Channel = {
      // An owner that wakes from a pause may have a successor, and must say nothing more.
      send: (frame) => !this.isLeased() || end.send(frame as Uint8Array),
      bodies: end.bodies,
      unsent: 0,
      ping() {},
      welcomed() {},
      heard: () => true,
      close: ({ message }) => end.close(message),
    };
    const encoding = new TunnelEncoding(
      this.core,
      this.#connections,
      channel,
      merged(tunnelRequest.peer, { headers: {} }),
    );
    const { connection } = encoding;
    connection.preAuth = this.gate.preAuthFor(tunnelRequest);
    connection.mayReturn = tunnelRequest.resumable;
    return {
      // Nor may it act on what it hears, or its reflexes would be told of outcomes that no disk will have.
      onFrame: (frame) => this.isLeased() && connection.state !== 'closed' && encoding.receive(frame),
      onClose: (reason) => this.#tunnelClosed(connection, reason),
    };
  }

  async run<M extends CallName>(method: M, peer: TunnelPeer, params: CallParams<M>): Promise<CallResult<M>> {
    const run = async () => this.#broker.calls[method]({ peer, signal: this.#closing.signal }, params);
    const [outcome] = await Promise.allSettled([run()]);
    // What it says may no longer be so, and its successor is to be asked.
    if (!this.serving || !this.isLeased() || (outcome.status === 'rejected' && this.core.stopped))
      throw new ReflexError(MOVED, 'its partition is moving', { outcome: 'unknown' });
    if (outcome.status === 'rejected') throw outcome.reason;
    return outcome.value;
  }

  /** Leaves the partition for its next owner. */
  async handOver(): Promise<void> {
    if (this.serving) await handOver(this.core);
    await (this.#closed ??= this.#close(failure(MOVED, 'its partition is moving')));
  }

  /** Stops at once, and writes nothing more. */
  async abandon(): Promise<void> {
    const released = this.#journal.close();
    await Promise.all([released, (this.#closed ??= this.#close())]);
  }

  async #close(reason = failure('DISCONNECTED', 'its partition has lost its owner')): Promise<void> {
    this.serving = false;
    this.core.draining = this.core.stopped = true;
    this.#connections.close(reason);
    this.#closing.abort();
    await this.core.close();
    this.host.disown(this.#broker);
    this.host.stats.retire(this.core);
  }

  /** A service that has not gone gets one lease to be back, before a `disconnect` mode settles its mail. */
  #tunnelClosed(connection: Connection, reason: string): void {
    const { lane, service, state } = connection;
    const gone = reason === CloseReason.Gone || reason === CloseReason.GoneForGood || reason === CloseReason.Silent;
    const { leaseMs } = this.host.config.cluster;
    if (!gone && state === 'open' && (service.declaration.disconnect ?? 'warm') !== 'warm') {
      this.core.presence.drain(service);
      // Its edge may have replaced it already, so it must not keep its key from any other process.
      connection.process.startedAt = -Infinity;
      connection.deadline = this.#connections.deadlines.add(now() + leaseMs, connection);
      return;
    }
    if (reason === CloseReason.GoneForGood && lane?.attachment === connection) lane.retentionMs = 0;
    // A client whose edge has died can say hello at another only once that edge's partitions have a new owner.
    const graceMs = this.core.limits.requestGraceMs + (gone ? 0 : leaseMs);
    connection.close(failure('DISCONNECTED', reason), reason === CloseReason.Silent ? Infinity : graceMs);
  }
}
