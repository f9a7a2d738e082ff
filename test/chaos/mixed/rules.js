// What must hold for each message of a mixed run. A message is as gather.js makes it, with two additions:
// `parties`, the receivers that it is addressed to, and `firm` on each run whose acknowledgement nothing can have lost.

/** For the rounding of stored times. */
const EARLY_MS = 5;
/** Each end follows the other's clock only to within the link's delay, and a busy machine stalls a process. */
const LATE_MS = 300;

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const callsOf = ({ calls }, name) => calls.filter(({ call }) => call === name);
const successes = ({ runs }) => runs.filter(({ handled }) => handled);
const countParties = (runs) => new Set(runs.map(({ party }) => party)).size;
/** The server hands a message to get() at some time between the call and its return. */
const earliestStart = ({ askedAt, at }) => askedAt ?? at;

/** Its sender was told nothing for sure: the call failed with the outcome 'unknown', or the sender died waiting. */
const isInDoubt = ({ answer }) => answer === undefined || answer.error?.outcome === 'unknown';
const clearThatSaid = (message, value) => callsOf(message, 'clear').find(({ answer }) => answer?.value === value);
const mayBeCleared = (message) => Boolean(clearThatSaid(message, true)) || callsOf(message, 'clear').some(isInDoubt);
const redrives = (message) => callsOf(message, 'redrive').filter((call) => call.answer?.value > 0 || isInDoubt(call));

/** The copies, in groups that are accounted for apart: one for each receiver of a broadcast, or else one for all. */
function groupsOf({ sent, parties, runs, letters }) {
  if (sent.verb !== 'broadcast') return [{ owed: Math.min(sent.copies ?? 1, parties.length), runs, letters }];
  const of = (party, items) => items.filter((item) => item.party === party);
  return parties.map((party) => ({ owed: 1, runs: of(party, runs), letters: of(party, letters) }));
}

const copiesOf = (message) => sum(groupsOf(message).map(({ owed }) => owed));
/** How many copies of a group were handled or are dead letters: at most, and at least. */
const mostEnded = (group) => countParties(successes(group)) + group.letters.length;
const leastEnded = (group) => group.runs.filter(({ firm }) => firm).length + group.letters.length;

/** When one of several copies dies undelivered, the rest are not made. A redrive may take it before it is listed. */
function mayBeCutShort(message) {
  if (message.sent.copies === undefined || message.sent.ttlMs === undefined) return false;
  const listed = callsOf(message, 'deadLetters').flatMap(({ answer }) => answer?.value ?? []);
  const redriven = sum(redrives(message).map(({ answer }) => answer?.value ?? Infinity));
  return redriven > listed.length || [...listed, ...message.letters].some(({ attempts }) => attempts === 0);
}

/** Stored mail is not delivered before its commit, so a run shows that it was accepted, as a confirmation does. */
function isShort(message) {
  const { sent, confirmed, resolved, runs, letters } = message;
  if (sent.verb === 'request' || !(confirmed || resolved || runs.length + letters.length > 0)) return false;
  return groupsOf(message).some((group) => mostEnded(group) < (mayBeCutShort(message) ? 1 : group.owed));
}

/** Each failure that the sender was told of, as `{ code, outcome, at }`. */
function failuresTold(message) {
  const results = callsOf(message, 'result').flatMap(({ answer }) => (answer?.error ? [[answer.error, answer]] : []));
  // A store that cannot be read fails the call, and says nothing of the job.
  const ofJob = results.filter(([{ code }]) => code !== 'STORE_FAILED');
  const notices = message.notices.map((notice) => [notice.reason, notice]);
  return [...ofJob, ...notices].map(([failure, { at }]) => ({ ...failure, at })).concat(message.refused ?? []);
}

function repliesTold(message) {
  const answers = callsOf(message, 'result').flatMap(({ answer }) => (answer && !answer.error ? [answer] : []));
  const { sent, resolved } = message;
  return sent.verb === 'request' && resolved ? [{ ...resolved, value: resolved.reply }] : answers;
}

/** The sender heard that it had failed, yet it is no dead letter, and nobody took it from there. */
const failuresWithoutLetter = (message) =>
  message.confirmed && message.letters.length + redrives(message).length === 0
    ? failuresTold(message).filter(({ code }) => code !== 'CLEARED')
    : [];

/**
 * Each says whether a message breaks it. `living` has the sender processes that were never killed, and `isUpset(at)`
 * says whether a server or a sender's link failed at about that time.
 */
