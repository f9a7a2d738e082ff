// What a large backlog costs: npm run bench:backlog -- [CASE...] [--scale 0.1]. Progress goes to stderr.
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { Placement } from '../../../dist/server/cluster/placement.js';
import { startPostgres } from '../../support/postgres.js';
import { abandon, median } from '../driver.js';
import { machine, table } from '../report.js';
import { natsProgram } from '../servers.js';
import { jetstreamBacklog } from './jetstream.js';
import { serve, Site } from './site.js';

const SMALL = 10_000;
const SMALL_ROUNDS = 15;
const HOUR_MS = 3_600_000;
/** The default of `cluster.leaseMs`. */
const LEASE_SECONDS = 3;

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { scale: { type: 'string', default: '1' } },
});
const millions = (count) => Math.round(count * 1e6 * Number(values.scale));
const whole = (number) => Math.round(number).toLocaleString('en');
const secondsSince = (time) => (performance.now() - time) / 1000;

function judged(text, met) {
  if (!met) process.exitCode = 1;
  return met ? text : `${text} **missed**`;
}

const seconds = (value, most = Infinity) => judged(`${value.toFixed(2)} s`, value <= most);
const heap = ({ heapMB }) => judged(`${whole(heapMB)} MB`, heapMB < 100);
const bystander = ({ bystanderMs }) => judged(`${whole(bystanderMs)} ms`, bystanderMs < 250);

function kept(large, smalls) {
  const small = median(smalls.map(({ rate }) => rate));
  console.error(
    `  server CPU ${large.cpu.toFixed(1)} µs a message, and ${median(smalls.map(({ cpu }) => cpu)).toFixed(1)} when small`,
  );
  return judged(`${(large.rate / small).toFixed(2)}× (${whole(large.rate)}/s)`, large.rate / small >= 0.7);
}

/** Starts with its workers connected and paused, and the rates of a small backlog measured. */
async function warmedSite(queues) {
  const site = new Site(queues);
  const small = { fills: [], drains: [] };
  await site.start();
  await site.connectWorkers();
  for (let round = -SMALL_ROUNDS; round < SMALL_ROUNDS; round++) {
    await site.pause();
    const [fill, drain] = [await site.fill(SMALL), await site.drain()];
    if (round >= 0) small.fills.push(fill);
    if (round >= 0) small.drains.push(drain);
  }
  await site.pause();
  return { site, small };
}

/** Kills the server, and resolves to the seconds until a worker has had the first of `count` messages. */
async function restart(site, count = 1) {
  await site.closeWorkers();
  await site.resume();
  await site.stop('kill');
  const killedAt = performance.now();
  await site.start();
  await Promise.all([site.connectWorker(0), site.untilHandled(site.handled + count)]);
  const elapsed = secondsSince(killedAt);
  await site.pause();
  await site.connectWorkers();
  return elapsed;
}

async function queued(queues) {
  const { site, small } = await warmedSite(queues);
  const count = millions(10);
  const fill = await site.watch(() => site.fill(count));
  const { residentMB } = site;
  const restartSeconds = await restart(site);
  const drain = await site.watch(() => site.drain());
  await site.stop();
  const what = `${whole(count)} in ${queues === 1 ? 'one queue' : `${whole(queues)} queues`}`;
  const rates = [kept(fill, small.fills), kept(drain, small.drains)];
  return [what, heap(site), `${whole(residentMB)} MB`, seconds(restartSeconds, 2), ...rates, bystander(site)];
}

