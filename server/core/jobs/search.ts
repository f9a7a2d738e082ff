import { clockLead } from '../../../sdk/base/time.js';
import { formatId } from '../../../sdk/protocol/ids.js';
import type { Job, JobPage, JobQuery } from '../../../sdk/protocol/jobs.js';
import { fieldsOf, isPattern, matchesProfile, matchesText } from '../../../sdk/protocol/profile.js';
import { TimeSlice } from '../../base/time-slice.js';
import type { Committer } from '../../store/committer.js';
import type { Message } from '../model/message.js';
import { type Reach, reaches } from '../model/reach.js';
import { decodePointer } from '../paging/page-index.js';
import type { PagedRuns } from '../paging/runs.js';
import type { DamagedRows } from '../persistence/damage.js';
import type { Lanes } from '../persistence/lanes.js';
import { decodeEnvelopes, detailsIn, type EnvelopesRecord } from '../persistence/records.js';
import type { Results } from '../settlement/results.js';
import { decodeEndedRow, type IndexedState, nameOf, newestIn, rangeOf } from '../settlement/results/job-index.js';
import { jobOfEnded, jobOfOpen, openCopyOf } from '../settlement/results/views.js';
import { newestFirst, NewestJobs, type Place } from './newest.js';

/** Rows that are read at a time. Most pages need few, and a long search should not take a read for each. */
const FIRST_ROWS = 16;
const MOST_ROWS = 256;
const SLICE_MS = 10;

interface Deps {
  readonly committer: Committer;
  readonly damaged: DamagedRows;
  readonly lanes: Lanes;
  readonly results: Results;
  readonly runs: PagedRuns;
}

/** Finds one page of `jobs()`. It brings no mail into memory. */
export class JobSearch {
  readonly #page: NewestJobs;
  readonly #slice = new TimeSlice(SLICE_MS);

  constructor(
    readonly deps: Deps,
    readonly reach: Reach,
    readonly query: JobQuery,
  ) {
    this.#page = new NewestJobs(query);
  }

  async run(): Promise<JobPage> {
    const { id, state } = this.query;
    this.#slice.start();
    if (id !== undefined) {
      this.#offer(await this.deps.results.job(id, this.reach));
      return this.#page.toPage();
    }
    // In the order of a job's life, so that one which moves on meanwhile is met again.
    if (state !== 'done' && state !== 'failed') await this.#searchOpen();
    if (state === undefined) await this.deps.results.saved();
    for (const ended of ['done', 'failed'] as const) if ((state ?? ended) === ended) await this.#searchEnded(ended);
    return this.#page.toPage();
  }

