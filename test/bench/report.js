// The results as Markdown. A row is `{ workload, reflexmq, nats }`; a result is absent, `{ error }` or a run.
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { availableParallelism, cpus, totalmem } from 'node:os';
import { join } from 'node:path';
import { root } from '../support/processes.js';
import { orders } from './bodies.js';
import { natsProgram } from './servers.js';

const NONE = '–';
const digits = new Intl.NumberFormat('en', { maximumSignificantDigits: 3 });
const line = (cells) => `| ${cells.join(' | ')} |`;
const versionIn = (folder) => JSON.parse(readFileSync(join(root, folder, 'package.json'), 'utf8')).version;

export const table = (heading, rows) => [heading, heading.map(() => '---'), ...rows].map(line).join('\n');

export function machine() {
  const model = cpus()[0]?.model ?? 'unknown';
  const cores = `${availableParallelism()} ${process.arch} cores${model === 'unknown' ? '' : ` (${model})`}`;
  const memory = `${Math.round(totalmem() / 2 ** 30)} GiB`;
  return `ReflexMQ ${versionIn('.')}, Node ${process.versions.node}, ${process.platform}, ${cores}, ${memory}.`;
}

function natsVersions() {
  const server = execFileSync(natsProgram, ['--version'], { encoding: 'utf8' }).trim().replace(': v', ' ');
  const clients = ['@nats-io/nats-core', '@nats-io/jetstream'].map((id) => `${id} ${versionIn(`node_modules/${id}`)}`);
  return `${server} over WebSocket, with ${clients.join(' and ')}.`;
}

function ratioOf({ reflexmq, nats }) {
  return reflexmq?.value === undefined || nats?.value === undefined ? undefined : reflexmq.value / nats.value;
}

/** Whether the row meets its `'floor'` or `'goal'`; undefined if it has none, or no ratio. */
export function meets(row, target) {
  const ratio = ratioOf(row);
  const bound = row.workload[target];
  if (ratio === undefined || bound === undefined) return undefined;
  return row.workload.lowerIsBetter ? ratio <= bound : ratio >= bound;
}

function cellsOf(row) {
  const { workload } = row;
  const results = [row.reflexmq, row.nats];
  const value = (result) =>
    !result ? NONE : result.error ? 'void' : `${digits.format(result.value)} ${workload.unit}`;
  const cpu = (result) =>
    result?.clientUs === undefined ? NONE : `${digits.format(result.serverUs)} + ${digits.format(result.clientUs)}`;
  const verdict = (target) => {
    if (workload[target] === undefined) return NONE;
    const met = meets(row, target);
    const bound = `${workload.lowerIsBetter ? '≤' : '≥'} ${workload[target]}×`;
    return met === undefined ? bound : `${bound} ${met ? 'met' : '**missed**'}`;
  };
  const ratio = ratioOf(row);
  return [
    workload.name,
    workload.inFlight ?? NONE,
    workload.concurrency ?? NONE,
    ...results.map(value),
    ratio === undefined ? NONE : `${ratio.toFixed(2)}×`,
    verdict('floor'),
    verdict('goal'),
    ...results.map(cpu),
  ];
}

export function report(rows) {
  const heading = ['Workload', 'In flight', 'Concurrency', 'ReflexMQ', 'NATS', 'Ratio', 'Floor', 'Goal'];
  const bodyBytes = JSON.stringify(orders.make(123_456)).length;
  return `${table([...heading, 'ReflexMQ CPU', 'NATS CPU'], rows.map(cellsOf))}

- ${machine()}${rows.some((row) => row.nats) ? `\n- ${natsVersions()}` : ''}
- Each figure is the median of three runs after a warm-up. Only ratios from one table can be compared.
- CPU is server + client, in µs for each message (in fanout, each delivery). Concurrency is that of ReflexMQ's receivers.
- Bodies are about ${bodyBytes} bytes as JSON (in large, 64 KiB). ReflexMQ checks them against a schema; NATS does not.
- In durable, ReflexMQ syncs before it confirms; JetStream does not, and its commits are never delayed.
- rpc-serial is the median round trip. idle is the growth of the server's RSS for each of 5,000 connections.`;
}
