// How long a page of jobs() takes among many jobs. `--size` says how many: half wait, and the rest have ended.
import { parseArgs } from 'node:util';
import { connect } from 'reflexmq';
import { startServer } from '../support/processes.js';

const GOAL_MS = 50;
const BATCH = 5000;
const RUNS = 21;

const { values } = parseArgs({ options: { size: { type: 'string', default: '1000000' } } });
const size = Number(values.size);
if (!Number.isInteger(size) || size < 1000) throw new Error('--size must be a whole number, and at least 1000');

const server = await startServer();
const handler = (fails) => (fails ? Promise.reject(Object.assign(new Error('no ink'), { retryable: false })) : 1);
const events = { job: { handler, concurrency: 256 } };
const workers = await Promise.all(['busy', 'quiet'].map((name) => connect({ servers: server.url, name, events })));
for (const worker of workers) worker.on('error', () => {});
const shop = await connect({ servers: server.url });
const submit = (to, fails = false) => shop.submit(to, 'job', fails, { delivery: 'persistent' });

// The oldest jobs are the only ones of their addressees, so a search that scans would have to pass all the others.
await Promise.all(Array.from({ length: 400 }, (_, n) => submit(n % 2 ? 'quiet' : 'forgotten')));
let middle;
for (let sent = 400; sent < size; sent += BATCH) {
  const length = Math.min(BATCH, size - sent);
  const jobs = await Promise.all(Array.from({ length }, (_, n) => submit(n % 2 ? 'absent' : 'busy', n % 100 === 0)));
  await shop.result(jobs.findLast((_, n) => n % 2 === 0).id).catch(() => {});
  if (sent < size / 2) middle = Date.now();
}

const queries = {
  all: {},
  ...Object.fromEntries(['waiting', 'running', 'done', 'failed'].map((state) => [state, { state }])),
  ...Object.fromEntries(['busy', 'absent', 'quiet', 'forgotten', 'nobody'].map((to) => [`to ${to}`, { to }])),
  'failed, to busy': { state: 'failed', to: 'busy' },
  'failed, to quiet': { state: 'failed', to: 'quiet' },
  'from the middle': { acceptedBefore: middle },
  'second page': { cursor: (await shop.jobs()).cursor },
};
const rows = {};
for (const [title, query] of Object.entries(queries)) {
  const times = [];
  let page;
  while (times.length < RUNS) {
    const start = performance.now();
    page = await shop.jobs(query);
    times.push(Number((performance.now() - start).toFixed(1)));
  }
  const [first] = times;
  const median = times.sort((a, b) => a - b)[RUNS >> 1];
  rows[title] = { jobs: page.jobs.length, 'first ms': first, 'median ms': median, 'slowest ms': times.at(-1) };
  if (median >= GOAL_MS) process.exitCode = 1;
}
console.log(`A page of jobs() among ${size.toLocaleString('en')}. The goal is ${GOAL_MS} ms.`);
console.table(rows);
await Promise.all([shop, ...workers].map((service) => service.close()));
await server.kill();
