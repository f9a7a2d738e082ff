// Runs the workloads on ReflexMQ and NATS. The table goes to stdout, and progress to stderr.
import { resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { measure } from './measure.js';
import { meets, report } from './report.js';
import { natsProgram, servers } from './servers.js';
import { workloads } from './workloads.js';

function refuse(problem) {
  console.error(`${problem}
Usage: npm run bench -- [WORKLOAD...] [--only reflexmq|nats] [--profile DIR]
Workloads: ${Object.keys(workloads).join(', ')}`);
  process.exit(2);
}

function readArguments() {
  try {
    return parseArgs({ options: { only: { type: 'string' }, profile: { type: 'string' } }, allowPositionals: true });
  } catch (error) {
    return refuse(error.message);
  }
}

const { values, positionals } = readArguments();
const names = positionals.length > 0 ? positionals : Object.keys(workloads);
const systems = values.only === undefined ? Object.keys(servers) : [values.only];
const profile = values.profile && resolve(values.profile);
for (const name of names) if (!Object.hasOwn(workloads, name)) refuse(`There is no workload named "${name}".`);
for (const system of systems) if (!Object.hasOwn(servers, system)) refuse(`There is no system named "${system}".`);
if (systems.includes('nats') && !natsProgram) refuse('nats-server is not on PATH. Install it, or use --only reflexmq.');

const results = new Map();

async function resultOf(system, name) {
  const label = `${name} on ${system}`;
  if (results.has(label)) return results.get(label);
  console.error(label);
  const result = await measure(system, workloads[name], profile).catch((error) => ({ error }));
  if (result.error) console.error(`${label} is void: ${result.error.message}`);
  results.set(label, result);
  return result;
}

const rows = [];
for (const name of names) {
  const row = { workload: workloads[name] };
  for (const system of systems) row[system] = await resultOf(system, (system === 'nats' && row.workload.like) || name);
  rows.push(row);
}

console.log(report(rows));
const anyVoid = [...results.values()].some((result) => result.error);
// Not exitCode, which would wait for a server that never became ready.
process.exit(anyVoid || rows.some((row) => meets(row, 'floor') === false) ? 1 : 0);
