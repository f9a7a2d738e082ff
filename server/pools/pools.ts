import { ReflexError, toFailure } from '../../sdk/protocol/errors.js';
import type { PoolInfo } from '../../sdk/protocol/pools.js';
import type { Logger } from '../base/log.js';
import type { ServerConfig } from '../config/types.js';
import type { Connections } from '../operations/connections.js';
import type { TrustedPeers } from '../transport/trusted-peers.js';
import { Guardian } from './guardian.js';
import { specsOf } from './specs.js';
import { Pool } from './pool.js';
import { type WorkerPort, openWorkerPort } from './worker-port.js';

/** An identity may end in a tag, which the client chooses. */
const IDENTITY = /^(.*?)(?:#(\w{1,32}))?$/;

/** The server's worker pools. */
export class Pools {
  readonly #pools: Pool[];
  #workerPort: WorkerPort | undefined;

  constructor(
    readonly connections: Connections,
    config: ServerConfig,
    log: Logger,
  ) {
    const guardian = new Guardian(log);
    this.#pools = specsOf(config).map((spec) => new Pool(spec, connections, guardian, log.child({ pool: spec.id })));
  }

  /** Follows the listener's opening. `url` is where it listens, if it does. */
  async start(url = ''): Promise<void> {
    if (!url.startsWith('ws:') && this.#pools.some(({ spec }) => spec.autoStart && spec.url === undefined))
      this.#workerPort = await openWorkerPort(this.connections, this.trustedPeers);
    // All are awaited, so that none is still opening when a failure stops them.
    const results = await Promise.allSettled(this.#pools.map((pool) => pool.start(this.#workerPort?.url ?? url)));
    for (const [index, result] of results.entries()) {
      if (result.status === 'fulfilled') continue;
      const { id } = this.#pools[index]!.spec;
      throw new ReflexError('INVALID_CONFIG', `the pool "${id}" cannot start: ${toFailure(result.reason).message}`);
    }
  }

  readonly trustedPeers: TrustedPeers = (claimed) => {
    const [, identity = '', tag] = IDENTITY.exec(claimed) ?? [];
    return this.#pools.map((pool) => pool.supervisor.trustedPeer(identity, tag)).find(Boolean);
  };

  async list(): Promise<PoolInfo[]> {
    return this.#pools.map((pool) => pool.info());
  }

  async restart(id: string): Promise<{ replaced: number }> {
    const pool = this.#pools.find(({ spec }) => spec.id === id);
    if (pool !== undefined) return pool.rotation.restart();
    const known = this.#pools.map(({ spec }) => spec.id).join(', ') || 'none';
    throw new ReflexError('NOT_FOUND', `there is no pool "${id}". The pools of this server: ${known}.`);
  }

  /** Follows the draining of the mail. Resolves once no worker is left. */
  async stop(): Promise<void> {
    await Promise.all(this.#pools.map((pool) => pool.stop()));
    this.#workerPort?.close();
  }
}
