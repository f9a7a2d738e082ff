// Sends mail through seeded faults and checks the history. The report goes to stdout, progress to stderr.
import { randomInt } from 'node:crypto';
import { cpSync, mkdtempSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { temporaryFolder } from '../support/processes.js';
import { formatMixedReport } from './mixed/report.js';
import { FAILOVER_LIMIT_MS, formatReport } from './report.js';
import { formatRoomsReport } from './rooms/report.js';
import { runChaos } from './run.js';

const USAGE = `Usage: npm run chaos -- [--seed N] [--messages N] [--faults N] [--servers 1|2|3] [--workload plain|mixed|rooms]
--servers: 1 is a lone server, 2 adds an independent spare, 3 is a cluster on PostgreSQL. Without it, 1 and then 3.
--workload: plain is guaranteed mail. On 1 or 3 servers, mixed draws features at random, and rooms publishes to
  members. Without it, all.`;
const embedded = { messages: 1e6, faults: 200 };
const defaults = {
  1: { plain: embedded, mixed: { messages: 100_000, faults: 100 }, rooms: { messages: 200_000, faults: 100 } },
  2: { plain: embedded },
  3: {
    plain: { messages: 200_000, faults: 100 },
    mixed: { messages: 40_000, faults: 60 },
    rooms: { messages: 100_000, faults: 60 },
  },
};

/** The settings of each run. */
function readArguments() {
  const text = { type: 'string' };
  try {
    const options = { seed: text, messages: text, faults: text, servers: text, workload: text };
    const { workload, ...values } = parseArgs({ options }).values;
    for (const [flag, value] of Object.entries(values)) {
      if (!/^\d+$/.test(value)) throw new Error(`--${flag} takes a whole number.`);
      values[flag] = Number(value);
    }
    const { servers, seed = randomInt(1e6), ...sizes } = values;
    return (servers === undefined ? [1, 3] : [servers]).flatMap((serverCount) => {
      if (!(serverCount in defaults)) throw new Error('--servers takes 1, 2 or 3.');
      const workloads = Object.keys(defaults[serverCount]);
      if (workload !== undefined && !workloads.includes(workload))
        throw new Error(`With that many servers, --workload takes ${workloads.join(' or ')}.`);
      return (workload === undefined ? workloads : [workload]).map((name) => {
        const { messages, faults } = { ...defaults[serverCount][name], ...sizes };
        if (messages < 100 * (faults + 1))
          throw new Error(`${faults} faults need at least ${100 * (faults + 1)} messages.`);
        return { seed: Number(seed), messages, faults, serverCount, workload: name };
      });
    });
  } catch (error) {
    console.error(`${error.message}\n${USAGE}`);
    return process.exit(2);
  }
}

for (const settings of readArguments()) {
  const folder = temporaryFolder();
  const onFault = ({ kind, side, target, ms }, index) =>
    console.error(`${index + 1}/${settings.faults} ${kind}${side ? ` (${side})` : ''} ${target}, ${ms} ms`);

  console.error(`Seed ${settings.seed}`);
  const began = performance.now();
  const report = await runChaos({ ...settings, folder, onFault });
  const format = { plain: formatReport, mixed: formatMixedReport, rooms: formatRoomsReport }[settings.workload];
  console.log(format(report, { ...settings, seconds: (performance.now() - began) / 1000 }), '\n');

  if (report.error)
    console.error(`The run was cut short, so mail that still waited counts as lost.\n${report.error.stack}`);
  if (report.error || !report.ok || report.failoversMs?.some((ms) => ms > FAILOVER_LIMIT_MS)) {
    const kept = mkdtempSync(join(tmpdir(), 'reflexmq-chaos-'));
    cpSync(folder, kept, { recursive: true });
    console.error(`The history and logs are in ${kept}`);
    process.exitCode = 1;
  }
}
