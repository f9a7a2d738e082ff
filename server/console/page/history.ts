import { useMemo, useRef } from 'preact/hooks';
import type { ServerStatus, Totals } from '../../../sdk/index.js';

const KEPT_SECONDS = 300;
/** A status comes every second, unless the tab is hidden or the server does not answer. */
const GAP_SECONDS = 2.5;

/** `rates` are per second. `at` is in seconds since 1970. One without a status stands for a gap. */
export interface Point {
  at: number;
  status?: ServerStatus;
  rates?: Totals;
}

/** The statuses since the page was opened, up to five minutes of them. */
export function useHistory(status: ServerStatus | undefined): readonly Point[] {
  const points = useRef<readonly Point[]>([]);
  return useMemo(() => {
    if (status === undefined) return points.current;
    const at = Date.now() / 1000;
    const kept = points.current.filter((point) => point.at > at - KEPT_SECONDS && point.at < at);
    const last = kept.at(-1);
    if (last === undefined) return (points.current = [{ at, status }]);
    const follows = at - last.at < GAP_SECONDS && isSameRun(last.status!, status);
    const added = follows
      ? [{ at, status, rates: ratesBetween(last.status!, status) }]
      : [{ at: (last.at + at) / 2 }, { at, status }];
    return (points.current = [...kept, ...added]);
  }, [status]);
}

/** After a restart or a change of servers, the totals are no longer the same ones. */
function isSameRun(before: ServerStatus, after: ServerStatus): boolean {
  return before.servers === after.servers && before.name === after.name && after.uptimeMs > before.uptimeMs;
}

function ratesBetween(before: ServerStatus, after: ServerStatus): Totals {
  const seconds = (after.uptimeMs - before.uptimeMs) / 1000;
  const rates = { ...after.totals };
  for (const key of Object.keys(rates) as (keyof Totals)[])
    rates[key] = Math.max(0, rates[key] - before.totals[key]) / seconds;
  return rates;
}