export const rules = {
  lost: (message) => isShort(message) && !mayBeCleared(message) && !clearThatSaid(message, false),

  falseClear: (message) => isShort(message) && Boolean(clearThatSaid(message, false)),

  endedTwice: (message) => groupsOf(message).some((group) => leastEnded(group) > group.owed),

  clearedNothing: (message) =>
    Boolean(clearThatSaid(message, true)) && groupsOf(message).every((group) => leastEnded(group) >= group.owed),

  // Of several copies, those that receivers hold go on, through their retries.
  startedAfterClear(message) {
    const clear = clearThatSaid(message, true);
    return (
      Boolean(clear) && copiesOf(message) === 1 && message.runs.some((run) => earliestStart(run) > clear.answer.at)
    );
  },

  ranThoughRefused(message) {
    const isRefusal = ({ code, outcome }) => outcome === 'refused' && code !== 'CLEARED';
    const hasRun = (group) =>
      successes(group).length > 0 && group.letters.filter(({ reason }) => isRefusal(reason)).length >= group.owed;
    if (groupsOf(message).some(hasRun)) return true;
    const redrivenAt = Math.min(...redrives(message).map(({ at }) => at));
    const ranUnasked = successes(message).some(({ at }) => at < redrivenAt);
    return copiesOf(message) === 1 && ranUnasked && failuresTold(message).some(isRefusal);
  },

  falseSuccess(message) {
    const { sent, resolved, job, letters } = message;
    const doneBy = (at) => successes(message).filter(({ handled }) => handled.at <= at);
    // Copies whose mailbox was full are left out of an `until`, but never all of them.
    const awaited = Math.max(1, copiesOf(message) - (resolved?.overflowed ?? 0));
    if (sent.until === 'processed' && resolved && countParties(doneBy(resolved.at)) < awaited) return true;
    if (job?.state === 'done' && (successes(message).length === 0 || letters.length > 0)) return true;
    return repliesTold(message).some(({ value, at }) => !doneBy(at).some(({ run }) => run === value));
  },

  falseFailure(message, { isUpset }) {
    const { job, letters } = message;
    if (job?.error && letters.length === 0 && !(job.error.code === 'CLEARED' && mayBeCleared(message))) return true;
    if (failuresTold(message).some(({ code }) => code === 'CLEARED') && !mayBeCleared(message)) return true;
    return failuresWithoutLetter(message).some(({ outcome, at }) => outcome !== 'unknown' || !isUpset(at));
  },

  falseHandlerFailed(message) {
    const failures = [...failuresTold(message), ...message.letters.map(({ reason }) => reason)];
    const threwBy = (at) => message.runs.some(({ threw }) => threw?.at <= at);
    return failures.some(({ code, at = Infinity }) => code === 'HANDLER_FAILED' && !threwBy(at));
  },

  early: ({ sent, runs }) => runs.some(({ at }) => at < sent.at + (sent.delayMs ?? 0) - EARLY_MS),

  // A redrive lifts the limit.
  startedExpired(message) {
    const { sent, called, runs } = message;
    if (called === undefined) return false;
    const expiresAt = called.at + (sent.ttlMs ?? sent.timeoutMs) + LATE_MS;
    return runs.some((run) => earliestStart(run) > expiresAt && !redrives(message).some(({ at }) => at < run.at));
  },

  unanswered: ({ sent, confirmed, resolved, refused, calls }, { living }) =>
    [{ ...sent, answer: confirmed ?? resolved ?? refused }, ...calls].some(
      ({ process, answer }) => living.has(process) && answer === undefined,
    ),

  untold: ({ sent, letters, notices }, { living }) =>
    living.has(sent.process) && letters.length > 0 && notices.length === 0,
};

/** What the manual allows next to a fault. Each is asked only of a message that breaks no rule. */
export const overlaps = {
  deadAndHandled: (message) =>
    groupsOf(message).some((group) => group.letters.length > 0 && mostEnded(group) > group.owed) ||
    (successes(message).length > 0 && failuresWithoutLetter(message).length > 0),

  clearedAndHandled: (message) =>
    Boolean(clearThatSaid(message, true)) && groupsOf(message).every((group) => mostEnded(group) >= group.owed),

  clearInDoubt: (message) => isShort(message) && !clearThatSaid(message, true),

  repeated: (message) => successes(message).length > copiesOf(message),
};

/** How a message ended, and what it met on the way: a run in which these are rare proves little. */
export const endings = {
  handled: (message) => successes(message).length > 0,
  cleared: (message) => Boolean(clearThatSaid(message, true)),
  'too late to clear': (message) => Boolean(clearThatSaid(message, false)),
  dead: ({ letters }) => letters.length > 0,
  redriven: (message) => redrives(message).length > 0,
};
