import { Span } from '../../../sdk/protocol/bytes.js';
import { unpack } from '../../../sdk/protocol/frames.js';
import { keyAfterAll, type KeyRange, sortable, type Table } from '../../store/journal.js';
import { formatPageKey, parsePageKey, type RunKind, type RunRecord } from '../model/paged-run.js';
import { OVERHEAD_BYTES } from '../model/segment.js';
import {
  type CopyRecord,
  detailsIn,
  type DetailsRecord,
  type EnvelopesRecord,
  type RouteRecord,
} from '../persistence/records.js';
import { type JobGroup, keysOf, nameOf, spanOf } from '../settlement/results/job-index.js';

// The rows that lead to a page. They follow from its record alone, so they are written and deleted with it.

/** An expired message on disk is noticed within this long, so that one page is not read for each of its messages. */
const EXPIRY_SLACK_MS = 60_000;
/** A row of `ids` at level n spans fewer numbers than this to the power of n. */
const LEVEL_BASE = 16;
const FIRST_LEVEL = 2;

/** A row of `ids` or `times`. Only one that is found by a message's id has numbers. */
export type Pointer = [pageKey: string, ...seqs: number[]];
export type IndexRow = [table: Table, key: string, pointer: Pointer];

type Range = Omit<KeyRange, 'limit'>;

export function indexRowsOf(pageKey: string, record: EnvelopesRecord): IndexRow[] {
  const { segment } = parsePageKey(pageKey);
  const rows: IndexRow[] = [];
  for (const [origin, seqs] of seqsByOrigin(record))
    rows.push(['ids', `${idPrefix(origin, levelOf(seqs), Math.min(...seqs))}/${segment}`, [pageKey, ...seqs]]);
  const unnoticed = new Set<string>();
  const expiries: number[] = [];
  for (const message of record.messages) {
    const [route, details] = [message[0], detailsIn(message)];
    if (details === undefined) continue;
    const failures = failuresOf(details);
    if (failures.some(({ noticed }) => !noticed)) unnoticed.add(record.routes[route]!.from.id);
    if (failures.length === 0 && details.expiresAt !== undefined) expiries.push(details.expiresAt);
  }
  for (const sender of unnoticed) rows.push(['ids', `${unnoticedRange(sender).from}${segment}`, [pageKey]]);
  if (expiries.length > 0) {
    const at = Math.min(Math.max(...expiries), Math.min(...expiries) + EXPIRY_SLACK_MS);
    rows.push(['times', `expiry/${sortable(Math.ceil(at))}/${segment}`, [pageKey]]);
  }
  for (const key of jobKeysOf(segment, record)) rows.push(['times', key, [pageKey]]);
  return rows;
}

/** Where `jobs()` finds the jobs that wait in a page. */
function jobKeysOf(segment: string, record: EnvelopesRecord): Set<string> {
  const groups = new Map<string, { group: JobGroup; newest: number }>();
  for (const message of kindOf(record) === 'dead' ? [] : record.messages) {
    const { namespace, user, params } = record.routes[message[0]]!;
    if (params.verb !== 'submit') continue;
    const [acceptedAt, parent] = [message[3], detailsIn(message)?.step?.parent];
    const key = `${message[0]} ${spanOf(acceptedAt)} ${parent}`;
    const known = groups.get(key);
    if (known !== undefined) known.newest = Math.max(known.newest, acceptedAt);
    else
      groups.set(key, {
        group: { namespace, state: 'waiting', user, name: nameOf(params.to), parent },
        newest: acceptedAt,
      });
  }
  return new Set([...groups.values()].flatMap(({ group, newest }) => keysOf(group, newest, segment)));
}

export function decodePointer(value: Uint8Array): Pointer {
  const pointer = unpack(Span.of(value));
  if (!Array.isArray(pointer) || typeof pointer[0] !== 'string') throw new Error('it points to no page');
  return pointer as Pointer;
}

/** The rows of `ids` that may have the number. Each level's are ordered by their lowest, which cannot be far below. */
export function idRanges(origin: string, seq: number, lastLevel: number): Range[] {
  return Array.from({ length: lastLevel - FIRST_LEVEL + 1 }, (_, index) => {
    const level = FIRST_LEVEL + index;
    const from = idPrefix(origin, level, Math.max(0, seq - LEVEL_BASE ** level));
    return { from, to: keyAfterAll(idPrefix(origin, level, seq)) };
  });
}

