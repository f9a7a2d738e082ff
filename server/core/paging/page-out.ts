import { messageOf } from '../../../sdk/protocol/errors.js';
import { pack } from '../../../sdk/protocol/frames.js';
import { taskTime } from '../../base/clock.js';
import { groupsOf } from '../../base/groups.js';
import { TimeSlice } from '../../base/time-slice.js';
import type { Committer } from '../../store/committer.js';
import type { Copy, DeadLetterInfo } from '../model/copy.js';
import type { Filter } from '../model/filter.js';
import { isPageable, type Message } from '../model/message.js';
import type { PageCursor, PagedRun, RunKind } from '../model/paged-run.js';
import type { Route } from '../model/route.js';
import type { Runtime } from '../model/runtime.js';
import { OVERHEAD_BYTES, type Segment } from '../model/segment.js';
import { envelopesRecord } from '../persistence/records.js';
import type { Segments } from '../persistence/segments.js';
import type { Backlog } from '../queues/backlog.js';
import type { Capacity } from '../queues/capacity.js';
import type { CopyStates } from '../queues/copy-states.js';
import type { ServerMemory } from '../queues/server-memory.js';
import type { DeadLetters } from '../settlement/dead-letters.js';
import type { Outcomes } from '../settlement/outcomes.js';
import type { Results } from '../settlement/results.js';
import { emptyRun, indexRowsOf, pageKeyOf, withPage } from './page-index.js';
import type { PagedRuns } from './runs.js';

/** The most that one pass reads and writes again. */
const PASS_BYTES = 16 * 1024 * 1024;
/** A segment with this much of one run's mail becomes a page as it is. Other mail is first copied together. */
const FULL_MESSAGES = 32;
const FULL_BYTES = 30 * 1024;
/** A page of delayed mail is read when its first is due, so the rest should be due soon after. */
const CLOSE_DELAYS_MS = 1000;
/** For less mail than this at an address, a run would take more memory than it frees. */
const MIN_RUN = 8;
/** Of one run, since they are encoded in one turn. */
const PAGES_PER_COMMIT = 64;
const SLICE_MS = 10;
const RETRY_MS = 250;
const PROGRESS_MS = 2000;

interface Deps extends Runtime {
  readonly backlog: Backlog;
  readonly capacity: Capacity;
  readonly committer: Committer;
  readonly copies: CopyStates;
  readonly deadLetters: DeadLetters;
  readonly memory: ServerMemory;
  readonly outcomes: Outcomes;
  readonly results: Results;
  readonly runs: PagedRuns;
  readonly segments: Segments;
}

/** Drops the envelopes that have waited longest from memory, once there are more than `limits.residentMessages`. */
export class PageOut {
  /** How many callers need the message with this id to stay in memory. */
  readonly #pins = new Map<string, number>();
  /** What a search has found stays while it goes on, or searching several runs could last for ever. */
  readonly found = new WeakMap<Message, Filter>();
  /** Those with mail that a pass had to leave in memory for now. Nothing else would list them again. */
  readonly #spared = new Set<Segment>();
  /** The weight of the segments that a pass is working on. */
  #passing = 0;
  #evictions = 0;
  #isRunning = false;

  constructor(readonly deps: Deps) {}

  /** If so, nothing that can wait should bring more mail into memory. */
  get isBehind(): boolean {
    return this.#isRunning && this.deps.segments.waiting.weight + this.#passing > 2 * this.deps.capacity.window;
  }

  /** Whether a worker that has so many messages of a paged queue may prefetch more. None of those can be paged out. */
  allowsPrefetch(count: number): boolean {
    const { capacity, memory, runs } = this.deps;
    return memory.hasSpare || count * runs.byId.size < capacity.window / 2;
  }

  start(): void {
    const { waiting } = this.deps.segments;
    waiting.onGrowth = () => this.#runIfFull();
    if (waiting.weight > this.deps.capacity.window) void this.#catchUp();
  }

