import { ReflexError } from '../../../sdk/protocol/errors.js';
import { parseId } from '../../../sdk/protocol/ids.js';
import type { Job, JobPage, JobQuery } from '../../../sdk/protocol/jobs.js';

const DEFAULT_LIMIT = 100;
const LATEST_TIME = 2 ** 48;

/** A job's place in a listing. It is the same in every state, so a cursor outlasts any change. */
export type Place = Pick<Job, 'id' | 'acceptedAt'>;

export function newestFirst(a: Place, b: Place): number {
  return (
    b.acceptedAt - a.acceptedAt || parseId(b.id).seq - parseId(a.id).seq || Number(a.id < b.id) - Number(a.id > b.id)
  );
}

/** Collects one page from jobs that come in any order. A job that comes again replaces what was known of it. */
export class NewestJobs {
  readonly limit: number;
  /** No job outside these times can be on the page. `oldest` rises as it fills. */
  oldest: number;
  readonly newest: number;
  readonly #cursor: Place | undefined;
  #byId = new Map<string, Job>();
  /** Once the page is full: the first job after it, which proves that there is a next page. */
  #beyond: Place | undefined;

  constructor({ limit = DEFAULT_LIMIT, cursor, acceptedAfter = -1, acceptedBefore = LATEST_TIME }: JobQuery) {
    this.limit = limit;
    this.#cursor = cursor === undefined ? undefined : parseCursor(cursor);
    this.oldest = Math.floor(acceptedAfter) + 1;
    this.newest = Math.max(0, Math.min(Math.ceil(acceptedBefore) - 1, this.#cursor?.acceptedAt ?? Infinity));
  }

  spans(acceptedAt: number): boolean {
    return acceptedAt >= this.oldest && acceptedAt <= this.newest;
  }

  wants(place: Place): boolean {
    if (!this.spans(place.acceptedAt) || (this.#cursor && newestFirst(place, this.#cursor) <= 0)) return false;
    return this.#beyond === undefined || newestFirst(place, this.#beyond) <= 0;
  }

  add(job: Job): void {
    if (this.wants(job) && this.#byId.set(job.id, job).size > 2 * this.limit + 2) this.trim();
  }

  /** Drops the jobs that cannot be on the page, and returns the rest in order. */
  trim(): Job[] {
    const jobs = [...this.#byId.values()].sort(newestFirst).slice(0, this.limit + 1);
    this.#byId = new Map(jobs.map((job) => [job.id, job]));
    this.#beyond = jobs[this.limit];
    this.oldest = this.#beyond?.acceptedAt ?? this.oldest;
    return jobs;
  }

  /** `hasMore`: some older jobs are known to have been left out. */
  toPage(hasMore = false): JobPage {
    const jobs = this.trim().slice(0, this.limit);
    const last = hasMore || this.#beyond !== undefined ? jobs.at(-1) : undefined;
    return { jobs, cursor: last && `${last.acceptedAt}/${last.id}` };
  }
}

export function mergePages(query: JobQuery, pages: readonly JobPage[]): JobPage {
  const merged = new NewestJobs(query);
  for (const { jobs } of pages) for (const job of jobs) merged.add(job);
  return merged.toPage(pages.some(({ cursor }) => cursor !== undefined));
}

function parseCursor(cursor: string): Place {
  const [, time, id] = /^(\d{1,14})\/(.+\.\d+)$/.exec(cursor) ?? [];
  if (id === undefined) throw new ReflexError('INVALID_ARGUMENT', 'jobs: "cursor" must be one that jobs() has given');
  return { acceptedAt: Number(time), id };
}
