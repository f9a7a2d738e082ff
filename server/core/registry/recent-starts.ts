// What one owner of a partition leaves the next about its `startRate`s, so that they hold across the change.
import { now, toSystemTime, fromSystemTime } from '../../../sdk/base/time.js';
import { Span } from '../../../sdk/protocol/bytes.js';
import { pack, unpack } from '../../../sdk/protocol/frames.js';
import { steadyNow } from '../../base/clock.js';
import type { QuotaCounter } from '../model/quota.js';

/** Its row of `totals`. */
export const STARTS_KEY = 'starts';

/** Times are by the system clock. Only an owner that has stopped gives any: one that runs may yet start more. */
export type StartsRecord = [spanKey: string, last?: { ends: number[]; closedUntil: number }];

export function encodeStarts(quotas: readonly QuotaCounter[], hasStopped: boolean): Uint8Array | undefined {
  const lead = toSystemTime(now()) - steadyNow();
  const records = quotas
    .filter(({ spanMs }) => spanMs > 0)
    .map(({ spanKey, starts, closedUntil }): StartsRecord => {
      if (!hasStopped) return [spanKey];
      return [
        spanKey,
        { ends: starts.toArray().map((end) => end + lead), closedUntil: closedUntil && closedUntil + lead },
      ];
    });
  return records.length === 0 ? undefined : pack(records).toBytes();
}

export const decodeStarts = (value: Uint8Array) => [...(unpack(Span.of(value)) as StartsRecord[])];

/** After a crash the last span's starts are unknown, so it is taken for full. */
export function inheritStarts(quota: QuotaCounter, [, last]: StartsRecord): void {
  const spanEnd = steadyNow() + quota.spanMs;
  // No later than a span from now, whatever the last owner's clock said.
  const steady = (time: number) => Math.min(fromSystemTime(time) - now() + steadyNow(), spanEnd);
  quota.closedUntil = last === undefined ? spanEnd : last.closedUntil && steady(last.closedUntil);
  for (const end of last?.ends ?? []) quota.starts.push(steady(end));
}
