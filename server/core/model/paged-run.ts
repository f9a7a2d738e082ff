import type { Deadline } from '../../../sdk/base/deadlines.js';
import { fromSystemTime } from '../../../sdk/base/time.js';
import type { RouteParams } from '../../../sdk/protocol/types.js';
import { sortable } from '../../store/journal.js';
import { Copy } from './copy.js';
import type { Filter } from './filter.js';
import { Message } from './message.js';
import type { Queue } from './queue.js';
import type { Route } from './route.js';

/** Past so many, a run forgets how far it was searched by filters that nobody waits with. */
const MAX_CURSORS = 64;

/** What the pages of a run are ordered by: a queue's rank, the end of a delay, or the time of failure. */
export type RunKind = 'queued' | 'delayed' | 'dead';

/** A run on disk. It is committed with each page that comes or goes. */
export interface RunRecord {
  kind: RunKind;
  namespace: string;
  /** The address, priority and delivery that its mail shares. Dead letters have none. */
  params?: RouteParams;
  /** The key of its first page, if it has one. */
  first?: string;
  copies: number;
  bytes: number;
  /** The digest of a schema that is known to accept all its bodies. */
  acceptedBy?: string;
  /** The highest of each that it has held, so that a restart need not read its pages. */
  lastSegment: number;
  lastRank: number;
  idLevel: number;
}

/** Mail that is only on disk, in pages that are ordered by their first message. Pages may overlap. */
export class PagedRun {
  /** Stands for it in its queue, or for a delayed run only names that queue. Dead letters have none. */
  marker: Marker | undefined = undefined;
  /** For when its first page is due, or its first dead letter too old. */
  timer: Deadline<PagedRun> | undefined = undefined;
  /** The next page is being read. */
  loading: Promise<unknown> | undefined = undefined;
  /** It is not read for delivery, since too much of its address's mail waits to be tried again. */
  isHeldBack = false;
  /** Resolves once the latest work on it has ended and is on disk. */
  idle: Promise<unknown> = Promise.resolve();
  readonly cursors = new Map<Filter, PageCursor>();

  constructor(
    readonly id: string,
    public record: RunRecord,
  ) {}

  /** The cursor of a search that has pages left to read. */
  unsearched(filter: Filter): PageCursor | undefined {
    if (this.record.first === undefined) return undefined;
    if (!this.cursors.has(filter)) {
      if (this.cursors.size >= MAX_CURSORS)
        for (const other of this.cursors.keys()) if (other.waiters === 0) this.cursors.delete(other);
      this.cursors.set(filter, { run: this, filter, from: this.record.first });
    }
    const cursor = this.cursors.get(filter)!;
    return cursor.from === undefined ? undefined : cursor;
  }
}

/** No page of the run before `from` holds a match of the filter, and none at all if there is no `from`. */
export interface PageCursor {
  readonly run: PagedRun;
  readonly filter: Filter;
  from: string | undefined;
}

/** A copy in the place of a page's first, so that nothing overtakes mail on disk. To offer it is to read that page. */
export class Marker extends Copy {
  constructor(
    readonly run: PagedRun,
    route: Route,
    queue: Queue,
    /** Set if it stands for the rest of a search, and is in no queue. */
    readonly cursor?: PageCursor,
  ) {
    super(new Message(route, 0, undefined), queue);
    this.state = 'queued';
    if (cursor !== undefined) this.pointAt(cursor.from!);
  }

  pointAt(key: string): void {
    const { order, acceptedAt } = parsePageKey(key);
    Object.assign(this.message, { rank: order, acceptedAt: fromSystemTime(acceptedAt) });
  }
}

export const isHeldBack = (copy: Copy | undefined): boolean => copy instanceof Marker && copy.run.isHeldBack;

/** Its times are by the system clock. */
export interface PageKey {
  run: string;
  order: number;
  acceptedAt: number;
  segment: string;
}

export function formatPageKey({ run, order, acceptedAt, segment }: PageKey): string {
  return `${run}/${sortable(order)}/${sortable(acceptedAt)}/${segment}`;
}

export function parsePageKey(key: string): PageKey {
  const [run, order, acceptedAt, segment] = key.split('/') as [string, string, string, string];
  return { run, order: parseInt(order, 36), acceptedAt: parseInt(acceptedAt, 36), segment };
}