  async #searchOpen(): Promise<void> {
    const { runs } = this.deps;
    this.#searchMemory();
    if (this.query.state === 'running' || runs.byId.size === 0) return;
    await runs.written;
    await this.#searchPages();
    // For those that have been paged in meanwhile.
    this.#searchMemory();
  }

  #searchMemory(): void {
    const { lanes, results } = this.deps;
    const { parent, state } = this.query;
    const lead = clockLead();
    let [last, isWanted]: [Message['route']?, boolean?] = [];
    const visit = (message: Message) => {
      const { route, details } = message;
      if (!route.submit || message.open === 0 || !this.#page.spans(Math.floor(message.acceptedAt - lead))) return;
      if (route !== last) [last, isWanted] = [route, this.#isForAddress(route.params)];
      if (details?.forward === undefined) {
        if (!isWanted || (parent !== undefined && parent !== details?.step?.parent)) return;
        if (state !== undefined && message.copy!.waits !== (state === 'waiting')) return;
      }
      if (!results.hasEnded(message) || results.holds(message)) this.#offer(jobOfOpen(openCopyOf(message)!));
    };
    for (const lane of lanes.byOrigin.values()) if (reaches(this.reach, lane)) lane.eachNewestFirst(visit);
    this.#page.trim();
  }

  async #searchPages(): Promise<void> {
    const { committer, damaged } = this.deps;
    const seen = new Set<string>();
    for await (const pointers of this.#rows('waiting', decodePointer)) {
      const keys = pointers.flatMap(([key]) => (seen.has(key) || !seen.add(key) ? [] : key));
      const values = keys.length === 0 ? [] : await committer.journal.read('pages', keys);
      for (const [at, value] of values.entries()) {
        const record = damaged.parse('pages', keys[at]!, value, decodeEnvelopes);
        if (record !== undefined) this.#offerPage(record);
      }
    }
  }

  #offerPage({ routes, messages }: EnvelopesRecord): void {
    const wanted = routes.map(
      (route) => route.params.verb === 'submit' && reaches(this.reach, route) && this.#isForAddress(route.params),
    );
    for (const message of messages.toReversed()) {
      const acceptedAt = Math.floor(message[3]);
      if (!wanted[message[0]] || !this.#page.spans(acceptedAt)) continue;
      const { origin, from, params } = routes[message[0]]!;
      const { copies, step } = detailsIn(message) ?? {};
      this.#offer({
        id: formatId(origin, message[1]),
        to: params.to,
        event: params.event,
        from,
        state: 'waiting',
        attempt: (copies?.[0]![1] ?? 0) + 1,
        acceptedAt,
        parent: step?.parent,
        step: step?.name,
      });
    }
  }

  /** A row may still name a job that has expired or been redriven, so its result has the last word. */
  async #searchEnded(state: IndexedState): Promise<void> {
    const page = this.#page;
    const { event = '*' } = this.query;
    for await (const rows of this.#rows(state, decodeEndedRow)) {
      let places = rows
        .filter((row) => reaches(this.reach, row) && matchesText(event, row.event))
        .flatMap(({ ids, times }) => ids.map((id, at): Place => ({ id, acceptedAt: times[at]! })))
        .filter((place) => page.wants(place))
        .sort(newestFirst);
      while (places.length > 0) {
        const results = await this.deps.results.kept(places.splice(0, page.limit + 1).map(({ id }) => id));
        for (const result of results) this.#offer(jobOfEnded(result, this.reach.all === true));
        page.trim();
        places = places.filter((place) => page.wants(place));
        if (this.#slice.isOver) await this.#slice.next();
      }
    }
  }

  /** The rows of an index from the newest down, for as long as they may hold a job of the page. */
  async *#rows<Row>(state: IndexedState, decode: (value: Uint8Array) => Row): AsyncGenerator<Row[]> {
    const page = this.#page;
    const { namespace, user, all } = this.reach;
    const { to: addressee = {}, parent } = this.query;
    const name = isPattern(nameOf(addressee)) ? undefined : nameOf(addressee);
    const range = rangeOf({ namespace, state, parent, name, user: all ? undefined : user }, page.oldest, page.newest);
    for (let { to } = range, limit = FIRST_ROWS; range.from < to; limit = Math.min(2 * limit, MOST_ROWS)) {
      const rows = await this.deps.damaged.scan('times', { from: range.from, to, limit, reverse: true }, decode);
      if (rows.length === 0) return;
      yield rows.flatMap(({ key, record }) => (record !== undefined && newestIn(key) >= page.oldest ? [record] : []));
      page.trim();
      to = rows.at(-1)!.key;
      if (newestIn(to) < page.oldest) return;
      // LMDB answers without a turn of the event loop.
      if (this.#slice.isOver) await this.#slice.next();
    }
  }

  #offer(job: Job | undefined): void {
    if (job === undefined || !this.#isForAddress(job)) return;
    const { state = job.state, parent = job.parent } = this.query;
    if (state === job.state && parent === job.parent) this.#page.add(job);
  }

  #isForAddress(job: Pick<Job, 'to' | 'event'>): boolean {
    const { to, event = '*' } = this.query;
    if (!matchesText(event, job.event)) return false;
    return to === undefined || matchesProfile(fieldsOf(to), { id: '', ...fieldsOf(job.to) });
  }
}
