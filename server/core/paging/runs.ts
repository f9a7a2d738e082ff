import { setImmediate } from 'node:timers/promises';
import type { Deadlines } from '../../../sdk/base/deadlines.js';
import { fromSystemTime, now, toSystemTime } from '../../../sdk/base/time.js';
import { Span } from '../../../sdk/protocol/bytes.js';
import { pack, unpack } from '../../../sdk/protocol/frames.js';
import type { Committer } from '../../store/committer.js';
import { keyAfter, keyAfterAll, runIn, scanAll, segmentIn, Unreadable } from '../../store/journal.js';
import { Lane } from '../model/lane.js';
import { Marker, PagedRun, parsePageKey, type RunKind, type RunRecord } from '../model/paged-run.js';
import type { Eventually } from '../model/policy.js';
import type { Queue } from '../model/queue.js';
import { Route } from '../model/route.js';
import type { Runtime } from '../model/runtime.js';
import type { DamagedRows, Scanned } from '../persistence/damage.js';
import { decodeEnvelopes, type EnvelopesRecord } from '../persistence/records.js';
import type { Segments } from '../persistence/segments.js';
import type { Backlog } from '../queues/backlog.js';
import type { CopyStates } from '../queues/copy-states.js';
import type { Addresses } from '../registry/addresses.js';
import { emptyRun, kindOf, orderedUpTo, within, withPage } from './page-index.js';

const NOBODY = Object.freeze({ id: '' });
/** In `totals`, before the key of a damaged page. Such a page outlives its run, and this is how a start finds it. */
const DAMAGED = 'damaged ';
const GAPS_AT_ONCE = 32;
const MISSING = new Unreadable('is missing');

interface Deps extends Runtime {
  readonly addresses: Addresses;
  readonly backlog: Backlog;
  readonly committer: Committer;
  readonly copies: CopyStates;
  readonly damaged: DamagedRows;
  readonly pageIn: { loadDue(run: PagedRun): void };
  readonly segments: Segments;
}

export type Page = Scanned<EnvelopesRecord>;

/** The runs of pages that a partition has on disk. Their records are all that memory holds of them. */
export class PagedRuns {
  readonly byId = new Map<string, PagedRun>();
  /** The highest level of any row of `ids`. */
  idLevel = 0;
  /** Resolves once every change to a run so far is on disk, or the partition has stopped. */
  written: Promise<unknown> = Promise.resolve();
  /** By namespace. */
  readonly #dead = new Map<string, Set<PagedRun>>();
  /** The ids of those in which a damaged page has been met. */
  readonly #withDamage = new Set<string>();
  readonly #timers: Deadlines<PagedRun>;
  /** What resolves each `written` that is still awaited. */
  readonly #unwritten = new Set<() => void>();

