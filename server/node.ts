import type { ClusterServer } from '../sdk/protocol/admin.js';
import { ReflexError } from '../sdk/protocol/errors.js';
import type { Logger } from './base/log.js';
import type { ServerConfig } from './config/types.js';
import { Partition } from './core/partition.js';
import type { Host } from './reflex/host.js';
import { ChainPolicy } from './reflex/chain/policy.js';
import { CodedJournal } from './store/coded.js';
import type { Journal } from './store/journal.js';
import { openLmdb } from './store/lmdb.js';
import type { TrustedPeers } from './transport/trusted-peers.js';

/** What a server tells of itself, by the name of the question. */
export type Answers = Record<string, (params: never) => unknown>;

/** Puts a question to every server that can be reached, this one too. */
export type AskEach<A extends Answers> = <Question extends keyof A & string>(
  question: Question,
  ...params: Parameters<A[Question]>
) => Promise<Awaited<ReturnType<A[Question]>>[]>;

/** What differs between a server with a store of its own and one of a cluster. */
export interface ServerNode {
  /** The partition that clients connect to. */
  readonly core: Partition;
  readonly coded: CodedJournal;
  readonly trustedPeers: TrustedPeers;
  /** Why it cannot serve for now, if it cannot. Anybody may be told what stands before the first colon. */
  readonly problem: string | undefined;
  wire(host: Host): void;
  /** Follows recovery. Puts the reflexes live and has the port opened, in the order that it needs. */
  start(listen: () => Promise<string | undefined>): Promise<void>;
  /** The servers of its cluster, or none. */
  servers(): ClusterServer[];
  /** Those with mail that it owns now. */
  partitions(): Partition[];
  /** Has this server give these answers to the others, and returns the way to ask them all. */
  answerWith<A extends Answers>(answers: A): AskEach<A>;
  drainServer(name: string | undefined): Promise<void>;
  /** Lets running handlers finish. */
  drain(): Promise<void>;
  stop(): Promise<void>;
}

export async function openNode(config: ServerConfig, log: Logger, journal: Journal | undefined): Promise<ServerNode> {
  if (config.store !== undefined && journal === undefined)
    return (await import('./cluster/node.js')).clusterNode(config, log);
  const coded = new CodedJournal(journal ?? openLmdb(config.data));
  const core = new Partition(coded, config.limits, log);
  let host: Host;
  return {
    core,
    coded,
    trustedPeers: () => undefined,
    get problem() {
      return core.committer.problem;
    },
    wire(given) {
      host = given;
      core.policy = new ChainPolicy(host, core, host.access);
    },
    async start(listen) {
      await host.start();
      await listen();
    },
    servers: () => [],
    partitions: () => [core],
    answerWith:
      (answers) =>
      async (question, ...[params]) => [(await answers[question]!(params as never)) as never],
    drainServer() {
      throw new ReflexError(
        'REJECTED',
        'this server is no part of a cluster. To stop it in good order, send it SIGTERM.',
      );
    },
    drain: () => core.drain(config.shutdownMs, (service) => host.isStuck(service)),
    async stop() {},
  };
}
