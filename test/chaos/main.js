// Sends guaranteed mail through seeded faults and checks the history. The report goes to stdout, progress to stderr.
import { randomInt } from 'node:crypto';
import { cpSync, mkdtempSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { temporaryFolder } from '../support/processes.js';
import { FAILOVER_LIMIT_MS, formatReport } from './report.js';
import { runChaos } from './run.js';

function readArguments() {
  const option = (value) => ({ type: 'string', default: String(value) });
  const options = { seed: option(randomInt(1e6)), messages: option(1e6), faults: option(200), servers: option(1) };
  try {
    const { values } = parseArgs({ options });
    for (const [flag, text] of Object.entries(values)) {
      if (!/^\d+$/.test(text)) throw new Error(`--${flag} takes a whole number.`);
    }
    const [seed, messages, faults, serverCount] = Object.keys(options).map((flag) => Number(values[flag]));
    if (serverCount !== 1 && serverCount !== 2) throw new Error('--servers takes 1 or 2.');
    if (messages < 100 * (faults + 1))
      throw new Error(`${faults} faults need at least ${100 * (faults + 1)} messages.`);
    return { seed, messages, faults, serverCount };
  } catch (error) {
    console.error(`${error.message}\nUsage: npm run chaos -- --seed N [--messages N] [--faults N] [--servers 1|2]`);
    return process.exit(2);
  }
}

const settings = readArguments();
const folder = temporaryFolder();
const onFault = ({ kind, side, target, ms }, index) =>
  console.error(`${index + 1}/${settings.faults} ${kind}${side ? ` (${side})` : ''} ${target}, ${ms} ms`);

console.error(`Seed ${settings.seed}`);
const began = performance.now();
const report = await runChaos({ ...settings, folder, onFault });
console.log(formatReport(report, { ...settings, seconds: (performance.now() - began) / 1000 }));

if (report.error)
  console.error(`The run was cut short, so mail that still waited counts as lost.\n${report.error.stack}`);
if (report.error || !report.ok || report.failoversMs.some((ms) => ms > FAILOVER_LIMIT_MS)) {
  const kept = mkdtempSync(join(tmpdir(), 'reflexmq-chaos-'));
  cpSync(folder, kept, { recursive: true });
  console.error(`The history and logs are in ${kept}`);
  process.exitCode = 1;
}
