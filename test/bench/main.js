// Runs the workloads on ReflexMQ and its peers. Each group's tables go to stdout as it ends, and progress to stderr.
import { resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { chromiumProgram } from './chromium.js';
import { measureTogether } from './measure.js';
import { meets, method, report } from './report.js';
import { natsProgram, redisProgram, servers } from './servers.js';
import { groups, workloads } from './workloads.js';

function refuse(problem) {
  const list = Object.entries(groups).map(([group, names]) => `  ${group}: ${names.join(', ')}`);
  console.error(`${problem}
Usage: npm run bench -- [GROUP|WORKLOAD...] [--only SYSTEM] [--profile DIR] [--quick]
Systems: ${Object.keys(servers).join(', ')}. --only may be repeated.
${list.join('\n')}`);
  process.exit(2);
}

function readArguments() {
  const options = { only: { type: 'string', multiple: true }, profile: { type: 'string' }, quick: { type: 'boolean' } };
  try {
    return parseArgs({ options, allowPositionals: true });
  } catch (error) {
    return refuse(error.message);
  }
}

const { values, positionals } = readArguments();
const { only = Object.keys(servers), quick } = values;
const profile = values.profile && resolve(values.profile);
for (const system of only) if (!Object.hasOwn(servers, system)) refuse(`There is no system named "${system}".`);

const chosen = (positionals.length > 0 ? positionals : Object.keys(groups)).flatMap((name) => {
  if (Object.hasOwn(groups, name)) return groups[name];
  return Object.hasOwn(workloads, name) ? name : refuse(`There is no group or workload named "${name}".`);
});
const asked = Object.values(workloads).filter(({ name }) => chosen.includes(name));
const systemsOf = ({ peers }) => ['reflexmq', ...peers].filter((system) => only.includes(system));
const systems = new Set(asked.flatMap(systemsOf));
if (systems.has('nats') && !natsProgram) refuse('nats-server is not on PATH. Install it, or use --only reflexmq.');
if (systems.has('bullmq') && !redisProgram) refuse('redis-server is not on PATH. Install it, or use --only reflexmq.');
if (asked.some(({ inChromium }) => inChromium) && !chromiumProgram) refuse('chromium is not on PATH. Install it.');

const needed = new Set(asked.flatMap(({ name, plain, tenth }) => [name, plain, tenth].flat()));
const results = new Map();

/** Measures each workload once on each system, together with whatever else is needed of its stage. */
async function resultOf(system, name) {
  const key = (workload) => `${workload.name} on ${system}`;
  const workload = workloads[name];
  if (workload.cpuOf)
    return resultOf(system, workload.cpuOf).then(({ error, serverUs }) => ({ error, value: serverUs }));
  if (!results.has(key(workload))) {
    const shares = (other) =>
      other.stage === workload.stage && needed.has(other.name) && systemsOf(other).includes(system);
    const together = workload.stage ? Object.values(workloads).filter(shares) : [workload];
    console.error(
      `${process.uptime().toFixed(0).padStart(3)} s  ${together.map((one) => one.name).join(', ')} on ${system}`,
    );
    const measured = await measureTogether(system, together, { profile, quick }).catch((error) => {
      console.error(`That run is void: ${error.message}`);
      return together.map(() => ({ error }));
    });
    for (const [at, one] of together.entries()) results.set(key(one), measured[at]);
  }
  return results.get(key(workload));
}

async function rowOf(workload) {
  const row = { workload, results: {}, plain: [] };
  for (const system of systemsOf(workload))
    row.results[system] = await resultOf(system, (system !== 'reflexmq' && workload.like) || workload.name);
  if (!row.results.reflexmq) return row;
  for (const name of [workload.plain ?? []].flat()) row.plain.push(await resultOf('reflexmq', name));
  if (workload.tenth) row.tenth = await resultOf('reflexmq', workload.tenth);
  return row;
}

let missed = false;
for (const [group, names] of Object.entries(groups)) {
  const rows = [];
  for (const workload of asked) {
    if (names.includes(workload.name) && systemsOf(workload).length > 0) rows.push(await rowOf(workload));
  }
  if (rows.length > 0) console.log(`${report(group, rows)}\n`);
  missed ||= rows.some((row) => meets(row, 'floor') === false);
}
console.log(method(systems, quick));

const anyVoid = [...results.values()].some((result) => result.error);
// Not exitCode, which would wait for a server that never became ready.
process.exit(anyVoid || (missed && !quick) ? 1 : 0);