const cases = {
  one: () => queued(1),
  many: () => queued(1000),

  /** Half come due together, in the order sent, and the others at random times an hour later. */
  async delayed() {
    const { site, small } = await warmedSite(1);
    const half = millions(1);
    const delayMs = 5000 + half / 25;
    const dueAt = performance.now() + delayMs;
    const last = site.sent + half;
    const optionsOf = (id) => ({ delayMs: id < last ? delayMs : Math.round(HOUR_MS * (1 + Math.random())) });
    await site.fill(1);
    const fill = await site.watch(() => site.fill(2 * half - 1, optionsOf));
    const { residentMB } = site;
    const restartSeconds = await restart(site);
    if (performance.now() > dueAt) abandon('The machine is too slow: mail came due before it had all been sent.');
    // All are overdue by the time that the server is back.
    await site.stop();
    await sleep(dueAt + (half / fill.rate) * 1500 - performance.now());
    await site.start();
    await site.connectWorkers();
    site.sent = last;
    const drain = await site.watch(() => site.drain());
    await site.stop();
    const rates = [kept(fill, small.fills), kept(drain, small.drains)];
    return [
      `${whole(2 * half)} delayed`,
      heap(site),
      `${whole(residentMB)} MB`,
      seconds(restartSeconds, 2),
      ...rates,
      bystander(site),
    ];
  },

  /** They expire, half are purged, and the others are redriven and cleared out by a schema that refuses them all. */
  async failed() {
    const site = new Site(1);
    const count = millions(2);
    await site.start();
    await site.connectWorkers();
    await site.closeWorkers();
    const { sender } = site;
    await site.watch(async () => {
      await site.fill(count, (id) => ({ ttlMs: 5000, headers: { order: id, half: id % 2 } }));
      while ((await sender.admin('server', {})).deadLetters < count) await sleep(200);
      const counts = [await sender.purge({ headers: { half: 1 } }), await sender.redrive({})];
      if (counts.some((one) => one !== count / 2)) abandon(`Purged and redrove ${counts.join(' and ')} of ${count}.`);
      await sender.send('archive-0', 'file', { id: -1 });
      await site.untilPickyWorkerGets(-1);
    });
    const { residentMB } = site;
    await site.stop();
    const what = `${whole(count)} expired, then purged or redriven and refused`;
    return [what, heap(site), `${whole(residentMB)} MB`, '–', '–', '–', bystander(site)];
  },

  /** The owner of the queue is killed, in a cluster of three. */
  async takeover() {
    const postgres = await startPostgres();
    const store = await postgres.createDatabase();
    const servers = await Promise.all(['a', 'b', 'c'].map((name) => serve({ name, args: ['--store', store] })));
    const site = new Site(1);
    await site.start(servers[0]);
    let census;
    do census = await site.sender.admin('servers', {});
    while (census.length < 3 || new Set(census.map(({ partitions }) => partitions.length)).size > 1);
    const partition = new Placement(census.flatMap(({ partitions }) => partitions).length).of(
      { name: 'archive-0' },
      'file',
    );
    const at = 'abc'.indexOf(census.find(({ partitions }) => partitions.includes(partition)).name);
    const [owner] = servers.splice(at, 1);
    await site.sender.close();
    await site.start(owner);
    await site.connectWorkers();
    await site.closeWorkers();
    const count = millions(10);
    await site.watch(() => site.fill(count));
    const { residentMB } = site;
    await site.stop('kill');

    const killedAt = performance.now();
    await site.start(servers[0]);
    await Promise.all([site.connectWorker(0), site.untilHandled(1)]);
    const elapsed = secondsSince(killedAt);
    await site.watch(() => site.untilHandled(count / 10));
    const lapses = servers.flatMap(({ logs }) => logs.filter(({ msg }) => /lease/.test(msg))).length;
    await site.stop();
    await servers[1].stop();
    await postgres.stop();
    const what = judged(
      `${whole(count)} in a cluster whose owner is killed; ${lapses} other leases lost`,
      lapses === 0,
    );
    return [
      what,
      heap(site),
      `${whole(residentMB)} MB`,
      seconds(elapsed, LEASE_SECONDS + 2),
      '–',
      '–',
      bystander(site),
    ];
  },

  async jetstream() {
    if (natsProgram === undefined) return ['JetStream: nats-server is not installed', ...Array(6).fill('–')];
    const { messages, residentMB, restartSeconds } = await jetstreamBacklog(millions(10));
    return [
      `JetStream, ${whole(messages)} in one stream`,
      '–',
      `${whole(residentMB)} MB`,
      seconds(restartSeconds),
      '–',
      '–',
      '–',
    ];
  },
};

const rows = [];
for (const name of positionals.length > 0 ? positionals : Object.keys(cases)) {
  if (!Object.hasOwn(cases, name)) abandon(`There is no case "${name}". There are: ${Object.keys(cases).join(', ')}.`);
  console.error(name);
  rows.push(await cases[name]());
  console.error(`  ${rows.at(-1).join(' | ')}`);
}
const heading = [
  'Messages that wait',
  'Heap, < 100 MB',
  'Resident',
  'First after a kill',
  'Filling, ≥ 0.7×',
  'Draining, ≥ 0.7×',
];
console.log(`${table([...heading, 'Bystander, < 250 ms'], rows)}\n\n${machine()}`);
