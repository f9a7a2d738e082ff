// What a reflex's threads cost everybody else. Run: npm run bench:threads -- latency|reloads
import { mkdirSync, readdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { connect } from 'reflexmq';
import { ask, startServer, temporaryFolder } from '../support/processes.js';

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { seconds: { type: 'string', default: '10' }, saves: { type: 'string', default: '1000' } },
});
const CPU_MS = 20;
const MAX_P99_MS = 10;
const WARM_UP_SAVES = 50;
const MAX_HEAP_GROWTH_MB = 10;

const folder = temporaryFolder();
for (const name of ['config', 'reflexes']) mkdirSync(join(folder, name));

function save(file, content) {
  writeFileSync(join(folder, 'saving'), content);
  renameSync(join(folder, 'saving'), join(folder, file));
}

const saveWork = (version) =>
  save(
    'reflexes/work.ts',
    `export function work(ms: number) {
      for (const end = performance.now() + ms; performance.now() < end; );
      return ${version};
    }`,
  );

/** Requests of `quiet`, a thousand a second at most, first alone and then while `heavy` keeps a thread busy. */
async function latency() {
  const percentiles = async (seconds) => {
    const times = [];
    for (const end = performance.now() + seconds * 1000; performance.now() < end; await delay(1)) {
      const start = performance.now();
      await quiet.request('quiet', 'echo', 0);
      times.push(performance.now() - start);
    }
    times.sort((a, b) => a - b);
    return [0.5, 0.99].map((share) => times[Math.floor(times.length * share)]);
  };
  const show = (label, [p50, p99]) => console.log(`${label}: p50 ${p50.toFixed(2)} ms, p99 ${p99.toFixed(2)} ms`);
  await percentiles(1);
  show('alone', await percentiles(Number(values.seconds)));

  const load = { running: true, count: 0 };
  const lane = async () => {
    for (; load.running; load.count++) await heavy.request('heavy', 'echo', CPU_MS);
  };
  const lanes = [lane(), lane()];
  const beside = await percentiles(Number(values.seconds));
  load.running = false;
  await Promise.all(lanes);
  show(`beside ${Math.round(load.count / values.seconds)} messages a second of ${CPU_MS} ms each`, beside);
  return beside[1] < MAX_P99_MS;
}

/** Of the server and of all its descendants. It needs Linux. */
function census(pid) {
  const tasks = readdirSync(`/proc/${pid}/task`);
  const children = tasks.flatMap(
    (task) => readFileSync(`/proc/${pid}/task/${task}/children`, 'utf8').match(/\d+/g) ?? [],
  );
  const isNode = (child) => !readFileSync(`/proc/${child}/cmdline`, 'utf8').includes('esbuild');
  const below = children.filter(isNode).map(census);
  const sum = (key, own) => below.reduce((total, one) => total + one[key], own);
  return { processes: sum('processes', 1), threads: sum('threads', tasks.length) };
}

async function reloads() {
  let version = 0;
  const measureAfter = async (saves) => {
    for (let count = 0; count < saves; count++) {
      saveWork(++version);
      while ((await heavy.request('heavy', 'echo', 0)) !== version) await delay(10);
    }
    await delay(1000);
    const { heapUsed } = await ask(server, 'heap');
    const state = { ...census(server.child.pid), heapMb: heapUsed / 2 ** 20 };
    console.log(
      `after ${version} saves: ${state.processes} processes, ${state.threads} threads, a heap of ${state.heapMb.toFixed(1)} MB`,
    );
    return state;
  };
  const before = await measureAfter(WARM_UP_SAVES);
  await measureAfter(values.saves / 2);
  const after = await measureAfter(values.saves / 2);
  return after.threads <= before.threads && after.heapMb - before.heapMb < MAX_HEAP_GROWTH_MB;
}

const run = { latency, reloads }[positionals[0]];
if (run === undefined) throw new Error('Say which to run: latency or reloads');

saveWork(0);
save(
  'reflexes/costly.ts',
  `export default { setup({ thread }) {
    const { work } = thread('./work.ts');
    return { onMessage: async ({ body }) => ({ change: { body: await work(body) } }) };
  } };`,
);
save('config/reflexes.json', JSON.stringify({ reflexes: [{ use: 'costly', match: { service: 'heavy' } }] }));
const nodeArgs = ['--expose-gc', '--import', new URL('heap-probe.js', import.meta.url).href];
const server = await startServer({ config: join(folder, 'config'), nodeArgs, ipc: true });
const [heavy, quiet] = await Promise.all(
  ['heavy', 'quiet'].map((name) =>
    connect({ servers: server.url, name, events: { echo: { handler: (body) => body } } }),
  ),
);

const passed = await run();
await Promise.all([heavy.close(), quiet.close()]);
await server.stop();
process.exit(passed ? 0 : 1);
