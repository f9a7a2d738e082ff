// Keeps a server under load and trouble, and checks that it holds no more at the end, and has lost nothing.
import { parseArgs } from 'node:util';
import { measures, RULE } from './flatness.js';
import { runSoak } from './run.js';
import { lowLimits, plants } from './stage.js';

const USAGE = `Usage: npm run soak -- [--minutes N] [--plant ${Object.keys(plants).join('|')}]
--minutes: 45 by default. V8 goes on optimising rare paths for about 20, which a shorter run may take for a leak.
--plant: adds a fault, which the run must then report.`;

function readArguments() {
  try {
    const options = { minutes: { type: 'string', default: '45' }, plant: { type: 'string' } };
    const { minutes, plant } = parseArgs({ options }).values;
    if (!(minutes > 0)) throw new Error('--minutes takes a number above 0.');
    if (plant !== undefined && !Object.hasOwn(plants, plant)) throw new Error('There is no such plant.');
    return { seconds: minutes * 60, plant };
  } catch (error) {
    console.error(`${error.message}\n${USAGE}`);
    return process.exit(2);
  }
}

const inUnits = (amount, { unit }) => Number((amount / unit).toFixed(2));

function onSample(sample) {
  const parts = Object.entries(measures).map(([name, one]) => `${one.label} ${inUnits(sample[name], one)}`);
  console.error(`${Math.round(sample.seconds)} s: ${parts.join(', ')}`);
}

const { samples, verdicts, counts, rounds, failures } = await runSoak({ ...readArguments(), onSample });
const row = ({ label, middle, last, allowed, flat, ...measure }) => [
  label,
  { middle: inUnits(middle, measure), last: inUnits(last, measure), allowed: inUnits(allowed, measure), flat },
];
const { cpuMs, seconds } = samples.at(-1);

console.log(`${Math.round(seconds)} s, with the server at ${Math.round(cpuMs / seconds / 10)}% of a core.`);
console.log(`Limits set low, so that their tables fill during the warm-up: ${JSON.stringify(lowLimits)}`);
console.table(rounds);
console.log(RULE);
console.table(Object.fromEntries(verdicts.map(row)));
console.table({ messages: counts });
console.log(failures.length === 0 ? 'PASSED' : ['FAILED', ...failures].join('\n  '));
process.exitCode = failures.length === 0 ? 0 : 1;
