// Checks a partition against its own copies: every count, and that no mail waits which a consumer could take.
import { Lease, Reservation } from '../../dist/server/core/model/copy.js';
import { findMiscounts } from './counts.js';
import { findStranded } from './stranded.js';

const MAX_PROBLEMS = 10;

/** What is wrong, in sentences. It changes nothing, and may run between any two tasks. */
export function audit(core) {
  const census = takeCensus(core);
  const problems = [];
  for (const find of [findMiscounts, findStranded])
    for (const problem of find(core, census)) if (problems.push(problem) === MAX_PROBLEMS) return problems;
  return problems;
}

/** The mail in memory is found through its senders' lanes, and so by nothing that dispatch keeps. See also pages.js. */
function takeCensus({ lanes, runs }) {
  const messages = [...lanes.byOrigin.values()].flatMap((lane) => lane.messages);
  const copies = messages.flatMap((message) => message.copies());
  const waiting = copies.filter(({ state }) => typeof state === 'string');
  const running = copies.filter(({ state }) => state instanceof Reservation);
  const open = [...waiting, ...running];
  const leased = running.filter(({ state }) => state instanceof Lease);
  const paged = [...runs.byId.values()];
  const markers = paged.flatMap(({ marker }) => marker ?? []);
  return {
    paged,
    pagedAt: groupBy(markers, ({ queue }) => queue.address),
    messages,
    open,
    waiting,
    running,
    dead: copies.length - open.length,
    queued: groupBy(
      [
        ...waiting.filter(({ state }) => state === 'queued'),
        ...markers.filter(({ run }) => run.record.kind === 'queued'),
      ],
      ({ queue }) => queue,
    ),
    leases: groupBy(leased, ({ state }) => state.consumer),
    openAt: groupBy(open, ({ queue }) => queue.address),
  };
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}