  /** For a store that was opened with more in memory than the window holds, as one of format 1 is. */
  async #catchUp(): Promise<void> {
    const { capacity, log } = this.deps;
    const progress = () => ({ paged: capacity.paged, inMemory: capacity.copies + capacity.dead - capacity.paged });
    const report = () => log.info(progress(), 'paging out the stored backlog');
    const timer = setInterval(report, PROGRESS_MS).unref();
    report();
    await this.#run();
    clearInterval(timer);
    if (!this.deps.stopped && this.deps.committer.problem === undefined)
      log.info(progress(), 'the stored backlog is paged out');
  }

  /** Keeps a message from being paged out until the returned function is called. */
  pin(id: string): () => void {
    this.#pins.set(id, (this.#pins.get(id) ?? 0) + 1);
    return () => {
      const count = this.#pins.get(id)! - 1;
      if (count === 0) this.#pins.delete(id);
      else this.#pins.set(id, count);
    };
  }

  sweep(): void {
    for (const segment of this.#spared) if (segment.live.length > 0) this.deps.segments.waiting.add(segment);
    this.#spared.clear();
    // Other partitions may have taken their part of the window.
    this.#runIfFull();
  }

  #runIfFull(): void {
    if (!this.#isRunning && this.deps.segments.waiting.weight > this.deps.capacity.window) void this.#run();
  }

  async #run(): Promise<void> {
    const { capacity, committer, conditions, log, segments } = this.deps;
    this.#isRunning = true;
    // Only a segment that has been written can become a page.
    while ((await committer.flush()) === undefined && segments.waiting.weight > capacity.window) {
      const before = segments.waiting.weight;
      const evictions = this.#evictions;
      const keep = Math.max(capacity.window / 4, before - capacity.window);
      const batch = segments.waiting.take(keep, PASS_BYTES);
      this.#passing = before - segments.waiting.weight;
      await this.#pass(batch).catch((error: unknown) => {
        if (!this.deps.stopped) log.error({ reason: messageOf(error) }, 'waiting mail cannot be paged out');
      });
      for (const segment of batch) if (segment.live.some((message) => this.#isFit(message))) this.#spared.add(segment);
      this.#passing = 0;
      conditions.check();
      // All that it took may have been changing, and is back on the list.
      if (segments.waiting.weight >= before && this.#evictions === evictions) {
        void this.deps.sleep(RETRY_MS).then(() => this.deps.stopped || this.#runIfFull());
        break;
      }
    }
    this.#isRunning = false;
    conditions.check();
    // Its end lets the sends go on that have waited for this.
    committer.request();
  }

  async #pass(batch: Segment[]): Promise<void> {
    const { capacity, segments } = this.deps;
    const ready: Segment[] = [];
    const scattered: Message[] = [];
    for (const segment of batch) {
      if (this.#isOneRun(segment) && isFull(segment)) ready.push(segment);
      else scattered.push(...segment.live.filter((message) => this.#mayPage(message)));
    }
    const bytes = scattered.reduce((sum, { size }) => sum + size + OVERHEAD_BYTES, 0);
    const groups = groupsOf(scattered, runNameOf).map((group) => group.sort((a, b) => orderOf(a) - orderOf(b)));
    const slice = new TimeSlice(SLICE_MS);
    await slice.next();
    if (groups.length > 0 && bytes < capacity.diskRoom) ready.push(...(await segments.regroup(groups)));
    const alive = ready.filter(({ live }) => live.length > 0);
    const writes: Promise<void>[] = [];
    for (const group of groupsOf(alive, ({ live }) => runNameOf(live[0]!))) {
      while (group.length > 0) writes.push(this.#writeAll(group.splice(0, PAGES_PER_COMMIT), slice));
      // Always awaited, so that a write which need not wait for its run happens within the slice.
      await (slice.isOver ? slice.next() : undefined);
    }
    await Promise.all(writes);
  }

  /** What is no longer fit to be a page goes back on the list. */
  async #writeAll(group: Segment[], slice: TimeSlice): Promise<void> {
    const { runs, segments } = this.deps;
    const sample = group.find((segment) => this.#isOneRun(segment));
    if (sample !== undefined) {
      const { copy } = sample.live[0]!;
      const run = this.#runOf(copy!);
      const name = runNameOf(copy!.message);
      const write = () => {
        const fit = group.filter((one) => one.isSettled && this.#isOneRun(one) && runNameOf(one.messages[0]!) === name);
        if (fit.length > 0 && this.#runOf(fit[0]!.messages[0]!.copy!) === run && !this.deps.stopped)
          this.#write(fit, run);
      };
      if (run === undefined) write();
      else {
        await runs.exclusively(run, async () => {
          // One commit may let the writes of many runs go on at once.
          while (slice.isOver) await slice.next();
          write();
        });
      }
    }
    for (const segment of group) if (segment.live.length > 0) segments.waiting.add(segment);
  }

  #write(group: Segment[], known: PagedRun | undefined): void {
    const { committer, runs, segments } = this.deps;
    const sample = group[0]!.messages[0]!;
    const kind = kindOf(sample);
    const records = group.map((segment) => envelopesRecord(segment, segment.messages));
    const run = known ?? runs.create(segments.newKey(), emptyRun(kind, records[0]!.routes[0]!), sample.copy!.queue);
    let total = known === undefined ? { ...run.record, acceptedBy: sample.acceptedBy?.digest } : run.record;
    for (const [at, { key, messages }] of group.entries()) {
      const isFresh = messages.every(({ copy }) => copy!.history === 'fresh');
      const record = { ...records[at]!, freshIn: isFresh ? committer.epoch : undefined };
      const pageKey = pageKeyOf(run.id, kind, key, record);
      committer.put('pages', pageKey, pack(record).toBytes());
      for (const [table, row, pointer] of indexRowsOf(pageKey, record))
        committer.put(table, row, pack(pointer).toBytes());
      total = withPage(total, pageKey, record);
      if (messages.some(({ acceptedBy }) => acceptedBy?.digest !== total.acceptedBy)) total.acceptedBy = undefined;
      for (const cursor of run.cursors.values()) rewind(cursor, pageKey, messages);
    }
    // First, so that their queue is never without mail.
    runs.update(run, total);
    if (known === undefined) run.idle = runs.written;
    for (const segment of group) this.#evict(segment);
  }

  #evict(segment: Segment): void {
    const { backlog, copies, deadLetters, outcomes, segments } = this.deps;
    this.#evictions++;
    segments.pageOut(segment);
    for (const message of segment.messages) {
      outcomes.expiries.cancel(message.details?.expiry);
      for (const copy of message.copies()) {
        if (copy.settled) deadLetters.remove(copy);
        else backlog.settled(copy);
        copies.set(copy, 'ended');
      }
    }
  }

  #runOf({ message, queue }: Copy): PagedRun | undefined {
    const kind = kindOf(message);
    if (kind === 'dead') return this.deps.runs.deadIn(message.route.lane.namespace)[0];
    return queue.runs.find(
      ({ record, marker }) =>
        record.kind === kind && (kind === 'delayed' || isAlike(marker!.message.route, message.route)),
    );
  }

  #isOneRun({ live }: Segment): boolean {
    return live.length > 0 && live.every((message) => this.#mayPage(message) && isSameRun(message, live[0]!));
  }

  #mayPage(message: Message): boolean {
    return this.#isFit(message) && !this.#isInUse(message);
  }

  #isInUse(message: Message): boolean {
    if (this.#pins.size > 0 && this.#pins.has(message.id)) return true;
    // A stalled worker may be waiting for this very body, and would never get any.
    if (isUpNext(message) && message.copy!.queue.address.consumers.some(({ service }) => service.stalls > 0))
      return true;
    const filter = this.found.get(message);
    if (filter !== undefined && filter.waiters > 0 && filter.matchesAny(message)) return true;
    return message.open === 0 && message.copies().some((one) => this.deps.deadLetters.isTelling(one));
  }

  /** Whether its kind and its state are worth a page. */
  #isFit(message: Message): boolean {
    const { route, details, copy } = message;
    if (!route.stored || details?.forward !== undefined) return false;
    if (message.open === 0) return true;
    if (!isPageable(message)) return false;
    // Read from a page, it would be taken for a job that has no result yet.
    if (route.submit && this.deps.results.hasEnded(message)) return false;
    const { state, queue } = copy!;
    if (queue.address.open < MIN_RUN) return false;
    // What a worker gets next would soon be read again. But a page for each of many slow workers may not fit.
    if (state === 'queued') return !(isUpNext(message) && this.deps.memory.hasSpare);
    return state === 'delayed' && queue === queue.address.main && details!.dueAt > taskTime();
  }
}

