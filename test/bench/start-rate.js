// Whether eight workers see a startRate of 10 a second kept, and at least 95% of it used. It takes 25 seconds.
import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from 'reflexmq';
import { createTestServer } from 'reflexmq/testing';
import { Arrivals, range } from '../support/rig.js';

const RATE = 10;
const JOBS = 11 * RATE;

const quotas = [{ match: { service: 'crm' }, startRate: { messages: RATE, everyMs: 1000 } }];
const server = await createTestServer({ reflexes: [{ use: 'limit', options: { quotas } }] });
const starts = new Arrivals();
const events = { call: { concurrency: 4, handler: () => starts.push(performance.now()) } };
const workers = await Promise.all(range(8).map(() => connect({ servers: server.url, name: 'crm', events })));
const [sender] = workers;
const fill = () => Promise.all(range(JOBS).map((n) => sender.send('crm', 'call', n)));

async function report(title) {
  const times = await starts.take(JOBS);
  const most = Math.max(...times.map((from) => times.filter((time) => time >= from && time < from + 1000).length));
  const share = ((JOBS - RATE) * 1000) / (times[JOBS - RATE] - times[0]) / RATE;
  console.log(`${title}: at most ${most} in a second, ${(share * 100).toFixed(1)}% of the rate`);
  if (most > RATE || share < 0.95) process.exitCode = 1;
}

await fill();
await report('A backlog');
await sender.pause('crm');
await Promise.all([fill(), sleep(3000)]);
await sender.resume('crm');
await report('After a pause');
await Promise.all(workers.map((worker) => worker.close()));
await server.close();
