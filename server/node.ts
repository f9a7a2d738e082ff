import { now } from '../sdk/base/time.js';
import type { ClusterServer } from '../sdk/protocol/admin.js';
import { ReflexError } from '../sdk/protocol/errors.js';
import type { Logger } from './base/log.js';
import type { ServerConfig } from './config/types.js';
import { handOver, quiesce } from './core/handover.js';
import { Partition } from './core/partition.js';
import type { Registry } from './core/registry/registry.js';
import { connectionOf } from './operations/connection.js';
import { LocalBroker } from './operations/local-broker.js';
import { ChainPolicy } from './reflex/chain/policy.js';
import { Storages } from './reflex/context/storage.js';
import type { Host, HostOptions } from './reflex/host.js';
import { CodedJournal } from './store/coded.js';
import type { Journal } from './store/journal.js';
import type { TrustedPeers } from './transport/trusted-peers.js';

/** What a server tells of itself, by the name of the question. */
export type Answers = Record<string, (params: never) => unknown>;

/** Puts a question to every server that can be reached, this one too. */
export type AskEach<A extends Answers> = <Question extends keyof A & string>(
  question: Question,
  ...params: Parameters<A[Question]>
) => Promise<Awaited<ReturnType<A[Question]>>[]>;

/** What differs between a server with a store of its own and one of a cluster. */
export interface ServerNode extends HostOptions {
  readonly trustedPeers: TrustedPeers;
  /** Why it cannot serve for now, if it cannot. Anybody may be told what stands before the first colon. */
  readonly problem: string | undefined;
  /** Takes the store, and reads nothing from it yet. */
  acquire(): Promise<void>;
  wire(host: Host): void;
  /** Recovers, puts the reflexes live and has the port opened, in the order that it needs. */
  start(listen: () => Promise<string | undefined>): Promise<void>;
  /** The servers of its cluster, or none. */
  servers(): ClusterServer[];
  /** Those with mail that it owns now. */
  partitions(): Partition[];
  /** Has this server give these answers to the others, and returns the way to ask them all. */
  answerWith<A extends Answers>(answers: A): AskEach<A>;
  drainServer(name: string | undefined): Promise<void>;
  /** Waits for the work that no next owner could take over, and leaves word of the rest. */
  drain(): Promise<void>;
  /** Leaves its cluster. */
  stop(): Promise<void>;
  /** Writes what is left, and closes the store. */
  close(): Promise<void>;
}

/** A server with a store of its own. */
export class LoneNode implements ServerNode {
  readonly journal: CodedJournal;
  readonly broker: LocalBroker;
  readonly storages: Storages;
  readonly allServices: Registry;
  readonly serviceSuffix = '';
  readonly trustedPeers = () => undefined;
  readonly isLeader = () => !this.#core.draining;
  readonly #core: Partition;
  #host!: Host;

  constructor(
    journal: Journal,
    readonly config: ServerConfig,
    log: Logger,
  ) {
    this.journal = new CodedJournal(journal);
    this.#core = new Partition(this.journal, config.limits, log);
    this.broker = new LocalBroker(this.#core);
    this.storages = new Storages(this.#core.committer, false);
    this.allServices = this.#core.registry;
  }

  get problem(): string | undefined {
    return this.#core.committer.problem;
  }

  acquire(): Promise<void> {
    return this.#core.acquire();
  }

  wire(host: Host): void {
    this.#host = host;
    this.#core.policy = new ChainPolicy(host, this.broker, host.access);
    host.stats.add(this.#core);
  }

  async start(listen: () => Promise<string | undefined>): Promise<void> {
    await this.#core.recover();
    await this.#host.start();
    await listen();
  }

  servers(): ClusterServer[] {
    return [];
  }

  partitions(): Partition[] {
    return [this.#core];
  }

  answerWith<A extends Answers>(answers: A): AskEach<A> {
    return async (question, ...[params]) => [(await answers[question]!(params as never)) as never];
  }

  drainServer(): never {
    throw new ReflexError(
      'REJECTED',
      'this server is no part of a cluster. To stop it in good order, send it SIGTERM.',
    );
  }

  async drain(): Promise<void> {
    await quiesce([this.#core], now() + this.config.shutdownMs, (service) => this.#host.isStuck(service));
    await handOver(this.#core);
    for (const service of this.allServices.services.values()) connectionOf(service)?.tellUnread();
  }

  async stop(): Promise<void> {}

  close(): Promise<void> {
    return this.#core.close();
  }
}
