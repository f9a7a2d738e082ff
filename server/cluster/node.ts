import { networkInterfaces } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { now } from '../../sdk/base/time.js';
import type { ClusterServer } from '../../sdk/protocol/admin.js';
import { type Failure, messageOf, ReflexError } from '../../sdk/protocol/errors.js';
import type { Logger } from '../base/log.js';
import type { ServerConfig } from '../config/types.js';
import type { Partition } from '../core/partition.js';
import type { Answers, AskEach, ServerNode } from '../node.js';
import { ChainPolicy } from '../reflex/chain/policy.js';
import { Storages } from '../reflex/context/storage.js';
import type { Host } from '../reflex/host.js';
import { CodedJournal } from '../store/coded.js';
import { Committer } from '../store/committer.js';
import { openDatabase } from '../store/postgres/index.js';
import type { TrustedPeers } from '../transport/trusted-peers.js';
import { Cluster } from './cluster.js';
import { clusterDirectory } from './directory.js';
import { Edge } from './edge.js';
import { evacuate, hasSuccessor, isBusy } from './evacuate.js';
import { MOVED } from './link.js';
import { COMMON } from './placement.js';
import { SharedJournal } from './shared-journal.js';

/** A server whose store is a cluster's database. */
export async function clusterNode(config: ServerConfig, log: Logger): Promise<ServerNode> {
  const database = await openDatabase(config.store!, { partitions: config.cluster.partitions, log });
  return new ClusterNode(new SharedJournal(database), config, log);
}

class ClusterNode implements ServerNode {
  readonly broker: Edge;
  readonly journal: CodedJournal;
  readonly storages: Storages;
  readonly allServices = undefined;
  readonly serviceSuffix: string;
  /** Writes only the reflexes' storage. */
  readonly #committer: Committer;
  #answers: Answers = {};
  #host!: Host;
  #cluster!: Cluster;

  constructor(
    readonly shared: SharedJournal,
    readonly config: ServerConfig,
    log: Logger,
  ) {
    this.broker = new Edge(shared.database.storeId, config.limits, log);
    this.journal = new CodedJournal(shared);
    this.#committer = new Committer(this.journal, log);
    this.storages = new Storages(this.#committer, true);
    this.serviceSuffix = `@${config.name}`;
  }

  readonly trustedPeers: TrustedPeers = (identity) => this.#cluster.links.trustedPeers(identity);

  /** A partition has one owner at a time, and a server of the lowest role if there is one. */
  readonly isLeader = () => !this.broker.draining && this.#cluster.shards.get(COMMON) !== undefined;

  async acquire(): Promise<void> {
    await this.journal.acquire();
  }

  wire(host: Host): void {
    const edge = this.broker;
    const cluster = new Cluster(this.shared, host, edge);
    [this.#host, this.#cluster, edge.cluster] = [host, cluster, cluster];
    edge.policy = new ChainPolicy(host, edge, host.access);
    cluster.calls = {
      ...host.directory,
      drain: () => evacuate(edge, now() + this.config.shutdownMs, { stopping: false }),
      answer: async (question, params) => this.#answers[question]!(params as never),
    };
    host.directory = clusterDirectory(cluster);
  }

  get problem(): string | undefined {
    const { membership } = this.#cluster;
    if (!membership.isLeased()) return `it has no lease in its cluster: ${membership.problem}`;
    return (
      this.#committer.problem ??
      this.partitions()
        .map(({ committer }) => committer.problem)
        .find(Boolean)
    );
  }

  async start(listen: () => Promise<string | undefined>): Promise<void> {
    this.#committer.start();
    // The port opens early, for the other servers. Until the reflexes are live, nothing would authenticate a client.
    this.broker.draining = true;
    const listening = await listen();
    const url = this.config.cluster.url ?? (listening && reachableUrl(listening, this.config.host));
    if (url === undefined)
      throw new ReflexError(
        'INVALID_CONFIG',
        'a server of a cluster must listen, or have "cluster.url", for the others to reach it',
      );
    await this.#cluster.start(url);
    this.broker.draining = false;
    await this.#host.start();
    this.broker.log.info(
      { url, servers: this.#cluster.membership.census.members.map(({ name }) => name) },
      'joined the cluster',
    );
  }

  servers(): ClusterServer[] {
    const { members, owners } = this.#cluster.membership.census;
    return members.map(({ id, ...member }) => ({
      ...member,
      partitions: owners.flatMap(({ member: owner }, partition) => (owner === id ? [partition] : [])),
    }));
  }

  partitions(): Partition[] {
    return this.#cluster.shards.all().map(({ core }) => core);
  }

  answerWith<A extends Answers>(answers: A): AskEach<A> {
    this.#answers = answers;
    return (question, ...[params]) => this.#cluster.askAll('answer', question, params) as Promise<never[]>;
  }

  async drainServer(name = this.config.name): Promise<void> {
    const { members } = this.#cluster.membership.census;
    const server = members.find((member) => member.name === name);
    if (server === undefined)
      throw new ReflexError(
        'NOT_FOUND',
        `no server is named "${name}". There are: ${members.map((one) => one.name).join(', ')}.`,
      );
    if (!members.some((member) => member !== server && !member.draining))
      throw new ReflexError('REJECTED', `no other server could take the work of "${name}". Start one first.`);
    await this.#cluster.ask(server, 'drain').catch((error: unknown) => {
      throw (error as Failure).code === MOVED
        ? new ReflexError('DISCONNECTED', messageOf(error), { outcome: 'unknown' })
        : error;
    });
  }

  async drain(): Promise<void> {
    const { membership, shards } = this.#cluster;
    shards.deadline = now() + this.config.shutdownMs;
    if (hasSuccessor(membership)) await evacuate(this.broker, shards.deadline, { stopping: true });
    this.broker.draining = membership.draining = true;
    // Its own workers end with it, which a partition cannot tell.
    await shards.giveUpAll(() => this.broker.relays.some((relay) => relay.inFlight.held.size > 0 && isBusy(relay)));
    // What the partitions said last is still on its way to the clients.
    await sleep(0);
    this.broker.stop();
  }

  async stop(): Promise<void> {
    await this.#cluster.stop();
  }

  close(): Promise<void> {
    this.broker.stop();
    return this.#committer.close();
  }
}

/** A server that listens on every address is taken to be reached at its first one that is not loopback. */
function reachableUrl(listening: string, host: string): string {
  if (host !== '0.0.0.0' && host !== '::') return listening;
  const outer = Object.values(networkInterfaces())
    .flat()
    .find((one) => one?.family === 'IPv4' && !one.internal);
  return outer === undefined ? listening : Object.assign(new URL(listening), { hostname: outer.address }).href;
}
