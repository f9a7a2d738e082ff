import { now, toSystemTime } from '../../../sdk/base/time.js';
import { messageOf, ReflexError } from '../../../sdk/protocol/errors.js';
import { parseId } from '../../../sdk/protocol/ids.js';
import { groupsOf } from '../../base/groups.js';
import { Semaphore } from '../../base/semaphore.js';
import { TimeSlice } from '../../base/time-slice.js';
import type { Validator } from '../../schema/validator.js';
import type { Committer } from '../../store/committer.js';
import { keyAfter, type KeyRange, segmentIn, type Table, Unreadable } from '../../store/journal.js';
import type { Agenda } from '../model/agenda.js';
import type { Message } from '../model/message.js';
import {
  type Marker,
  type PageCursor,
  type PagedRun,
  parsePageKey,
  type RunKind,
  type RunRecord,
} from '../model/paged-run.js';
import type { Eventually } from '../model/policy.js';
import type { Runtime } from '../model/runtime.js';
import { SEGMENT_MESSAGES } from '../model/segment.js';
import type { Service } from '../model/service.js';
import type { DamagedRows } from '../persistence/damage.js';
import type { Lanes } from '../persistence/lanes.js';
import type { SegmentReader } from '../persistence/segment-reader.js';
import type { Backlog } from '../queues/backlog.js';
import type { Capacity } from '../queues/capacity.js';
import type { CopyStates } from '../queues/copy-states.js';
import type { ServerMemory } from '../queues/server-memory.js';
import type { DeadLetters } from '../settlement/dead-letters.js';
import type { Idempotency } from '../settlement/idempotency.js';
import type { Outcomes } from '../settlement/outcomes.js';
import {
  decodePointer,
  expiredRange,
  idRanges,
  indexRowsOf,
  originRange,
  type Pointer,
  unnoticedRange,
  withoutPage,
} from './page-index.js';
import type { PageOut } from './page-out.js';
import type { Page, PagedRuns } from './runs.js';
/** Pages that are read in one go: for a queue's front if few runs share the memory, and for a search. */
const MAX_AHEAD = 8;
const SEARCH_PAGES = 8;
const POINTERS = 256;
/** Reads that are under way at once. */
const READERS = 8;
const SLICE_MS = 5;
const RETRY_MS = 1000;
const POLL_MS = 50;

interface Deps extends Runtime {
  readonly agenda: Agenda;
  readonly backlog: Backlog;
  readonly capacity: Capacity;
  readonly committer: Committer;
  readonly copies: CopyStates;
  readonly damaged: DamagedRows;
  readonly deadLetters: DeadLetters;
  readonly idempotency: Idempotency;
  readonly lanes: Lanes;
  readonly memory: ServerMemory;
  readonly outcomes: Outcomes;
  readonly pageOut: PageOut;
  readonly reader: SegmentReader;
  readonly runs: PagedRuns;
}

/**
 * Brings pages back into memory, whole, where their mail is like any other. Its promises resolve to the messages that
 * have come in, and reject if the store cannot be read.
 */
export class PageIn {
  readonly #reads = new Semaphore(READERS);
  /** Fewer, so that a flood of calls by id never keeps a queue's next page waiting. */
  readonly #lookups = new Semaphore(READERS / 2);
  readonly #slice = new TimeSlice(SLICE_MS);
  #isExpiring = false;

  constructor(readonly deps: Deps) {}

  /** Reads on where the marker stands. */
  load({ run, cursor }: Marker): Promise<unknown> {
    return cursor === undefined ? this.#loadFirst(run) : this.search(cursor);
  }

  /**
   * Whether the marker's run is not to be read for now, or a worker that fails on everything would fill the memory with
   * mail that waits for its next attempt. Its queue is put on the agenda when that is over.
   */
  holdsBack({ run, queue: { address } }: Marker): boolean {
    const { agenda, capacity, runs } = this.deps;
    const hasTooMany = () => capacity.retrying > capacity.window && address.retrying * runs.byId.size > capacity.window;
    const wait = async () => {
      run.isHeldBack = true;
      while (hasTooMany() && !this.deps.stopped) await this.deps.sleep(POLL_MS);
      run.isHeldBack = false;
      agenda.addQueue(run.marker!.queue);
    };
    if (!run.isHeldBack && !this.deps.stopped && hasTooMany()) void wait();
    return run.isHeldBack;
  }

