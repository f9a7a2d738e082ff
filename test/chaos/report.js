// The checker's report as Markdown.
import { cluster } from './cast.js';

export const FAILOVER_LIMIT_MS = 1000;
const EXAMPLES = 5;
const WORKLOADS = { plain: '', mixed: 'mixed features, ', rooms: 'rooms, ' };
const LAYOUTS = { 1: 'one server', 2: 'two servers', 3: 'three servers on PostgreSQL' };

export const whole = (number) => Math.round(number).toLocaleString('en');

export function breakdown(counts) {
  const parts = Object.entries(counts).map(([name, count]) => `${whole(count)} ${name}`);
  return parts.join(', ') || '0';
}

export function found(ids) {
  return ids.length === 0 ? '0' : `**${whole(ids.length)}**, such as ${ids.slice(0, EXAMPLES).join('; ')}`;
}

function failovers(times) {
  if (times.length === 0) return 'not measured';
  const sorted = times.toSorted((a, b) => a - b);
  const verdict = sorted.at(-1) <= FAILOVER_LIMIT_MS ? 'met' : '**missed**';
  const spread = `median ${whole(sorted[sorted.length >> 1])} ms, worst ${whole(sorted.at(-1))} ms of ${times.length}`;
  return `${spread}; ≤ ${whole(FAILOVER_LIMIT_MS)} ms ${verdict}`;
}

function clusterRows({ violations, overruns, lapses }) {
  const seen = ({ over, of, most }) => `${whole(over)} of ${whole(of)}, and ${most} at most`;
  const { vote, report, render } = overruns;
  return [
    ['Leases that lapsed', whole(lapses)],
    [`More than \`copies\` acknowledged, of ${whole(vote.judged)} messages`, found(violations.copiesExceeded)],
    [`Quota exceeded, of ${whole(report.judged + render.judged)} runs`, found(violations.quotaExceeded)],
    [`Allowed: run by more than ${cluster.copies} receivers, as a copy was taken back`, seen(vote)],
    [
      `Allowed: over a named quota of ${cluster.quotas.report.concurrency}, with runs that were taken back`,
      seen(report),
    ],
    [
      `Allowed: over a spanning quota of ${cluster.quotas.render.concurrency}, with runs that were taken back`,
      seen(render),
    ],
  ];
}

export function table({ seed, serverCount, workload, seconds }, rows) {
  const title = `Seed ${seed}, ${WORKLOADS[workload]}${LAYOUTS[serverCount]}, ${whole(seconds)} s`;
  return [[title, 'Result'], ['---', '---'], ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n');
}

export function formatReport(report, run) {
  const { serverCount } = run;
  const { violations, repeats, reorderings } = report;
  const acrossServers = [
    ['Allowed: repeats across servers', whole(repeats.acrossServers)],
    ['Allowed: reorderings across servers', whole(reorderings.acrossServers)],
    ['From killing main to new mail handled through the spare', failovers(report.failoversMs)],
  ];
  return table(run, [
    ['Faults', breakdown(report.faults)],
    ['Messages', breakdown({ sent: report.sent, confirmed: report.confirmed, 'handler runs': report.handled })],
    ['Sends that failed', breakdown(report.refused)],
    ['Confirmed and lost', found(violations.lost)],
    ['Handled twice by one living receiver', found(violations.handledTwice)],
    ['Out of order where order is promised', found(violations.outOfOrder)],
    ['Handled but never sent', found(violations.neverSent)],
    ['Allowed: repeats across receiver restarts', whole(repeats.acrossRestarts)],
    ['Allowed: repeats across competing workers', whole(repeats.acrossWorkers)],
    ['Allowed: reorderings across receiver restarts', whole(reorderings.acrossRestarts)],
    ['Allowed: retries that were overtaken', whole(reorderings.retried)],
    ['Allowed: mail returned by a competing worker and overtaken', whole(reorderings.returned)],
    ...(serverCount === 2 ? acrossServers : []),
    ...(serverCount === 3 ? clusterRows(report) : []),
    ...(report.deadLetters ?? []).map(({ server, id, reason }) => [
      `Dead letter ${id} on ${server}`,
      JSON.stringify(reason),
    ]),
  ]);
}