function kindOf({ open, copy }: Message): RunKind {
  return open === 0 ? 'dead' : copy!.state === 'delayed' ? 'delayed' : 'queued';
}

/** Whether it shares a segment with the first of a queue that has a worker. */
function isUpNext({ copy, segment }: Message): boolean {
  const { state, queue } = copy!;
  return state === 'queued' && queue.head!.message.segment === segment && queue.address.attended;
}

const isAlike = (a: Route, b: Route) => a.priority === b.priority && a.persistent === b.persistent;

function isSameRun(a: Message, b: Message): boolean {
  return a.route === b.route && a.copy!.queue === b.copy!.queue
    ? kindOf(a) === kindOf(b)
    : runNameOf(a) === runNameOf(b);
}

/** The same text for the messages that belong in one run. */
function runNameOf(message: Message): string {
  const { route, copy } = message;
  const kind = kindOf(message);
  if (kind === 'dead') return `dead ${route.lane.namespace}`;
  return `${copy!.queue.serial} ${kind === 'delayed' ? kind : `${route.priority} ${route.persistent}`}`;
}

function orderOf(message: Message): number {
  const { rank, details } = message;
  if (message.open === 0) return (message.copies()[0]!.state as DeadLetterInfo).diedAt;
  return details?.dueAt || rank;
}

function isFull({ live, liveBytes, bytes }: Segment): boolean {
  if ((live.length < FULL_MESSAGES && liveBytes < FULL_BYTES) || liveBytes * 2 < bytes) return false;
  const orders = kindOf(live[0]!) === 'delayed' ? live.map(orderOf) : [0];
  return Math.max(...orders) - Math.min(...orders) <= CLOSE_DELAYS_MS;
}

/** Has a search read a page that is new behind it. Only for one that is under way is it worth looking for a match. */
function rewind(cursor: PageCursor, pageKey: string, messages: Message[]): void {
  const { filter, from } = cursor;
  if (from !== undefined && from <= pageKey) return;
  if (filter.waiters === 0 || messages.some((message) => filter.matchesAny(message))) cursor.from = pageKey;
}
