// The results as Markdown. A row is `{ workload, results, plain, tenth }`; a result is absent, `{ error }` or a run.
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { availableParallelism, cpus, totalmem } from 'node:os';
import { join } from 'node:path';
import { root } from '../support/processes.js';
import { orders } from './bodies.js';
import { natsProgram, redisProgram } from './servers.js';

const NONE = '–';
const SCALING_LIMIT = 1.5;
const titles = {
  reflexmq: 'ReflexMQ',
  nats: 'NATS',
  socketio: 'Socket.IO',
  bullmq: 'BullMQ',
  http: 'node:http',
  node: 'Bare Node',
};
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

const versionOf = (program) => /\d+\.\d+\.\d+/.exec(execFileSync(program, ['--version'], { encoding: 'utf8' }))[0];
const packages = (...ids) => ids.map((id) => `${id} ${versionIn(`node_modules/${id}`)}`).join(' and ');

const peerNotes = {
  nats: () =>
    `nats-server ${versionOf(natsProgram)} over WebSocket, with ${packages('@nats-io/nats-core', '@nats-io/jetstream')}. Durable work is on JetStream, which does not sync.`,
  socketio: () => `${packages('socket.io')} as a relay: WebSocket only, uncompressed, with its default parser.`,
  bullmq: () =>
    `${packages('bullmq', 'ioredis')} on Redis ${versionOf(redisProgram)} with \`appendfsync always\`, \`addBulk\` and \`removeOnComplete\`.`,
};

const groupNotes = {
  core: [
    'rpc-serial is the median round trip.',
    "idle is the growth of the server's RSS for each of 5,000 connections, and idle-next for each of 5,000 more.",
  ],
  rooms: [
    'rooms has 2,000 connections in rooms of 10, whose members publish in turn, with one transient message under way in each room.',
    "rooms-cpu is the server's CPU for each of those deliveries. Its bounds hold for both peers.",
    'room-fanout is one room of 50. ReflexMQ stores its messages, as it does those of rooms-stored; no peer does.',
  ],
  bodies: [
    'nested has 32 levels. In changing-keys no key comes twice. The json rows are lists of orders, each checked.',
  ],
  features: ['The peers run the plain case: they have no reflex, and their commits are never delayed.'],
  requests: [
    'jobs is `submit` and then `result`. The workers rows have eight that compete. A direct request has no schema.',
    'pool-mixed has three workers that take 10 ms and one that takes 100. Its plain case is the sum of each alone.',
  ],
  interfaces: [
    'In the chromium rows the peers run in the page too; in the jsonrpc, postgres and cluster rows they run the plain case.',
    "chromium-rooms has 200 connections. The cluster rows spread each room's members over three servers, whose CPU is added up.",
    "In-process CPU is all the client's. CPU leaves out PostgreSQL's own processes.",
    'The cli rows time a whole process: until it listens, or until it has printed the reply and ended.',
  ],
  latency: [
    'Each system is offered half of its own full load, on a fixed schedule. Times count from when a message was due, until its handler runs or its reply is back.',
  ],
  scale: [
    'Each of the senders is a connection with one message under way.',
    'Each of the services is a connection, and they are addressed in turn.',
    'The members are those of one room. Each of the rooms has one member, and they publish in turn.',
    'The workers compete for one queue. A quota allows 100,000 at once, and a full one 100.',
  ],
  backlog: [
    'In delivery each call is a send, and a handler takes the oldest message.',
    'A get is a send, a `get()` and an `ack()`: of the oldest, of one at priority 9, or of the newest by its id.',
  ],
};

const bullets = (lines) => lines.map((text) => `- ${text}`).join('\n');
const times = (ratio) => (Number.isNaN(ratio) ? NONE : `${ratio.toFixed(2)}×`);
const judged = (met) => (met ? 'met' : '**missed**');

/** To a peer, or else to the plain case. NaN if either was not measured. */
function ratioOf({ results, plain }, peer) {
  const other = peer ? results[peer]?.value : plain.reduce((sum, { value }) => sum + value, 0) || NaN;
  return results.reflexmq?.value / other;
}

/** Whether the row meets its `'floor'` or `'goal'`; undefined if it has none, or no ratio. */
export function meets(row, target) {
  const { [target]: bound, peers, cpuOf, lowerIsBetter } = row.workload;
  const ratios = (cpuOf ? peers : [peers[0]]).map((peer) => ratioOf(row, peer));
  if (ratios.some(Number.isNaN) || bound === undefined) return undefined;
  return ratios.every((ratio) => (lowerIsBetter ? ratio <= bound : ratio >= bound));
}

function verdict(row, target) {
  const { [target]: bound, lowerIsBetter } = row.workload;
  if (bound === undefined) return NONE;
  const met = meets(row, target);
  return `${lowerIsBetter ? '≤' : '≥'} ${bound}×${met === undefined ? '' : ` ${judged(met)}`}`;
}

