// The rows of `times` that list jobs by when they were accepted: those that have ended, and those that wait in pages.
import { Span } from '../../../../sdk/protocol/bytes.js';
import { unpack } from '../../../../sdk/protocol/frames.js';
import { fieldsOf, type Profile } from '../../../../sdk/protocol/profile.js';
import { digest } from '../../../base/digest.js';
import { keyAfterAll, sortable } from '../../../store/journal.js';
import type { Result } from './result.js';

const PREFIX = 'jobs ';
/** The jobs of one row were accepted within one such span, so a page knows how far above its cursor to begin. */
const SPAN_MS = 32;
const MAX_JOBS = 128;
const FIELDS = ['parent', 'name', 'user'] as const;

export type IndexedState = 'waiting' | 'done' | 'failed';

/** What the jobs of a row have in common. Each field but `event` has an index of its own. */
export interface JobGroup {
  namespace: string;
  state: IndexedState;
  event?: string;
  user?: string;
  name?: string;
  parent?: string;
}

export interface EndedRow extends JobGroup {
  ids: string[];
  times: number[];
  event: string;
}

/** Those of ended jobs only, which are built anew with the index of results. */
export const ENDED_KEYS = { from: `${PREFIX}done `, to: keyAfterAll(`${PREFIX}failed `) };

export const spanOf = (time: number): number => Math.floor(time / SPAN_MS);

function prefixOf(group: JobGroup, field: (typeof FIELDS)[number] | undefined): string {
  return `${PREFIX}${group.state} ${digest(group.namespace, field, field && group[field])}/`;
}

/** A row's key in each index that lists it. `newest` is the latest time in it, and `suffix` makes the keys unique. */
export function keysOf(group: JobGroup, newest: number, suffix: string): string[] {
  const fields = [undefined, ...FIELDS.filter((field) => group[field] !== undefined)];
  return fields.map((field) => `${prefixOf(group, field)}${sortable(newest)}/${suffix}`);
}

/** The rows of the narrowest index that may have jobs from `oldest` to `newest`. */
export function rangeOf(group: JobGroup, oldest: number, newest: number): { from: string; to: string } {
  const narrowest = FIELDS.find((field) => group[field] !== undefined);
  const prefix = prefixOf(group, narrowest);
  return { from: prefix + sortable(oldest), to: prefix + sortable((spanOf(newest) + 1) * SPAN_MS) };
}

export const newestIn = (key: string): number => parseInt(key.slice(key.indexOf('/') + 1), 36);

export const nameOf = (to: Profile): string | undefined => fieldsOf(to).name;

export function endedRowsOf(results: readonly Result[]): EndedRow[] {
  const rows: EndedRow[] = [];
  const open = new Map<string, EndedRow>();
  let [row, last]: [EndedRow?, Result?] = [];
  for (const result of results) {
    const { job, step, namespace, user, error, id, acceptedAt } = result;
    if (job === undefined) continue;
    // Neighbours mostly share a row, which spares making its name.
    if (last === undefined || !areAlike(last, result) || row!.ids.length === MAX_JOBS) {
      const [state, name, parent] = [error ? 'failed' : 'done', nameOf(job.to), step?.parent] as const;
      const key = JSON.stringify([namespace, state, job.event, user, name, parent, spanOf(acceptedAt)]);
      row = open.get(key);
      if (row === undefined || row.ids.length === MAX_JOBS) {
        rows.push((row = { namespace, state, event: job.event, user, name, parent, ids: [], times: [] }));
        open.set(key, row);
      }
    }
    row!.ids.push(id);
    row!.times.push(acceptedAt);
    last = result;
  }
  return rows;
}

function areAlike(a: Result, b: Result): boolean {
  const isSameKind = a.job === b.job && !a.error === !b.error && a.step?.parent === b.step?.parent;
  return isSameKind && spanOf(a.acceptedAt) === spanOf(b.acceptedAt);
}

export function decodeEndedRow(value: Uint8Array): EndedRow {
  const row = unpack(Span.of(value)) as EndedRow;
  if (row.ids.length !== row.times.length) throw new Error('it lists no jobs');
  return row;
}
