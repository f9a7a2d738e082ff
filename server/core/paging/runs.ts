import type { Deadlines } from '../../../sdk/base/deadlines.js';
import { fromSystemTime } from '../../../sdk/base/time.js';
import { Span } from '../../../sdk/protocol/bytes.js';
import { pack, unpack } from '../../../sdk/protocol/frames.js';
import type { Committer } from '../../store/committer.js';
import { keyAfter } from '../../store/journal.js';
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
import { emptyRun, failuresOf, within, withPage } from './page-index.js';

const NOBODY = Object.freeze({ id: '' });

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
  /** Resolves once every change to a run so far is on disk. */
  written: Promise<unknown> = Promise.resolve();
  /** By namespace. */
  readonly #dead = new Map<string, Set<PagedRun>>();
  readonly #timers: Deadlines<PagedRun>;

  constructor(readonly deps: Deps) {
    this.#timers = deps.deadlines((run) => deps.pageIn.loadDue(run));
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
    const { committer } = this.deps;
    this.#set(run, record);
    committer.put('runs', run.id, record.first === undefined ? undefined : pack(record).toBytes());
    this.written = new Promise<void>((resolve) => committer.whenWritten(resolve));
  }

  /** The first pages from a key on. */
  async pages(id: string, from: string, limit: number): Promise<Page[]> {
    const { damaged, segments } = this.deps;
    const range = { from, to: within(`${id}/`).to, limit };
    segments.readsFail = false;
    return damaged.scan('pages', range, decodeEnvelopes).catch((error: unknown) => {
      segments.readsFail = true;
      throw error;
    });
  }

  async restore(): Promise<void> {
    const { backlog, damaged, segments } = this.deps;
    const records = new Map<string, RunRecord | undefined>();
    const visit = (id: string, value: Uint8Array) => records.set(id, unpack(Span.of(value)) as RunRecord);
    await damaged.load('runs', visit, (id) => records.set(id, undefined));
    for (const [id, stored] of records) {
      const record = stored ?? (await this.#recount(id));
      if (record === undefined) continue;
      segments.reserve(Math.max(record.lastSegment, Number(id)));
      backlog.lastRank = Math.max(backlog.lastRank, record.lastRank);
      if (stored === undefined) this.update(this.create(id, record), record);
      else this.#set(this.create(id, record), record);
    }
  }

  /** Makes a damaged record anew, so that the damage costs no mail. */
  async #recount(id: string): Promise<RunRecord | undefined> {
    let run: RunRecord | undefined;
    for (let from = `${id}/`, pages; (pages = await this.pages(id, from, 64)).length > 0;) {
      for (const { key, record } of pages)
        if (record !== undefined) run = withPage(run ?? emptyRun(kindOf(record), record.routes[0]!), key, record);
      from = keyAfter(pages.at(-1)!.key);
    }
    return run;
  }

  #set(run: PagedRun, record: RunRecord): void {
    const { kind, namespace, first, idLevel } = record;
    this.deps.copies.changeRun(run, () => (run.record = record));
    this.idLevel = Math.max(this.idLevel, idLevel);
    if (first === undefined) this.byId.delete(run.id);
    else this.byId.set(run.id, run);
    if (kind === 'queued') return;
    this.#timers.cancel(run.timer);
    const keepMs = kind === 'dead' ? this.deps.limits.deadLetterMs : 0;
    run.timer =
      first === undefined ? undefined : this.#timers.add(fromSystemTime(parsePageKey(first).order) + keepMs, run);
    if (kind === 'delayed') return;
    const dead = this.#dead.get(namespace) ?? new Set();
    if (first !== undefined) this.#dead.set(namespace, dead.add(run));
    else if (dead.delete(run) && dead.size === 0) this.#dead.delete(namespace);
  }
}

function kindOf({ messages }: EnvelopesRecord): RunKind {
  const details = messages[0]![6];
  if (details !== undefined && failuresOf(details).length > 0) return 'dead';
  return details?.dueAt === undefined ? 'queued' : 'delayed';
}
