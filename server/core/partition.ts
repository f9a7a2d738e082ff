import { now } from '../../sdk/base/time.js';
import { messageOf } from '../../sdk/protocol/errors.js';
import type { Sender } from '../../sdk/protocol/types.js';
import type { Logger } from '../base/log.js';
import type { Limits } from '../config/limits.js';
import { Committer } from '../store/committer.js';
import type { Journal } from '../store/journal.js';
import { Backpressure } from './dispatch/backpressure.js';
import { DeliveryPipeline } from './dispatch/delivery.js';
import { Dispatcher } from './dispatch/dispatcher.js';
import { Eligibility } from './dispatch/eligibility.js';
import { Gets } from './dispatch/gets.js';
import { HookRetries } from './dispatch/hook-retries.js';
import { Leases } from './dispatch/leases.js';
import { Suspensions } from './dispatch/suspensions.js';
import { Admission } from './ingress/admission.js';
import { DeadLetterAdmin } from './ingress/dead-letter-admin.js';
import { Enqueuer } from './ingress/enqueuer.js';
import { FanOut } from './ingress/fan-out.js';
import { Sequencer } from './ingress/sequencer.js';
import { type Fate, type FatesQuery, Parents } from './jobs/parents.js';
import { Steps } from './jobs/steps.js';
import { Withdrawals } from './jobs/withdrawals.js';
import { Agenda } from './model/agenda.js';
import type { Quota } from './model/quota.js';
import { Runtime } from './model/runtime.js';
import { PageIn } from './paging/page-in.js';
import { PageOut } from './paging/page-out.js';
import { PagedRuns } from './paging/runs.js';
import { DamagedRows } from './persistence/damage.js';
import { Lanes } from './persistence/lanes.js';
import { SegmentReader } from './persistence/segment-reader.js';
import { Segments } from './persistence/segments.js';
import { Pauses } from './presence/pauses.js';
import { Presence } from './presence/presence.js';
import { Backlog } from './queues/backlog.js';
import { Capacity } from './queues/capacity.js';
import { CopyStates } from './queues/copy-states.js';
import { OrderKeyLocks } from './queues/order-keys.js';
import { ServerMemory } from './queues/server-memory.js';
import { SeveralCopies } from './queues/several-copies.js';
import { recover } from './recovery.js';
import { Addresses } from './registry/addresses.js';
import { Quotas } from './registry/quotas.js';
import { Registry } from './registry/registry.js';
import { Publishing } from './rooms/publishing.js';
import { RoomReader } from './rooms/reader.js';
import { Rooms } from './rooms/rooms.js';
import { Trimmer } from './rooms/trimmer.js';
import { Sessions } from './sessions/sessions.js';
import { DeadLetters } from './settlement/dead-letters.js';
import { Idempotency } from './settlement/idempotency.js';
import { MissedBroadcasts } from './settlement/missed-broadcasts.js';
import { Orphans } from './settlement/orphans.js';
import { Outcomes } from './settlement/outcomes.js';
import { Results } from './settlement/results.js';

const SWEEP_MS = 1000;

/**
 * Mail and services in memory, with one owner and one journal. It joins the parts, which are listed from the lowest
 * folder to the highest. Each sees of it only the collaborators that its `Deps` name.
 */
export class Partition extends Runtime {
  readonly agenda = new Agenda(() => this.recovering || this.dispatcher.run());

  readonly registry = new Registry();
  readonly quotas: Quotas = new Quotas(this);
  readonly addresses = new Addresses(this.registry, this.quotas);

  readonly committer = new Committer(this.journal, this.log);
  readonly damaged = new DamagedRows(this.committer);
  readonly segments: Segments = new Segments(this);
  readonly lanes: Lanes = new Lanes(this);
  readonly reader: SegmentReader = new SegmentReader(this);

  readonly capacity: Capacity = new Capacity(this);
  readonly copies: CopyStates = new CopyStates(this);
  readonly orderKeys = new OrderKeyLocks();
  readonly severalCopies: SeveralCopies = new SeveralCopies(this);
  readonly backlog: Backlog = new Backlog(this);

  readonly results: Results = new Results(this);
  readonly idempotency: Idempotency = new Idempotency(this);
  readonly deadLetters: DeadLetters = new DeadLetters(this);
  readonly outcomes: Outcomes = new Outcomes(this);
  readonly orphans: Orphans = new Orphans(this);
  readonly missed: MissedBroadcasts = new MissedBroadcasts(this);

  readonly runs: PagedRuns = new PagedRuns(this);
  readonly pageOut: PageOut = new PageOut(this);
  readonly pageIn: PageIn = new PageIn(this);