  constructor(readonly deps: Deps) {
    this.#timers = deps.deadlines((run) => deps.pageIn.loadDue(run));
    // A partition that has lost its store never commits again.
    void deps.conditions.until(() => deps.stopped).then(() => this.#unwritten.forEach((resolve) => resolve()));
  }

  deadIn(namespace: string): PagedRun[] {
    return [...(this.#dead.get(namespace) ?? [])];
  }

  /** One that is empty, and known to nobody until it is updated. Its queue is the main one unless another is given. */
  create(id: string, record: RunRecord, queue?: Queue): PagedRun {
    const run = new PagedRun(id, { ...record, first: undefined });
    if (record.params === undefined) return run;
    const route = new Route(new Lane('', record.namespace, undefined, 0), NOBODY, record.params);
    run.marker = new Marker(run, route, queue ?? this.deps.addresses.of(route).main);
    return run;
  }

  /** Runs `work` once all earlier work on the run is on disk, so that what it reads there is true. */
  exclusively<T>(run: PagedRun, work: () => Eventually<T>): Promise<T> {
    const result = run.idle.then(async () => {
      const before = run.record;
      const value = await work();
      return { value, written: run.record === before ? undefined : this.written };
    });
    run.idle = result.then(({ written }) => written).catch(() => {});
    return result.then(({ value }) => value);
  }

  /** Comes after the rows of the pages that it accounts for have been put. A run with no `first` is gone. */
  update(run: PagedRun, record: RunRecord): void {
    const { committer, damaged } = this.deps;
    if (record.first === undefined && record.copies > 0 && !this.#withDamage.has(run.id))
      damaged.report('pages', `${run.id}/*`, new Unreadable(`is missing, with ${record.copies} messages`));
    this.#set(run, record);
    committer.put('runs', run.id, record.first === undefined ? undefined : pack(record).toBytes());
    this.written = new Promise<void>((resolve) => {
      this.#unwritten.add(resolve);
      committer.whenWritten(() => this.#unwritten.delete(resolve) && resolve());
    });
  }

  /** The first pages from a key on. */
  async pages(id: string, from: string, limit: number, to = within(`${id}/`).to): Promise<Page[]> {
    const { committer, damaged, segments } = this.deps;
    const range = { from, to, limit };
    segments.readsFail = false;
    const pages = await damaged.scan('pages', range, decodeEnvelopes).catch((error: unknown) => {
      segments.readsFail = true;
      throw error;
    });
    for (const { key } of pages.filter(({ record }) => record === undefined)) {
      this.#withDamage.add(id);
      // So that nothing is written over its bodies.
      segments.reserve(Math.max(Number(id), Number(segmentIn(key))));
      committer.put('totals', DAMAGED + key, new Uint8Array());
    }
    return pages;
  }

  /** The pages that a run is to give up next. Of delayed or dead mail, that is the first and any others that are due. */
  nextPages({ id, record: { kind } }: PagedRun, first: string, limit: number): Promise<Page[]> {
    if (kind === 'queued') return this.pages(id, first, limit);
    const lastOrder = Math.max(parsePageKey(first).order, toSystemTime(now()) - this.#keepMs(kind));
    return this.pages(id, first, limit, orderedUpTo(id, lastOrder).to);
  }

  /** The key of a segment's page, found without the indexes. */
  async findPage(segment: string): Promise<string | undefined> {
    for await (const rows of scanAll(this.deps.committer.journal, 'pages')) {
      const row = rows.find(({ key }) => segmentIn(key) === segment);
      if (row !== undefined || this.deps.stopped) return row?.key;
      // LMDB answers without a turn of the event loop.
      await setImmediate();
    }
    return undefined;
  }

  async restore(): Promise<void> {
    const { backlog, committer, damaged, segments } = this.deps;
    const { from, to } = within(DAMAGED);
    for await (const rows of scanAll(committer.journal, 'totals', from, to))
      for (const key of rows.map((row) => row.key.slice(DAMAGED.length)))
        await this.pages(parsePageKey(key).run, key, 1);
    const records = new Map<string, RunRecord | undefined>();
    const visit = (id: string, value: Uint8Array) => records.set(id, decodeRun(value));
    await damaged.load('runs', visit, (id) => records.set(id, undefined));
    const unlisted = await this.#unlisted([...records.keys()]);
    for (const id of unlisted) records.set(id, undefined);
    for (const [id, stored] of records) {
      const record = stored ?? (await this.#recount(id));
      if (record !== undefined && unlisted.has(id)) damaged.report('runs', id, MISSING);
      if (record === undefined) {
        committer.put('runs', id, undefined);
        continue;
      }
      segments.reserve(Math.max(record.lastSegment, Number(id)));
      backlog.lastRank = Math.max(backlog.lastRank, record.lastRank);
      if (stored === undefined) this.update(this.create(id, record), record);
      else this.#set(this.create(id, record), record);
    }
  }

  /** The runs that have pages and no record. It looks only between those that are `listed`, which are in order. */
  async #unlisted(listed: string[]): Promise<Set<string>> {
    const { journal } = this.deps.committer;
    const found = new Set<string>();
    const search = async ({ from, to }: { from: string; to: string }) => {
      for (let rows; from < to && (rows = await journal.scan('pages', { from, to, limit: 1 })).length > 0;) {
        const id = runIn(rows[0]!.key);
        found.add(id);
        from = keyAfterAll(id);
      }
    };
    const ends = [...listed, keyAfterAll('')];
    const gaps = ends.map((to, at) => ({ from: at === 0 ? '' : keyAfterAll(ends[at - 1]!), to }));
    // LMDB answers without a turn of the event loop.
    for (let at = 0; at < gaps.length; at += GAPS_AT_ONCE)
      await Promise.all([...gaps.slice(at, at + GAPS_AT_ONCE).map(search), setImmediate()]);
    return found;
  }

  /** Makes a damaged or missing record anew, so that the damage costs no mail. */
  async #recount(id: string): Promise<RunRecord | undefined> {
    let run: RunRecord | undefined;
    for (let from = `${id}/`, pages; (pages = await this.pages(id, from, 64)).length > 0;) {
      for (const { key, record } of pages)
        if (record !== undefined) run = withPage(run ?? emptyRun(kindOf(record), record.routes[0]!), key, record);
      from = keyAfter(pages.at(-1)!.key);
    }
    return run;
  }

  #keepMs(kind: RunKind): number {
    return kind === 'dead' ? this.deps.limits.deadLetterMs : 0;
  }

  #set(run: PagedRun, record: RunRecord): void {
    const { kind, namespace, first, idLevel } = record;
    this.deps.copies.changeRun(run, () => (run.record = record));
    this.idLevel = Math.max(this.idLevel, idLevel);
    if (first === undefined) this.byId.delete(run.id);
    else this.byId.set(run.id, run);
    if (kind === 'queued') return;
    this.#timers.cancel(run.timer);
    const keepMs = this.#keepMs(kind);
    run.timer =
      first === undefined ? undefined : this.#timers.add(fromSystemTime(parsePageKey(first).order) + keepMs, run);
    if (kind === 'delayed') return;
    const dead = this.#dead.get(namespace) ?? new Set();
    if (first !== undefined) this.#dead.set(namespace, dead.add(run));
    else if (dead.delete(run) && dead.size === 0) this.#dead.delete(namespace);
  }
}

function decodeRun(value: Uint8Array): RunRecord {
  const record = unpack(Span.of(value)) as RunRecord;
  const { first, copies, bytes, lastSegment, lastRank, idLevel } = record;
  if (typeof first !== 'string' || ![copies, bytes, lastSegment, lastRank, idLevel].every(Number.isSafeInteger))
    throw new Error('it is no run');
  return record;
}