  /** For delayed mail that is due, and dead letters that are too old. */
  loadDue(run: PagedRun): void {
    this.#loadFirst(run).catch(async (error: unknown) => {
      await this.afterFailure(error);
      if (!this.deps.stopped) this.loadDue(run);
    });
  }

  /** Reads a few more pages, and keeps those that hold a match. */
  search(cursor: PageCursor): Promise<Message[]> {
    const { pageOut, reader, runs } = this.deps;
    const { run, filter } = cursor;
    const holdsMatch = ({ key, record }: Page) => {
      const segment = record && reader.read(parsePageKey(key).segment, record);
      if (segment !== undefined) reader.discard(segment);
      return segment?.messages.some((message) => filter.matchesAny(message));
    };
    return this.#work(run, async () => {
      const pages = cursor.from === undefined ? [] : await runs.pages(run.id, cursor.from, SEARCH_PAGES);
      const matching = pages.find(holdsMatch);
      const messages = matching === undefined ? [] : await this.#take(run, [matching]);
      for (const message of messages) pageOut.found.set(message, filter);
      const last = matching ?? pages.at(-1);
      cursor.from = last && keyAfter(last.key);
      return messages;
    });
  }

  /** Calls back with the message that has this id in memory, if there is one: at once, unless it may be on disk. */
  async withMessage<T>(id: string, use: () => Eventually<T>): Promise<T> {
    const unpin = this.deps.pageOut.pin(id);
    try {
      if (this.mayHave(id)) await this.loadMessage(id);
      return await use();
    } finally {
      unpin();
    }
  }

  mayHave(id: string): boolean {
    const { origin, seq } = parseId(id);
    return this.deps.runs.byId.size > 0 && this.deps.lanes.byOrigin.get(origin)?.find(seq) === undefined;
  }

  /** For one that is pinned. */
  async loadMessage(id: string): Promise<void> {
    const { origin, seq } = parseId(id);
    if (!this.mayHave(id) || !Number.isSafeInteger(seq) || seq < 0 || !/^[\w-]{1,128}$/.test(origin)) return;
    const isIt = (pointer: Pointer) => pointer.includes(seq);
    await this.#lookups.run(async () => {
      // One before it may have brought its page in.
      if (!this.mayHave(id)) return;
      await Promise.all(idRanges(origin, seq, this.deps.runs.idLevel).map((range) => this.#follow('ids', range, isIt)));
      await this.#yieldIfDue();
    });
  }

  /** The highest number of a sender's that any page has, or 0. It reads all that sender's rows, but no page. */
  async highestOf(origin: string): Promise<number> {
    const { damaged, runs } = this.deps;
    let highest = 0;
    await runs.written;
    const range = originRange(origin);
    for (let { from } = range; ;) {
      const rows = await damaged.scan('ids', { from, to: range.to, limit: POINTERS }, decodePointer);
      if (rows.length === 0) return highest;
      for (const { record: [, ...seqs] = [''] } of rows) highest = Math.max(highest, ...seqs);
      from = keyAfter(rows.at(-1)!.key);
      await this.#yieldIfDue();
    }
  }

  /** The dead letters that a sender is yet to be told of. */
  loadUnnoticed(service: Service): void {
    const { id, namespace, attachment } = service;
    if (this.deps.runs.deadIn(namespace).length === 0) return;
    this.#follow('ids', unnoticedRange(id)).catch(async (error: unknown) => {
      await this.afterFailure(error);
      if (!this.deps.stopped && service.attachment === attachment) this.loadUnnoticed(service);
    });
  }

  loadExpired(): void {
    if (this.deps.runs.byId.size === 0 || this.#isExpiring) return;
    this.#isExpiring = true;
    void this.#follow('times', expiredRange(toSystemTime(now())))
      .catch((error: unknown) => this.afterFailure(error))
      .finally(() => (this.#isExpiring = false));
  }

  /** Logs that stored mail cannot be read, and resolves when it is time to try again. */
  afterFailure(error: unknown): Promise<void> {
    if (!this.deps.stopped) this.deps.log.error({ reason: messageOf(error) }, 'stored mail cannot be read');
    return this.deps.sleep(RETRY_MS);
  }

  #loadFirst(run: PagedRun): Promise<unknown> {
    const { capacity, runs } = this.deps;
    const ahead = Math.min(MAX_AHEAD, Math.ceil(capacity.window / 4 / SEGMENT_MESSAGES / runs.byId.size));
    return (run.loading ??= this.#work(run, async () => {
      try {
        const { first } = run.record;
        if (first !== undefined) await this.#take(run, await runs.nextPages(run, first, ahead), true);
      } finally {
        run.loading = undefined;
      }
    }));
  }

  /** Loads the pages that the rows of an index point to. One that is gone has been loaded meanwhile. */
  async #follow(
    table: Table,
    { from, to }: Omit<KeyRange, 'limit'>,
    wants?: (pointer: Pointer) => boolean,
  ): Promise<void> {
    const { committer, damaged, runs } = this.deps;
    await runs.written;
    for (;;) {
      this.#assertRunning();
      const rows = await damaged.scan(table, { from, to, limit: POINTERS }, decodePointer);
      if (rows.length === 0) return;
      const keys = rows.flatMap(({ record }) => (record !== undefined && wants?.(record) !== false ? record[0] : []));
      // The page of a damaged row may be the one that is wanted, and loading it deletes that row.
      for (const { key } of rows.filter(({ record }) => record === undefined)) {
        const page = await runs.findPage(segmentIn(key));
        if (page !== undefined && !keys.includes(page)) keys.push(page);
      }
      for (const some of groupsOf(keys, (key) => parsePageKey(key).run)) {
        const run = runs.byId.get(parsePageKey(some[0]!).run);
        for (let at = 0; run !== undefined && at < some.length; at += MAX_AHEAD)
          await this.#work(run, () => this.#takeKeys(run, some.slice(at, at + MAX_AHEAD)));
      }
      // Those that are damaged, or whose page is, would be found again each time.
      for (const { key, record } of rows)
        if (record ? damaged.has('pages', record[0]) : damaged.has(table, key)) committer.put(table, key, undefined);
      from = keyAfter(rows.at(-1)!.key);
    }
  }

  async #takeKeys(run: PagedRun, keys: string[]): Promise<Message[]> {
    const found = await Promise.all(keys.map((key) => this.deps.runs.pages(run.id, key, 1)));
    return this.#take(
      run,
      found.flatMap(([page], at) => (page?.key === keys[at] ? [page!] : [])),
    );
  }

  #work<T>(run: PagedRun, work: () => Promise<T>): Promise<T> {
    const { conditions, pageOut, runs } = this.deps;
    return this.#reads.run(async () => {
      while (pageOut.isBehind && !this.deps.stopped) await conditions.within(RETRY_MS, () => !pageOut.isBehind);
      await this.#yieldIfDue();
      return runs.exclusively(run, () => {
        this.#assertRunning();
        return work();
      });
    });
  }

  /** LMDB answers without a turn of the event loop, so nothing else would end this one. */
  async #yieldIfDue(): Promise<void> {
    if (this.#slice.isOver) await this.#slice.next();
  }

  /** Once the partition has stopped, the store may lack its last changes, and no more can be made. */
  #assertRunning(): void {
    if (this.deps.stopped) throw new ReflexError('DISCONNECTED', 'the server is shutting down', { outcome: 'unknown' });
  }

  /** `areFirst`: the run has no page before or between them. A damaged page stays on disk, and is passed over. */
  async #take(run: PagedRun, pages: Page[], areFirst = false): Promise<Message[]> {
    const { backlog, capacity, committer, memory, reader, runs } = this.deps;
    const from = areFirst && pages.length > 0 ? keyAfter(pages.at(-1)!.key) : run.record.first;
    const first = await this.#firstBut(run, pages, from);
    this.#assertRunning();
    let rest: RunRecord = { ...run.record, first };
    const messages: Message[] = [];
    for (const { key, record, value } of pages) {
      if (record === undefined || value instanceof Unreadable) continue;
      committer.put('pages', key, undefined);
      for (const [table, row] of indexRowsOf(key, record)) committer.put(table, row, undefined);
      rest = withoutPage(rest, record);
      const segment = reader.read(
        parsePageKey(key).segment,
        record,
        record.freshIn === committer.epoch ? 'fresh' : 'restored',
      );
      committer.put('envelopes', segment.key, value);
      messages.push(...segment.messages);
    }
    // Counted before the run is, so that their queue is never without mail.
    const acceptedBy = validatorOf(run);
    for (const message of messages) this.#count(message, run.marker, acceptedBy);
    runs.update(run, rest);
    for (const message of messages.sort((a, b) => a.rank - b.rank)) this.#enter(message, run.record.kind);
    if (run.record.kind === 'delayed') backlog.releaseOverdue(run.marker!.queue.address);
    memory.update(capacity);
    return messages;
  }

  async #firstBut(run: PagedRun, taken: Page[], from: string | undefined): Promise<string | undefined> {
    if (taken.length > 0 && from === run.record.first && taken.every(({ key }) => key !== from)) return from;
    while (from !== undefined) {
      const [page] = await this.deps.runs.pages(run.id, from, 1);
      if (page === undefined || taken.every(({ key }) => key !== page.key)) return page?.key;
      from = keyAfter(page.key);
    }
    return undefined;
  }

  #count(message: Message, marker: Marker | undefined, acceptedBy: Validator | undefined): void {
    if (marker !== undefined) message.copy!.queue = marker.queue;
    for (let copy = message.copy; copy !== undefined; copy = copy.sibling) this.deps.copies.restore(copy);
    message.acceptedBy = acceptedBy;
    if (message.route.lane.forgotten) message.route.lane.resumeAfter(message.seq);
    if (message.route.until === 'delivered') message.more.undelivered = message.open;
    if (message.details?.idempotencyKey !== undefined) this.deps.idempotency.relink(message);
  }

  #enter(message: Message, kind: RunKind): void {
    const { backlog, copies, deadLetters, outcomes } = this.deps;
    if (kind === 'dead') return message.copies().forEach((copy) => deadLetters.resume(copy));
    if (message.details !== undefined) outcomes.watchExpiry(message);
    if (kind === 'delayed') backlog.resume(message.copy!);
    else copies.set(message.copy!, 'queued');
  }
}

/** The schema of a consumer that is known to accept all the run's bodies. */
function validatorOf({ marker, record }: PagedRun): Validator | undefined {
  if (record.acceptedBy === undefined) return undefined;
  return marker?.queue.address.consumers.find(({ validator }) => validator?.digest === record.acceptedBy)?.validator;
}
