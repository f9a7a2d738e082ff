import { setTimeout as delay } from 'node:timers/promises';
import { now } from '../../sdk/base/time.js';
import { messageOf } from '../../sdk/protocol/errors.js';
import type { PoolInfo } from '../../sdk/protocol/pools.js';
import type { Logger } from '../base/log.js';
import type { Connections } from '../operations/connections.js';
import { Crew } from './crew.js';
import { isPaused, occupancy, runningAt, shortfall, waitingIn } from './demand.js';
import type { Guardian } from './guardian.js';
import { Lookout } from './lookout.js';
import type { Plan } from './plans.js';
import { eventsOf, StandIn } from './stand-in.js';
import { Turnover } from './turnover.js';

const LOOK_MS = 50;
/** With workers ready and none coming or going, nothing waits on the next look. */
const CALM_LOOK_MS = 200;
/** How long the server's start waits for a first worker to declare the events. */
const LEARN_MS = 10_000;

/** Looks at its service's load again and again, and starts and retires workers to fit. */
export class Pool {
  readonly crew: Crew;
  readonly turnover: Turnover;
  readonly #standIn: StandIn;
  readonly #lookout = new Lookout();
  /** Whether its events are known to be those of today's code. */
  #learnt: boolean;

  constructor(
    readonly plan: Plan,
    connections: Connections,
    guardian: Guardian,
    readonly log: Logger,
  ) {
    this.#standIn = new StandIn(plan, connections);
    this.crew = new Crew(plan, guardian, log, () => this.#lookout.conditions.check());
    this.turnover = new Turnover(this.crew, this.#lookout);
    this.#learnt = plan.events !== undefined;
  }

  async start(url: string): Promise<void> {
    this.crew.url = this.plan.url ?? url;
    await this.#standIn.open();
    void this.#watch();
    if (!this.plan.autoStart || this.#hasEvents) return;
    await this.#lookout.conditions.within(LEARN_MS, () => this.#learnt || this.crew.backoff.failures > 0);
  }

  info(): PoolInfo {
    const { id, description, service, autoStart, minInstances, maxInstances } = this.plan;
    const { failures, last: lastFailure, remainingMs } = this.crew.backoff;
    return {
      id,
      description,
      service,
      autoStart,
      minInstances,
      maxInstances,
      failures,
      lastFailure,
      events: Object.keys(this.#standIn.events),
      paused: isPaused(this.#lookout.sighting),
      waiting: waitingIn(this.#lookout.sighting),
      instances: this.crew.all.map((worker) => worker.info()),
      backoffMs: remainingMs || undefined,
    };
  }

  async stop(): Promise<void> {
    this.#lookout.stop();
    this.#standIn.close();
    // Those that joined by themselves stay, and come back to the next server.
    await Promise.all(this.crew.started.map((worker) => worker.stop()));
  }

  get #hasEvents(): boolean {
    return Object.keys(this.#standIn.events).length > 0;
  }

  /** Until it has learnt its events, it needs a worker to declare them. */
  get #fewestWorkers(): number {
    return Math.max(this.plan.minInstances, this.#learnt ? 0 : 1);
  }

  async #watch(): Promise<void> {
    let problem: string | undefined;
    while (!this.#lookout.stopped) {
      try {
        this.#lookout.see(await this.#standIn.look((one) => this.crew.all.some((worker) => worker.is(one))));
        if (!this.#lookout.stopped) await this.#adjust();
        problem = undefined;
      } catch (error) {
        if (!this.#lookout.stopped && problem !== messageOf(error))
          this.log.error({ reason: (problem = messageOf(error)) }, 'the pool cannot follow its service');
      }
      this.#lookout.conditions.check();
      const workers = this.crew.all;
      const calm = workers.length > 0 && workers.every(({ state }) => state === 'ready');
      await delay(calm && !this.turnover.isRestarting ? CALM_LOOK_MS : LOOK_MS, undefined, { ref: false });
    }
  }

  async #adjust(): Promise<void> {
    this.crew.observe(this.#lookout.sighting.instances, this.#hasEvents);
    if (this.plan.autoStart) this.#grow();
    if (!this.turnover.isRestarting) this.#shrink();
    await this.#learn();
  }

  #grow(): void {
    const { maxInstances, maxQueueSize } = this.plan;
    if (this.crew.backoff.remainingMs > 0) return;
    const counted = this.crew.started.filter((worker) => !worker.replaced);
    const staying = counted.filter((worker) => !worker.leaving);
    const starting = staying.filter(({ state }) => state === 'starting').length;
    const wanted = Math.max(
      this.#fewestWorkers - staying.length,
      shortfall(this.#lookout.sighting, maxQueueSize) - starting,
    );
    // While workers fail, one at a time finds out whether they still do.
    const room = Math.min(maxInstances - counted.length, this.crew.backoff.round > 0 ? 1 - starting : Infinity);
    for (let count = Math.min(wanted, room); count > 0; count--) this.crew.spawn();
  }

  #shrink(): void {
    const { idleMs } = this.plan;
    const ready = this.crew.started.filter(({ state, seen }) => state === 'ready' && seen !== undefined);
    ready.sort((a, b) => (b.seen!.sessions ?? 0) - (a.seen!.sessions ?? 0));
    const listed = ready.map(({ seen }) => seen!);
    const needed = Math.max(this.#fewestWorkers, occupancy(this.#lookout.sighting, listed));
    for (const [rank, worker] of ready.entries()) {
      if (rank < needed) worker.neededAt = now();
      else if (rank === 0) worker.neededAt = Math.max(worker.neededAt, ...ready.map(({ lastMailAt }) => lastMailAt));
      if (now() - worker.neededAt > idleMs && runningAt(worker.seen) === 0)
        void this.turnover.retire(worker, 'it is idle');
    }
  }

  async #learn(): Promise<void> {
    if (this.plan.events !== undefined) return;
    const newest = this.crew.all.findLast(({ state, seen }) => state === 'ready' && seen !== undefined);
    if (newest === undefined) return;
    // One that adds its events one by one must not have mail refused meanwhile.
    const { settled } = newest;
    await this.#standIn.declare({ ...(!settled && this.#standIn.events), ...eventsOf(newest.seen!) });
    this.#learnt ||= settled;
  }
}
