import { Deadlines } from '../../sdk/base/deadlines.js';
import { Conditions, now } from '../../sdk/base/time.js';
import { messageOf } from '../../sdk/protocol/errors.js';
import type { Sender } from '../../sdk/protocol/types.js';
import type { Logger } from '../base/log.js';
import type { Limits } from '../config/limits.js';
import { Committer } from '../store/committer.js';
import type { Journal } from '../store/journal.js';
import { Addresses } from './addresses.js';
import { Backlog } from './backlog.js';
import { Capacity } from './capacity.js';
import { DamagedRows } from './damage.js';
import { Issuer } from './issuer.js';
import { DeadLetters } from './dead-letters.js';
import { Dispatcher } from './dispatcher.js';
import { Handover } from './handover.js';
import { Holdback } from './holdback.js';
import { Idempotency } from './idempotency.js';
import { Intake } from './intake.js';
import { Lanes } from './lanes.js';
import { Leases } from './leases.js';
import type { Delivery } from './link.js';
import { Orphans } from './orphans.js';
import { Outcomes } from './outcomes.js';
import { Outflow } from './outflow.js';
import { Pauses } from './pauses.js';
import type { Policy } from './policy.js';
import { Presence } from './presence.js';
import type { Queue } from './queue.js';
import { type Quota, Quotas } from './quotas.js';
import { recover } from './recovery.js';
import { Registry } from './registry.js';
import { Results } from './results.js';
import { Segments } from './segments.js';
import type { Service } from './service.js';
import { Sessions } from './sessions.js';
import { Siblings } from './siblings.js';

const SWEEP_MS = 1000;
const DRAIN_POLL_MS = 10;

/** Mail and services in memory, with one owner and one journal. Its parts reach each other through it. */
export class Partition {
  readonly #deadlines: { stop(): void }[] = [];
  readonly conditions = new Conditions();
  readonly registry = new Registry();
  readonly quotas = new Quotas(this);
  readonly addresses = new Addresses(this.registry, this.quotas);
  readonly presence = new Presence(this);
  readonly intake = new Intake(this);
  readonly issuer = new Issuer(this);
  readonly backlog = new Backlog(this);
  readonly siblings = new Siblings(this);
  readonly dispatcher = new Dispatcher(this);
  readonly handover = new Handover(this);
  readonly outflow = new Outflow(this);
  readonly holdback = new Holdback(this);
  readonly leases = new Leases(this);
  readonly outcomes = new Outcomes(this);
  readonly orphans = new Orphans(this);
  readonly deadLetters = new DeadLetters(this);
  readonly idempotency = new Idempotency(this);
  readonly results = new Results(this);
  readonly sessions = new Sessions(this);
  readonly pauses = new Pauses(this);
  readonly capacity: Capacity;
  readonly committer: Committer;
  readonly damaged: DamagedRows;
  readonly segments: Segments;
  readonly lanes: Lanes;
  /** Whether it is the edge of a server in a cluster, which knows only the services that are connected to it. */
  readonly isEdge: boolean = false;
  policy!: Policy;
  storeId = '';
  /** Shutting down: what is under way may finish, and nothing new starts. */
  draining = false;
  stopped = false;
  #sweeper: NodeJS.Timeout | undefined;
  #sweeping: Promise<void> | undefined;

  constructor(
    journal: Journal,
    readonly limits: Limits,
    readonly log: Logger,
  ) {
    this.capacity = new Capacity(limits, this.addresses);
    this.committer = new Committer(journal, log);
    this.damaged = new DamagedRows(this.committer);
    this.segments = new Segments(this);
    this.lanes = new Lanes(this, this.committer);
    // In this order, since a lane releases its messages only once their segments know that they are on disk.
    this.committer.contributors.push(this.segments, this.lanes, this.results, this.damaged);
  }

  /** Deadlines that stop when the partition closes. */
  deadlines<T>(onDue: (item: T) => void, clock?: () => number): Deadlines<T> {
    const deadlines = new Deadlines(onDue, clock);
    this.#deadlines.push(deadlines);
    return deadlines;
  }

  async acquire(): Promise<void> {
    ({ epoch: this.committer.epoch, storeId: this.storeId } = await this.committer.journal.acquire());
  }

  /** Follows `acquire`, once the policy is there. */
  async recover(): Promise<void> {
    await recover(this);
    this.capacity.diskRoom = await this.committer.journal.room();
    this.committer.start();
    this.#sweeper = setInterval(() => void (this.#sweeping ??= this.#sweep()), SWEEP_MS);
  }

  policyChanged(quotas: readonly Quota[]): void {
    this.dispatcher.together(() => {
      this.quotas.set(quotas);
      this.handover.askAgain();
      this.holdback.retry();
    });
  }

  held(service: Service, tag: number): Delivery | undefined {
    return service.leases.get(tag);
  }

  /** While draining, only a running handler or a reflex may send: it may need to in order to finish. */
  admitsFrom(sender: Sender): boolean {
    if (!this.draining) return true;
    const service = this.stopped ? undefined : this.registry.services.get(sender.id);
    return service !== undefined && (service.leases.size > 0 || service.owner?.startsWith('reflex:') === true);
  }

  /** While draining, only queues with transient mail move: stored mail can wait for the next start. */
  dispatches(queue: Queue): boolean {
    return !this.draining || (!this.stopped && queue.address.transient > 0);
  }

  /** Resolves once every receiver that is not stuck has settled what it holds, or after `timeoutMs`. */
  async drain(timeoutMs: number, isStuck: (service: Service) => boolean): Promise<void> {
    const deadline = now() + timeoutMs;
    this.draining = true;
    await this.committer.flush();
    const isBusy = (service: Service) => service.isHeldUp || (service.leases.size > 0 && !isStuck(service));
    const busy = () => [...this.registry.services.values()].some(isBusy);
    while (busy() && now() < deadline) await new Promise((resolve) => setTimeout(resolve, DRAIN_POLL_MS));
    this.stopped = true;
    this.conditions.check();
    await this.committer.flush();
  }

  async close(): Promise<void> {
    this.draining = this.stopped = true;
    for (const deadlines of this.#deadlines) deadlines.stop();
    this.holdback.stop();
    clearInterval(this.#sweeper);
    await this.#sweeping;
    await this.committer.close();
  }

  async #sweep(): Promise<void> {
    this.addresses.sweep();
    this.addresses.sweepDeserted(now());
    this.deadLetters.sweep();
    this.idempotency.sweep();
    this.segments.sweep();
    try {
      this.capacity.diskRoom = await this.committer.journal.room();
      if (this.capacity.diskRoom > 0 && this.committer.problem === undefined) await this.segments.compact();
    } catch (error) {
      this.log.error({ reason: messageOf(error) }, 'the store cannot be tidied');
    }
    this.#sweeping = undefined;
  }
}