  readonly sessions: Sessions = new Sessions(this);

  readonly rooms: Rooms = new Rooms(this);
  readonly publishing: Publishing = new Publishing(this);
  readonly roomReader: RoomReader = new RoomReader(this);
  readonly trimmer: Trimmer = new Trimmer(this);

  readonly eligibility: Eligibility = new Eligibility(this);
  readonly backpressure: Backpressure = new Backpressure(this);
  readonly leases: Leases = new Leases(this);
  readonly hookRetries: HookRetries = new HookRetries(this);
  readonly delivery: DeliveryPipeline = new DeliveryPipeline(this);
  readonly gets: Gets = new Gets(this);
  readonly suspensions: Suspensions = new Suspensions(this);
  readonly dispatcher: Dispatcher = new Dispatcher(this);

  readonly enqueuer: Enqueuer = new Enqueuer(this);
  readonly deadLetterAdmin: DeadLetterAdmin = new DeadLetterAdmin(this);
  readonly fanOut: FanOut = new FanOut(this);
  readonly admission: Admission = new Admission(this);
  readonly sequencer: Sequencer = new Sequencer(this);

  readonly presence: Presence = new Presence(this);
  readonly pauses: Pauses = new Pauses(this);

  readonly withdrawals: Withdrawals = new Withdrawals(this);
  readonly parents: Parents = new Parents(this);
  readonly steps: Steps = new Steps(this);

  storeId = '';
  #sweeper: NodeJS.Timeout | undefined;
  #sweeping: Promise<void> | undefined;

  constructor(
    readonly journal: Journal,
    limits: Limits,
    log: Logger,
    readonly memory = new ServerMemory(limits),
  ) {
    super(limits, log);
    // In this order, since a lane releases its messages only once their segments and rooms know that they are on disk.
    this.committer.contributors.push(this.segments, this.rooms, this.lanes, this.results, this.damaged);
  }

  async acquire(): Promise<void> {
    ({ epoch: this.committer.epoch, storeId: this.storeId } = await this.committer.journal.acquire());
  }

  /** Follows `acquire`, once the policy is there. */
  async recover(): Promise<void> {
    await this.whileRecovering(() => recover(this));
    this.memory.add(this.capacity);
    this.dispatcher.run();
    this.capacity.diskRoom = await this.committer.journal.room();
    this.committer.start();
    this.pageOut.start();
    this.#sweeper = setInterval(() => void (this.#sweeping ??= this.#sweep()), SWEEP_MS);
  }

  policyChanged(quotas: readonly Quota[]): void {
    this.quotas.set(quotas, this.addresses.all());
    this.delivery.askAgain();
    this.hookRetries.retry();
    this.trimmer.reconsider();
  }

  /** While draining, only a running handler or a reflex may send: it may need to in order to finish. */
  admitsFrom(sender: Sender): boolean {
    if (!this.draining) return true;
    const service = this.stopped ? undefined : this.registry.services.get(sender.id);
    return service !== undefined && (service.leases.size > 0 || service.owner?.startsWith('reflex:') === true);
  }

  fatesOf(query: FatesQuery): Promise<Fate[]> {
    return this.parents.fatesOf(query);
  }

  /** Starts nothing new from now on. `quiesce` and `handOver` do the rest of a stop in good order. */
  async drain(): Promise<void> {
    this.draining = true;
    await this.committer.flush();
  }

  async close(): Promise<void> {
    this.stop();
    clearInterval(this.#sweeper);
    await this.#sweeping;
    await this.committer.close();
    this.rooms.close();
    this.memory.delete(this.capacity);
  }

  async #sweep(): Promise<void> {
    this.memory.update(this.capacity);
    // Also for the sake of the server's other partitions, whose sends shed only their own.
    this.missed.shedWhile(() => this.capacity.isMemoryShort);
    this.capacity.held.sweep();
    this.addresses.sweep(this.capacity.isMemoryShort);
    this.pageOut.sweep();
    this.addresses.sweepUnmatched(now());
    this.deadLetters.sweep();
    this.idempotency.sweep();
    void this.steps.sweep();
    this.rooms.sweep();
    this.trimmer.sweep();
    this.segments.cache.sweep();
    this.pageIn.loadExpired();
    try {
      this.capacity.diskRoom = await this.committer.journal.room();
      if (this.capacity.diskRoom > 0 && this.committer.problem === undefined) await this.segments.compact();
    } catch (error) {
      this.log.error({ reason: messageOf(error) }, 'the store cannot be tidied');
    }
    this.#sweeping = undefined;
  }
}
