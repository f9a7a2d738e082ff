// Judges the history of a mixed run: each confirmed copy ends in one way, and every answer is true. Pure.
import { senders } from '../cast.js';
import { countFaults, tally } from '../checker.js';
import { findUpsets, SLACK_MS } from '../order.js';
import { events, quota, TIMEOUT_MS } from './cast.js';
import { gather } from './gather.js';
import { endings, overlaps, rules } from './rules.js';

const OPTIONS = ['copies', 'ttlMs', 'delayMs', 'orderKey', 'sticky', 'until'];

const mapValues = (object, map) => Object.fromEntries(Object.entries(object).map(([key, value]) => [key, map(value)]));

/** Returns a test of whether a server failed, or a link of these parties, during a span of time or just after it. */
function upsetTest(records, parties) {
  const upsets = findUpsets(records, new Set(parties));
  return (from, to = from) => upsets.some(([began, ended]) => began <= to + SLACK_MS && ended >= from);
}

/** The server's timer also covers the way to the handler and back, so only half of it is safe. */
const isFirm = ({ at, handled }, isUpset) =>
  handled !== undefined && !handled.aborted && handled.at - at < TIMEOUT_MS / 2 && !isUpset(at, handled.at);

function featuresOf({ sent }) {
  const { pulled, limited } = events[sent.event];
  const options = OPTIONS.filter((option) => sent[option] !== undefined);
  return [sent.verb, ...options, ...(pulled ? ['get'] : []), ...(limited ? ['quota'] : [])];
}

function checkLeftovers({ queues = [], places = quota } = {}) {
  const describe = ({ to, event, waiting, running, delayed }) =>
    `${waiting + running + delayed} of "${event}" for ${JSON.stringify(to)}`;
  return {
    leftWaiting: queues.map(describe),
    quotaLeaked: ['capacity', 'concurrency']
      .filter((kind) => places[kind] !== quota[kind])
      .map((kind) => `${places[kind]} free of a ${kind} of ${quota[kind]}`),
  };
}

/** `violations` lists what the manual forbids, and `overlaps` counts what it allows. */
export function checkMixed(records, { cast: { receivers } }) {
  const { messages, audit } = gather(records);
  const upsetOf = new Map(receivers.map(({ party }) => [party, upsetTest(records, [party])]));
  for (const message of messages) {
    const { to } = message.sent;
    message.parties = receivers.filter(({ name }) => typeof to !== 'string' || name === to).map(({ party }) => party);
    for (const run of message.runs) run.firm = isFirm(run, upsetOf.get(run.party));
  }

  const isUpset = upsetTest(
    records,
    senders.map(({ party }) => party),
  );
  const context = { living: new Set(audit?.senders), isUpset };
  const broken = mapValues(rules, (breaks) => messages.filter((message) => breaks(message, context)));
  const violations = { ...mapValues(broken, (all) => all.map(({ name }) => name)), ...checkLeftovers(audit) };
  const faulty = new Set(Object.values(broken).flat());
  const sound = messages.filter((message) => !faulty.has(message));
  const succeeded = messages.filter(({ confirmed, resolved }) => confirmed ?? resolved);
  return {
    ok: Object.values(violations).every((found) => found.length === 0),
    sent: messages.length,
    confirmed: succeeded.length,
    runs: messages.reduce((count, { runs }) => count + runs.length, 0),
    faults: countFaults(records),
    features: tally(succeeded.flatMap(featuresOf)),
    refused: tally(messages.flatMap(({ refused }) => refused?.code ?? [])),
    endings: mapValues(endings, (test) => messages.filter(test).length),
    deadLetters: tally((audit?.letters ?? []).map(({ reason }) => reason.code)),
    violations,
    overlaps: mapValues(overlaps, (test) => sound.filter(test).length),
  };
}
