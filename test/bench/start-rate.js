// Whether eight workers see a startRate of 10 a second kept, and at least 95% of it used. It takes 25 seconds.
import { setTimeout as sleep } from 'node:timers/promises';
import { connect } from 'reflexmq';
import { createTestServer } from 'reflexmq/testing';

const RATE = 10;
const JOBS = 11 * RATE;

const quotas = [{ match: { service: 'crm' }, startRate: { messages: RATE, everyMs: 1000 } }];
const server = await createTestServer({ reflexes: [{ use: 'limit', options: { quotas } }] });
const starts = [];
const times = (length, make) => Promise.all(Array.from({ length }, make));
const events = { call: { concurrency: 4, handler: () => starts.push(performance.now()) } };
const workers = await times(8, () => connect({ servers: server.url, name: 'crm', events }));
const [sender] = workers;
const fill = () => times(JOBS, () => sender.send('crm', 'call', {}));

async function report(title) {
  while (starts.length < JOBS) await sleep(100);
  const all = starts.splice(0);
  const most = Math.max(...all.map((from) => all.filter((time) => time >= from && time < from + 1000).length));
  const share = ((JOBS - RATE) * 1000) / (all[JOBS - RATE] - all[0]) / RATE;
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