/** All the rows of `ids` for one sender's numbers. */
export const originRange = (origin: string): Range => within(`id/${origin}/`);

/** The rows of `ids` for the dead letters that a sender has not been told of. */
export const unnoticedRange = (senderId: string): Range => within(`unnoticed/${senderId}/`);

/** The rows of `times` for the pages that have expired mail. */
export const expiredRange = (time: number): Range => ({ from: 'expiry/', to: `expiry/${sortable(time + 1)}` });

export const orderedUpTo = (run: string, order: number): Range => ({
  from: `${run}/`,
  to: `${run}/${sortable(order + 1)}`,
});

export const within = (prefix: string): Range => ({ from: prefix, to: keyAfterAll(prefix) });

/** The key of a page, by its first message in the run's order. */
export function pageKeyOf(run: string, kind: RunKind, segment: string, { messages }: EnvelopesRecord): string {
  const orders = messages.map((message) => {
    if (kind === 'queued') return message[2];
    const details = detailsIn(message);
    return kind === 'delayed' ? details!.dueAt! : Math.min(...failuresOf(details!).map(({ diedAt }) => diedAt));
  });
  const order = Math.min(...orders);
  return formatPageKey({ run, order, acceptedAt: messages[orders.indexOf(order)]![3], segment });
}

export function kindOf({ messages }: EnvelopesRecord): RunKind {
  const details = detailsIn(messages[0]!);
  if (details !== undefined && failuresOf(details).length > 0) return 'dead';
  return details?.dueAt === undefined ? 'queued' : 'delayed';
}

export function emptyRun(kind: RunKind, { namespace, params }: RouteRecord): RunRecord {
  const { to, event, priority, delivery } = params;
  const shared = kind === 'dead' ? undefined : ({ verb: 'send', to, event, priority, delivery } as const);
  return { kind, namespace, params: shared, copies: 0, bytes: 0, lastSegment: 0, lastRank: 0, idLevel: FIRST_LEVEL };
}

export function withPage(run: RunRecord, pageKey: string, record: EnvelopesRecord): RunRecord {
  const { copies, bytes } = sizeOf(record);
  return {
    ...run,
    first: run.first !== undefined && run.first < pageKey ? run.first : pageKey,
    copies: run.copies + copies,
    bytes: run.bytes + bytes,
    lastSegment: Math.max(run.lastSegment, Number(parsePageKey(pageKey).segment)),
    lastRank: Math.max(run.lastRank, ...record.messages.map(([, , rank]) => rank)),
    idLevel: Math.max(run.idLevel, ...[...seqsByOrigin(record).values()].map(levelOf)),
  };
}

/** Leaves `first` to the caller. */
export function withoutPage(run: RunRecord, record: EnvelopesRecord): RunRecord {
  const { copies, bytes } = sizeOf(record);
  return { ...run, copies: run.copies - copies, bytes: run.bytes - bytes };
}

function sizeOf({ messages }: EnvelopesRecord): { copies: number; bytes: number } {
  const total = { copies: 0, bytes: 0 };
  for (const message of messages) {
    total.copies += detailsIn(message)?.copies.length ?? 1;
    total.bytes += message[5] + OVERHEAD_BYTES;
  }
  return total;
}

export function failuresOf({ copies }: DetailsRecord): Exclude<CopyRecord[2], 'seed' | undefined>[] {
  return copies.map(([, , state]) => state).filter((state) => typeof state === 'object');
}

function seqsByOrigin({ routes, messages }: EnvelopesRecord): Map<string, number[]> {
  const byOrigin = new Map<string, number[]>(routes.map(({ origin }) => [origin, []]));
  for (const [route, seq] of messages) byOrigin.get(routes[route]!.origin)!.push(seq);
  return byOrigin;
}

function levelOf(seqs: number[]): number {
  return Math.max(FIRST_LEVEL, (Math.max(...seqs) - Math.min(...seqs)).toString(LEVEL_BASE).length);
}

const idPrefix = (origin: string, level: number, seq: number) => `id/${origin}/${level}/${sortable(seq)}`;
