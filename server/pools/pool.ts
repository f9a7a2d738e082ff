import { setTimeout as delay } from 'node:timers/promises';
import { now } from '../../sdk/base/time.js';
import { messageOf } from '../../sdk/protocol/errors.js';
import type { PoolInfo } from '../../sdk/protocol/pools.js';
import type { Logger } from '../base/log.js';
import type { Connections } from '../operations/connections.js';
import { Supervisor } from './supervisor.js';
import { isPaused, occupancy, runningAt, shortfall, waitingIn } from './demand.js';
import type { Guardian } from './guardian.js';
import { LoadMonitor } from './load-monitor.js';
import type { PoolSpec } from './specs.js';
import { eventsOf, Standby } from './standby.js';
import { WorkerRotation } from './rotation.js';

const LOOK_MS = 50;
/** With workers ready and none coming or going, nothing waits on the next snapshot. */
const CALM_LOOK_MS = 200;
/** How long the server's start waits for a first worker to declare the events. */
const LEARN_MS = 10_000;

/** Looks at its service's load again and again, and starts and retires workers to fit. */
export class Pool {
  readonly supervisor: Supervisor;
  readonly rotation: WorkerRotation;
  readonly #standby: Standby;
  readonly #monitor = new LoadMonitor();
  /** Whether its events are known to be those of today's code. */
  #learnt: boolean;

  constructor(
    readonly spec: PoolSpec,
    connections: Connections,
    guardian: Guardian,
    readonly log: Logger,
  ) {
    this.#standby = new Standby(spec, connections);
    this.supervisor = new Supervisor(spec, guardian, log, () => this.#monitor.conditions.check());
    this.rotation = new WorkerRotation(this.supervisor, this.#monitor);
    this.#learnt = spec.events !== undefined;
  }

  async start(url: string): Promise<void> {
    this.supervisor.url = this.spec.url ?? url;
    await this.#standby.open();
    void this.#watch();
    if (!this.spec.autoStart || this.#hasEvents) return;
    await this.#monitor.conditions.within(LEARN_MS, () => this.#learnt || this.supervisor.backoff.failures > 0);
  }

  info(): PoolInfo {
    const { id, description, service, autoStart, minInstances, maxInstances } = this.spec;
    const { failures, last: lastFailure, remainingMs } = this.supervisor.backoff;
    return {
      id,
      description,
      service,
      autoStart,
      minInstances,
      maxInstances,
      failures,
      lastFailure,
      events: Object.keys(this.#standby.events),
      paused: isPaused(this.#monitor.snapshot),
      waiting: waitingIn(this.#monitor.snapshot),
      instances: this.supervisor.all.map((worker) => worker.info()),
      backoffMs: remainingMs || undefined,
    };
  }

  async stop(): Promise<void> {
    this.#monitor.stop();
    this.#standby.close();
    // Those that joined by themselves stay, and come back to the next server.
    await Promise.all(this.supervisor.started.map((worker) => worker.stop()));
  }

  get #hasEvents(): boolean {
    return Object.keys(this.#standby.events).length > 0;
  }

  /** Until it has learnt its events, it needs a worker to declare them. */
  get #fewestWorkers(): number {
    return Math.max(this.spec.minInstances, this.#learnt ? 0 : 1);
  }

  async #watch(): Promise<void> {
    let problem: string | undefined;
    while (!this.#monitor.stopped) {
      try {
        this.#monitor.see(await this.#standby.look((one) => this.supervisor.all.some((worker) => worker.is(one))));
        if (!this.#monitor.stopped) await this.#adjust();
        problem = undefined;
      } catch (error) {
        if (!this.#monitor.stopped && problem !== messageOf(error))
          this.log.error({ reason: (problem = messageOf(error)) }, 'the pool cannot follow its service');
      }
      this.#monitor.conditions.check();
      const workers = this.supervisor.all;
      const calm = workers.length > 0 && workers.every(({ state }) => state === 'ready');
      await delay(calm && !this.rotation.isRestarting ? CALM_LOOK_MS : LOOK_MS, undefined, { ref: false });
    }
  }

  async #adjust(): Promise<void> {
    this.supervisor.observe(this.#monitor.snapshot.instances, this.#hasEvents);
    if (this.spec.autoStart) this.#grow();
    if (!this.rotation.isRestarting) this.#shrink();
    await this.#learn();
  }

  #grow(): void {
    const { maxInstances, maxQueueSize } = this.spec;
    if (this.supervisor.backoff.remainingMs > 0) return;
    const counted = this.supervisor.started.filter((worker) => !worker.replaced);
    const staying = counted.filter((worker) => !worker.leaving);
    const starting = staying.filter(({ state }) => state === 'starting').length;
    const wanted = Math.max(
      this.#fewestWorkers - staying.length,
      shortfall(this.#monitor.snapshot, maxQueueSize) - starting,
    );
    // While workers fail, one at a time finds out whether they still do.
    const room = Math.min(maxInstances - counted.length, this.supervisor.backoff.round > 0 ? 1 - starting : Infinity);
    for (let count = Math.min(wanted, room); count > 0; count--) this.supervisor.spawn();
  }

  #shrink(): void {
    const { idleMs } = this.spec;
    const ready = this.supervisor.started.filter(({ state, seen }) => state === 'ready' && seen !== undefined);
    ready.sort((a, b) => (b.seen!.sessions ?? 0) - (a.seen!.sessions ?? 0));
    const listed = ready.map(({ seen }) => seen!);
    const needed = Math.max(this.#fewestWorkers, occupancy(this.#monitor.snapshot, listed));
    for (const [rank, worker] of ready.entries()) {
      if (rank < needed) worker.neededAt = now();
      else if (rank === 0) worker.neededAt = Math.max(worker.neededAt, ...ready.map(({ lastMailAt }) => lastMailAt));
      if (now() - worker.neededAt > idleMs && runningAt(worker.seen) === 0)
        void this.rotation.retire(worker, 'it is idle');
    }
  }

  async #learn(): Promise<void> {
    if (this.spec.events !== undefined) return;
    const newest = this.supervisor.all.findLast(({ state, seen }) => state === 'ready' && seen !== undefined);
    if (newest === undefined) return;
    // One that adds its events one by one must not have mail refused meanwhile.
    const { settled } = newest;
    await this.#standby.declare({ ...(!settled && this.#standby.events), ...eventsOf(newest.seen!) });
    this.#learnt ||= settled;
  }
}
