// Judges a history (see history.js) by the rules of delivery. Pure: records in, report out.
import { cluster, receivers } from './cast.js';
import { checkLimits } from './limits.js';
import { OrderChecker } from './order.js';

const idOf = ({ sent }) => `${sent.process}#${sent.n}`;
const isBroadcast = ({ sent }) => sent.event === 'notice';
const isForSeveral = (message) => isBroadcast(message) || message.sent.event === 'vote';
function labelOf({ kind, side, part }) {
  if (kind === 'restart') return `${side} database restart`;
  return part === undefined ? kind : `${part} ${kind}`;
}
export const tally = (words) => words.reduce((counts, word) => ({ ...counts, [word]: (counts[word] ?? 0) + 1 }), {});

export const countFaults = (records) => tally(records.filter(({ type }) => type === 'fault').map(labelOf));

/** Joins the records of each message into `{ sent, confirmed, starts }`. */
function gather(records) {
  const bySender = new Map();
  const find = (sender, n) => bySender.get(sender)?.[n];
  for (const record of records) {
    if (record.type !== 'sent') continue;
    if (!bySender.has(record.process)) bySender.set(record.process, []);
    bySender.get(record.process)[record.n] = { sent: record, confirmed: undefined, starts: [] };
  }
  const starts = records.filter(({ type }) => type === 'handled').sort((a, b) => a.at - b.at);
  for (const start of starts) find(start.sender, start.n)?.starts.push(start);
  for (const record of records) if (record.type === 'confirmed') find(record.process, record.n).confirmed = record;
  return { messages: [...bySender.values()].flat(), starts, find };
}

function owedOf(message, { serverCount, clustered }) {
  if (!isBroadcast(message)) return cluster.copies;
  // One store knows every receiver from the outset. A spare knows only those that have been there.
  return clustered || serverCount === 1 ? receivers.length : message.confirmed.copies;
}

function lostAmong(messages, layout) {
  const isLost = (message) => {
    if (!message.confirmed) return false;
    if (!isForSeveral(message)) return message.starts.length === 0;
    return new Set(message.starts.map(({ party }) => party)).size < owedOf(message, layout);
  };
  return messages.filter(isLost).map(idOf);
}

/** The ids of confirmed messages that have not been handled by everyone they were owed to. */
export const findLost = (records, layout) => lostAmong(gather(records).messages, layout);

/** `violations` lists what the rules forbid. `repeats` and `reorderings` count what they allow. */
export function check(records, layout) {
  const { messages, starts, find } = gather(records);
  const limits = layout.clustered ? checkLimits(records) : undefined;
  const violations = {
    lost: lostAmong(messages, layout),
    handledTwice: [],
    outOfOrder: [],
    neverSent: [],
    ...limits?.violations,
  };
  const repeats = { acrossServers: 0, acrossRestarts: 0, acrossWorkers: 0 };
  const reorderings = { acrossServers: 0, acrossRestarts: 0, retried: 0, returned: 0 };
  const order = new OrderChecker(records);

  for (const start of starts) {
    const message = find(start.sender, start.n);
    const violate = (rule) =>
      violations[rule].push(`${start.sender}#${start.n} in ${start.process} by ${start.server}`);
    if (!message) {
      violate('neverSent');
      continue;
    }
    const earlier = message.starts
      .slice(0, message.starts.indexOf(start))
      .filter(({ party }) => !isForSeveral(message) || party === start.party);
    const sameServer = earlier.filter(({ server }) => server === start.server);

    if (sameServer.some(({ process }) => process === start.process)) violate('handledTwice');
    else if (sameServer.some(({ party }) => party === start.party)) repeats.acrossRestarts++;
    else if (sameServer.length > 0) repeats.acrossWorkers++;
    else if (earlier.length > 0) repeats.acrossServers++;

    const lateness = order.judge(message.sent, start, earlier);
    if (lateness === 'forbidden') violate('outOfOrder');
    else if (lateness) reorderings[lateness]++;
  }

  const faults = records.filter(({ type }) => type === 'fault');
  const failoverMs = ({ at: killedAt, until }) => {
    const isNewMail = ({ sender, n }) => find(sender, n)?.sent.at >= killedAt;
    const first = starts.find((start) => start.server === 'spare' && start.at <= until && isNewMail(start));
    return first ? first.at - killedAt : Infinity;
  };
  return {
    ok: Object.values(violations).every((found) => found.length === 0),
    sent: messages.length,
    confirmed: messages.filter(({ confirmed }) => confirmed).length,
    handled: starts.length,
    refused: tally(records.filter(({ type }) => type === 'refused').map(({ code }) => code)),
    faults: countFaults(records),
    violations,
    repeats,
    reorderings,
    overruns: limits?.overruns,
    lapses: records.filter(({ type }) => type === 'lapse').length,
    failoversMs: faults.filter(({ timed }) => timed).map(failoverMs),
  };
}
