// Judges `copies` and quotas. Delivery is at least once: when a receiver's link or a partition's owner goes, the server
// takes the copy back and hands it out again, and cannot stop a handler that has it already. So a limit binds what the
// server still counts on, and `overruns` counts what handlers saw besides.
import { cluster } from './cast.js';

export function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) if (!groups.get(keyOf(item))?.push(item)) groups.set(keyOf(item), [item]);
  return groups;
}

/** For each run, how many were running once it had started. */
function crowding(runs) {
  let running = [];
  return runs
    .toSorted((a, b) => a.at - b.at)
    .map((run) => {
      running = [...running.filter(({ until }) => until > run.at), run];
      return { run, count: running.length };
    });
}

/**
 * A run counts from the last time that its message was handed out, if that was to its process. The server's own
 * count covers at least that span, since it never took that delivery back.
 */
function judgeQuota(event, runs, lastHanded) {
  const { concurrency } = cluster.quotas[event];
  const counted = runs.flatMap((run) => {
    const handed = lastHanded.get(run.id);
    return handed.to === run.process && handed.at < run.until ? [{ ...run, at: Math.max(run.at, handed.at) }] : [];
  });
  const isOver = ({ count }) => count > concurrency;
  const seen = crowding(runs);
  return {
    exceeded: crowding(counted)
      .filter(isOver)
      .map(({ run, count }) => `${count} of "${event}" with ${run.sender}#${run.n} in ${run.process}`),
    overrun: {
      of: runs.length,
      judged: counted.length,
      over: seen.filter(isOver).length,
      most: seen.reduce((most, { count }) => Math.max(most, count), 0),
    },
  };
}

/**
 * The acknowledgements that must be on disk. All votes share a partition, whose commits are in order, so that is any
 * that came before the sending of a vote which the same owner went on to store.
 */
function durableAcknowledgements(ofType) {
  const sentAt = new Map(ofType('sent').map(({ process, n, at }) => [`${process}#${n}`, at]));
  const latestFirst = ['acknowledged', 'stored', 'took'].flatMap(ofType).sort((a, b) => b.at - a.at);
  const durableUpTo = new Map();
  return latestFirst.filter(({ type, at, process, owner, sender, n }) => {
    const upTo = durableUpTo.get(process) ?? -Infinity;
    if (type === 'took') durableUpTo.delete(owner);
    if (type === 'stored') durableUpTo.set(process, Math.max(upTo, sentAt.get(`${sender}#${n}`)));
    return type === 'acknowledged' && at < upTo;
  });
}

/** `copies` is exceeded if more than that many acknowledgements have reached the disk. */
function judgeCopies(runs, ofType) {
  const safe = groupBy(durableAcknowledgements(ofType), ({ id }) => id);
  const takers = [...groupBy(runs, ({ id }) => id).values()].map((all) => new Set(all.map(({ party }) => party)).size);
  return {
    exceeded: [...safe].filter(([, all]) => all.length > cluster.copies).map(([id, all]) => `${all.length} of ${id}`),
    overrun: {
      of: takers.length,
      judged: [...safe.values()].filter(({ length }) => length >= cluster.copies).length,
      over: takers.filter((count) => count > cluster.copies).length,
      most: takers.reduce((most, count) => Math.max(most, count), 0),
    },
  };
}

/** In `overruns`, `over` and `most` are as handlers saw them, and `judged` is how many the rule itself could bind. */
export function checkLimits(records) {
  const byType = groupBy(records, ({ type }) => type);
  const ofType = (type) => byType.get(type) ?? [];
  const runs = groupBy(ofType('handled'), ({ event }) => event);
  const handings = ofType('handed').toSorted((a, b) => a.at - b.at);
  const lastHanded = new Map(handings.map((handed) => [handed.id, handed]));
  const copies = judgeCopies(runs.get('vote') ?? [], ofType);
  const quotas = Object.keys(cluster.quotas).map((event) => [
    event,
    judgeQuota(event, runs.get(event) ?? [], lastHanded),
  ]);
  return {
    violations: { copiesExceeded: copies.exceeded, quotaExceeded: quotas.flatMap(([, { exceeded }]) => exceeded) },
    overruns: { vote: copies.overrun, ...Object.fromEntries(quotas.map(([event, { overrun }]) => [event, overrun])) },
  };
}
