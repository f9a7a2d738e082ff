// The report of a mixed run as Markdown.
import { breakdown, found, table, whole } from '../report.js';

const VIOLATIONS = {
  lost: 'A copy neither handled, cleared nor dead',
  falseClear: 'The same, after `clear()` said `false`',
  endedTwice: 'A copy ended twice, with no fault or timeout near',
  clearedNothing: '`clear()` said `true`, and every copy ended otherwise',
  startedAfterClear: 'Started after `clear()` said `true`',
  ranThoughRefused: "Handled, though it failed with the outcome `'refused'`",
  falseSuccess: 'A success or reply that no handler gave',
  falseFailure: 'A failure that did not happen',
  falseHandlerFailed: '`HANDLER_FAILED` though no handler failed',
  early: 'Started before its delay was over',
  startedExpired: 'Started after it had expired',
  unanswered: 'A call that never ended',
  untold: 'A dead letter that its sender never heard of',
  leftWaiting: 'Queues with mail left at the end',
  quotaLeaked: 'Quota places miscounted at the end',
};

const OVERLAPS = {
  deadAndHandled: "Allowed: failed with the outcome `'unknown'`, and also handled",
  clearedAndHandled: 'Allowed: cleared, and an attempt from before a fault finished',
  clearInDoubt: "Allowed: withdrawn by a `clear()` whose outcome was `'unknown'`, or whose caller was killed",
  repeated: 'Allowed: handled again after a fault or timeout',
};

export function formatMixedReport(report, run) {
  return table(run, [
    ['Faults', breakdown(report.faults)],
    ['Messages', breakdown({ sent: report.sent, confirmed: report.confirmed, 'handler runs': report.runs })],
    ['Confirmed, by feature', breakdown(report.features)],
    ['Calls that failed', breakdown(report.refused)],
    ['Ends', breakdown(report.endings)],
    ['Dead letters at the end', breakdown(report.deadLetters)],
    ...Object.entries(report.violations).map(([rule, names]) => [VIOLATIONS[rule], found(names)]),
    ...Object.entries(report.overlaps).map(([overlap, count]) => [OVERLAPS[overlap], whole(count)]),
  ]);
}
