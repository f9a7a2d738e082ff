// The report of a run with rooms as Markdown.
import { breakdown, found, table, whole } from '../report.js';

const VIOLATIONS = {
  lost: 'Confirmed, and a member never got that far',
  silentGap: 'Passed over by a member that was not told',
  needlessGap: 'A gap told though nothing had expired',
  repeated: 'Shown twice to one member',
  outOfOrder: "Out of the room's or its sender's order",
  disagreed: 'Two messages at one position, or one at two',
  neverSent: 'Shown, but refused or never sent',
};

export function formatRoomsReport(report, run) {
  return table(run, [
    ['Faults', breakdown(report.faults)],
    ['Messages', breakdown({ sent: report.sent, confirmed: report.confirmed, 'shown to members': report.handled })],
    ['Publications that failed', breakdown(report.refused)],
    ...Object.entries(report.violations).map(([rule, names]) => [VIOLATIONS[rule], found(names)]),
    ['Allowed: gaps that were told, in the room that keeps little', whole(report.gaps)],
  ]);
}
