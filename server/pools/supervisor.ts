import { now } from '../../sdk/base/time.js';
import type { ServiceInfo } from '../../sdk/protocol/types.js';
import type { Logger } from '../base/log.js';
import type { TrustedPeer } from '../transport/trusted-peers.js';
import { RestartBackoff } from './backoff.js';
import type { Guardian } from './guardian.js';
import type { PoolSpec } from './specs.js';
import { WorkerProcess } from './process.js';
import { Worker } from './worker.js';

/** A worker that lasts this long ends the backoff. */
const HEALTHY_MS = 10_000;

/** A pool's workers: starts them, lets in those that join, and follows their health. */
export class Supervisor {
  readonly backoff: RestartBackoff;
  /** Where the workers that it starts reach the server. */
  url = '';
  /** By id, oldest first. */
  readonly #workers = new Map<string, Worker>();
  #serial = 0;

  constructor(
    readonly spec: PoolSpec,
    readonly guardian: Guardian,
    readonly log: Logger,
    readonly onExit: () => void,
  ) {
    this.backoff = new RestartBackoff(spec.restartDelayMs);
  }

  get all(): Worker[] {
    return [...this.#workers.values()];
  }

  /** Not those that have joined by themselves. */
  get started(): Worker[] {
    return this.all.filter((worker) => worker.process !== undefined);
  }

  has({ id }: Worker): boolean {
    return this.#workers.has(id);
  }

  /** `tag` tells apart the clients that share a secret. */
  trustedPeer(identity: string, tag: string | undefined): TrustedPeer | undefined {
    const { id, secret } = this.spec;
    if (identity === `pool/${id}` && secret !== undefined)
      return { secret, preAuth: () => this.#admit(`${id}#${tag ?? ++this.#serial}`).preAuth('') };
    const worker = identity.startsWith('worker/') ? this.#workers.get(identity.slice('worker/'.length)) : undefined;
    return worker?.process && { secret: worker.secret, preAuth: () => worker.preAuth(tag ?? '') };
  }

  spawn(): Worker {
    const worker = this.#admit(`${this.spec.id}-${++this.#serial}`);
    const bootstrap = { url: this.url, identity: `worker/${worker.id}`, secret: worker.secret };
    const output = this.log.child({ worker: worker.id }, { level: worker.logLevel });
    worker.round = this.backoff.round;
    worker.process = new WorkerProcess(this.spec, bootstrap, output, this.guardian);
    this.log.info({ worker: worker.id, workerPid: worker.process.pid }, 'a worker is starting');
    void worker.process.ended.then((how) => {
      if (worker.state === 'stopping') this.log.info({ worker: worker.id }, 'a worker has stopped');
      else this.#fail(worker, how);
      worker.disconnect();
      this.#workers.delete(worker.id);
      this.onExit();
    });
    return worker;
  }

  /** Moves each worker on by how it is listed. Where the pool `hasEvents`, none is ready before it has some. */
  observe(instances: readonly ServiceInfo[], hasEvents: boolean): void {
    for (const worker of this.#workers.values()) {
      worker.seen = instances.find((one) => worker.is(one));
      if (worker.leaving) continue;
      this.#updateState(worker, hasEvents);
      if (worker.settled) this.#checkEvents(worker);
      this.#checkHealth(worker);
    }
  }

  #updateState(worker: Worker, hasEvents: boolean): void {
    const { seen } = worker;
    if (worker.state !== 'starting') return worker.become(worker.connection === undefined ? 'away' : 'ready');
    if (seen?.status !== 'active' || (hasEvents && Object.keys(seen.events).length === 0)) return;
    worker.become('ready');
    worker.neededAt = now();
    this.log.info({ worker: worker.id }, 'a worker is ready');
  }

  #checkHealth(worker: Worker): void {
    const { startTimeoutMs } = this.spec;
    const age = now() - worker.since;
    if (worker.process === undefined) {
      if (worker.connection === undefined && age > worker.awayMs) this.#workers.delete(worker.id);
    } else if (worker.state === 'starting' && age > startTimeoutMs) {
      const advice = 'It must call connect() with no "servers", and declare its events.';
      this.#fail(worker, `it was not ready within "startTimeoutMs" of ${startTimeoutMs}. ${advice}`);
    } else if (worker.state === 'away' && age > worker.awayMs) {
      this.#fail(worker, `it had no connection for ${worker.awayMs} ms`);
    } else if (worker.state === 'ready' && age > HEALTHY_MS) {
      if (worker.round === this.backoff.round) this.backoff.reset();
      if (this.backoff.round === 0) worker.round = 0;
    }
  }

  #checkEvents(worker: Worker): void {
    const { id, seen } = worker;
    if (worker.checked || seen === undefined) return;
    worker.checked = true;
    const missing = Object.keys(this.spec.events ?? {}).filter((event) => !Object.hasOwn(seen.events, event));
    if (missing.length === 0) return;
    const problem = `a worker has not declared all of its pool's "events", whose mail waits for one that does`;
    this.log.warn({ worker: id, missing, declared: Object.keys(seen.events) }, problem);
  }

  #admit(id: string): Worker {
    const worker = this.#workers.get(id) ?? new Worker(id, this.spec, this.spec.logLevel ?? this.log.level);
    this.#workers.set(id, worker);
    return worker;
  }

  #fail(worker: Worker, reason: string): void {
    this.backoff.fail(worker, reason);
    const { remainingMs: backoffMs } = this.backoff;
    this.log.error({ worker: worker.id, state: worker.state, reason, backoffMs }, 'a worker has failed');
    // As a crash, so that what it held counts as an attempt.
    worker.disconnect();
    void worker.stop();
  }
}
