// What a large backlog costs: node test/bench/backlog.js [--messages N], after npm run build.
import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { connect } from 'reflexmq';
import { ask, startServer, temporaryFolder } from '../support/processes.js';
import { abandon, median } from './driver.js';
import { machine, table } from './report.js';

const IN_FLIGHT = 256;
const STALL_MS = 30_000;
const targets = { heapMB: 300, restartSeconds: 5, rateRatio: 0.7 };

const { values } = parseArgs({ options: { messages: { type: 'string', default: '1000000' } } });
const messages = Number(values.messages);
if (!Number.isInteger(messages) || messages < 100) abandon('--messages takes a whole number of at least 100.');
const sampleSize = Math.ceil(messages / 20);

const texts = Array.from({ length: 1009 }, () => randomBytes(500).toString('hex'));
const schema = {
  type: 'object',
  properties: { id: { type: 'integer' }, text: { type: 'string' } },
  required: ['id', 'text'],
};
const data = temporaryFolder();
const nodeArgs = ['--expose-gc', '--import', new URL('heap-probe.js', import.meta.url).href];
const start = () => startServer({ data, nodeArgs, ipc: true, timeoutMs: 120_000 });
let sent = 0;
let handled = 0;

/** Resolves to the rate at which they were confirmed. */
async function send(sender, count, to = 'archive') {
  const end = sent + count;
  const began = performance.now();
  const keepSending = async () => {
    while (sent < end) await sender.send(to, 'file', { id: sent, text: texts[sent++ % texts.length] });
  };
  await Promise.all(Array.from({ length: IN_FLIGHT }, keepSending));
  return count / ((performance.now() - began) / 1000);
}

async function sampleRate(sender) {
  return median([await send(sender, sampleSize), await send(sender, sampleSize), await send(sender, sampleSize)]);
}

/** Connects the receiver until it has had all that was sent. Its key keeps its mailbox when it leaves. */
async function drain({ url }) {
  const handler = ({ id, text }) => {
    if (id !== handled) abandon(`Message ${id} arrived where ${handled} was due.`);
    if (text !== texts[handled++ % texts.length]) abandon(`Message ${id} arrived changed.`);
  };
  const events = { file: { schema, handler, concurrency: IN_FLIGHT } };
  const receiver = await connect({ servers: url, name: 'archive', key: 'archive-1', events });
  let progress = { handled, at: performance.now() };
  do {
    // At least once after the last message, so that a duplicate has time to show.
    await sleep(200);
    if (handled > progress.handled) progress = { handled, at: performance.now() };
    if (performance.now() - progress.at > STALL_MS) abandon(`Only ${handled} of ${sent} messages arrived.`);
  } while (handled < sent || performance.now() - progress.at < 200);
  await receiver.close();
}

let server = await start();
await drain(server);
let sender = await connect({ servers: server.url });

// With a receiver, so that the store is left small: pages that a backlog has freed are quicker to write than new ones.
console.error('Warming up');
const warmUp = await connect({
  servers: server.url,
  name: 'warm-up',
  events: { file: { schema, concurrency: IN_FLIGHT, handler() {} } },
});
await send(sender, 3 * sampleSize, 'warm-up');
await warmUp.close();
handled = sent;

console.error('Filling');
const emptyRate = await sampleRate(sender);
await send(sender, messages - (sent - handled));
const filled = await ask(server, 'memory');
const fullRate = await sampleRate(sender);
await sender.close();

console.error('Restarting');
await server.kill();
const killedAt = performance.now();
server = await start();
sender = await connect({ servers: server.url });
await send(sender, 1);
const restartSeconds = (performance.now() - killedAt) / 1000;
const restarted = await ask(server, 'memory');
await sender.close();

console.error('Draining');
const waiting = sent - handled;
await drain(server);
await server.stop();

const whole = (number) => Math.round(number).toLocaleString('en');
const heapRow = (when, { heapUsed, external }) => [
  `Server heap ${when}`,
  `${whole(heapUsed / 1e6)} MB, and ${whole(external / 1e6)} MB of buffers`,
  `< ${targets.heapMB} MB`,
  heapUsed / 1e6 < targets.heapMB,
];
const rows = [
  heapRow('when filled', filled),
  heapRow('after the restart', restarted),
  [
    'From kill -9 to a confirmed send',
    `${restartSeconds.toFixed(2)} s`,
    `≤ ${targets.restartSeconds} s`,
    restartSeconds <= targets.restartSeconds,
  ],
  [
    'Send rate, full store to empty',
    `${(fullRate / emptyRate).toFixed(2)}× (${whole(fullRate)} to ${whole(emptyRate)} msg/s)`,
    `≥ ${targets.rateRatio}×`,
    fullRate / emptyRate >= targets.rateRatio,
  ],
];
const cells = rows.map(([what, result, target, met]) => [what, result, `${target} ${met ? 'met' : '**missed**'}`]);
console.log(`${table([`With ${whole(messages)} messages of 1 kB waiting`, 'Result', 'Target'], cells)}

- All ${whole(waiting)} messages that waited through the restart then arrived once and in order.
- ${machine()}`);
process.exitCode = rows.every((row) => row.at(-1)) ? 0 : 1;