const valueOf = (result, { unit }) =>
  !result ? NONE : result.error ? 'void' : `${digits.format(result.value)} ${unit}`;
const cpuOf = (result) =>
  result?.clientUs === undefined ? NONE : `${digits.format(result.serverUs)} + ${digits.format(result.clientUs)}`;

/** `columns` are pairs of a title and a function of the row. Those that no row fills are left out. */
function tableOf(columns, rows) {
  const filled = columns.filter(([, cellOf]) => rows.some((row) => cellOf(row) !== NONE));
  return table(
    filled.map(([title]) => title),
    rows.map((row) => filled.map(([, cellOf]) => cellOf(row))),
  );
}

function rates(rows) {
  const systems = Object.entries(titles);
  const plainName = ({ plain }) => (Array.isArray(plain) ? 'the sum' : plain);
  const columns = [
    ['Workload', ({ workload }) => workload.name],
    ['In flight', ({ workload }) => workload.inFlight ?? NONE],
    ['Concurrency', ({ workload }) => workload.concurrency ?? NONE],
    ...systems.map(([system, title]) => [title, ({ results, workload }) => valueOf(results[system], workload)]),
    ...systems.slice(1).map(([peer, title]) => [`To ${title}`, (row) => times(ratioOf(row, peer))]),
    ['To plain', (row) => (ratioOf(row) ? `${times(ratioOf(row))} ${plainName(row.workload)}` : NONE)],
    ['Floor', (row) => verdict(row, 'floor')],
    ['Goal', (row) => verdict(row, 'goal')],
    // A command's own process is not among those whose CPU is read.
    ...systems.map(([system, title]) => [
      `${title} CPU`,
      (row) => (row.workload.via === 'cli' ? NONE : cpuOf(row.results[system])),
    ]),
  ];
  return tableOf(columns, rows);
}

function latencies(rows) {
  const number = (value) => (value === undefined ? NONE : digits.format(value));
  const columns = [
    ['Workload', ({ workload }) => workload.name],
    ['System', ({ system }) => titles[system]],
    ['Offered', ({ result, workload }) => valueOf(result, workload)],
    ...['p50', 'p99', 'p99.9'].map((title, at) => [`${title}, µs`, ({ result }) => number(result.percentilesUs?.[at])]),
    ['Server CPU', ({ result }) => number(result.serverUs)],
  ];
  const bySystem = ({ workload, results }) =>
    Object.entries(results).map(([system, result]) => ({ workload, system, result }));
  return tableOf(columns, rows.flatMap(bySystem));
}

function scaling(rows) {
  const growth = ({ results, tenth }, costOf) => costOf(results.reflexmq) / costOf(tenth);
  const bounded = (costOf) => (row) => {
    const ratio = growth(row, costOf);
    return Number.isNaN(ratio) ? 'void' : `${times(ratio)} ${judged(ratio <= SCALING_LIMIT)}`;
  };
  const columns = [
    ['At 10 N', ({ workload }) => workload.name],
    ['CPU at N', ({ tenth }) => cpuOf(tenth)],
    ['CPU at 10 N', ({ results }) => cpuOf(results.reflexmq)],
    [`Server, ≤ ${SCALING_LIMIT}×`, bounded(({ serverUs }) => serverUs)],
    [`Server + client, ≤ ${SCALING_LIMIT}×`, bounded(({ serverUs, clientUs }) => serverUs + clientUs)],
  ];
  return tableOf(columns, rows);
}

export function report(group, rows) {
  const scaled = rows.filter(({ tenth }) => tenth);
  const tables = [group === 'latency' ? latencies(rows) : rates(rows), ...(scaled.length > 0 ? [scaling(scaled)] : [])];
  return [`## ${group}`, ...tables, bullets(groupNotes[group])].join('\n\n');
}

/** What holds for every table. */
export function method(systems, quick) {
  const bodyBytes = JSON.stringify(orders.make(123_456)).length;
  return `## Method\n\n${bullets([
    machine(),
    ...Object.keys(peerNotes).flatMap((peer) => (systems.has(peer) ? peerNotes[peer]() : [])),
    quick
      ? 'Each figure is from one short run (`--quick`): good for tuning, and not for quoting.'
      : 'Each figure is the median of three runs (five for the workers and services in scale) after a warm-up. Only ratios from one run can be compared.',
    'For every system, a run is repeated if the host of a virtual machine took over 3% of a core from it.',
    "CPU is server + client, in µs for each message (in a broadcast or a room, each delivery). Concurrency is that of ReflexMQ's receivers.",
    `Small bodies are about ${bodyBytes} bytes as JSON, and large ones 64 KiB. ReflexMQ checks them against a schema; no peer does.`,
    'Floors and goals bound the ratio to the first peer in the row, or else to the plain case.',
  ])}`;
}
