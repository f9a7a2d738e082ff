// Measures workloads on one system, in processes of their own.
import { setTimeout as sleep } from 'node:timers/promises';
import { ask, removeFolder, startNode, temporaryFolder } from '../support/processes.js';
import { median } from './driver.js';
import { servers } from './servers.js';
import { cpuUs, residentKiB, stolenMs } from './usage.js';

const SETTLE_MS = 1000;
const QUICK = { runs: 1, warmUpMs: 200, runMs: 400 };
const MAX_WARM_UP_ROUNDS = 6;
const MAX_STOLEN_SHARE = 0.03;
const MAX_TRIES = 8;

const middle = (runs) => runs.toSorted((a, b) => a.value - b.value)[runs.length >> 1];

/** Resolves to the median run, `{ value, serverUs, clientUs }`. Rejects if any run is void. */
export async function measure(system, workload, options) {
  return (await measureTogether(system, [workload], options))[0];
}

/** The same for workloads that share a server and its clients, in their order. */
export async function measureTogether(system, workloads, { profile, quick } = {}) {
  const paced = workloads.map((workload) => ({ runs: 3, ...workload, ...(quick && QUICK) }));
  const [first] = paced;
  if (first.pattern === 'idle') {
    // A process keeps the memory that it has once used, so each run needs a new server.
    return [
      middle(await repeat(first.runs, () => withProcesses(system, first, profile, (stage) => idle(first, stage)))),
    ];
  }
  return withProcesses(system, first, profile, async (stage) => {
    const results = [];
    for (const workload of paced) results.push(await traffic(workload, stage));
    return results;
  });
}

async function repeat(times, run) {
  const results = [];
  while (results.length < times) results.push(await run());
  return results;
}

async function withProcesses(system, workload, profile, use) {
  const profiling = (party) =>
    profile && system === 'reflexmq'
      ? [
          '--cpu-prof',
          `--cpu-prof-dir=${profile}`,
          `--cpu-prof-name=${workload.stage ?? workload.name}-${party}.cpuprofile`,
        ]
      : [];
  const folder = temporaryFolder();
  const server = await servers[system]({ folder, workload, nodeArgs: profiling('server') });
  const all = server ? [server, ...(server.others ?? [])] : [];
  const setup = JSON.stringify({ system, url: server?.url, urls: all.map(({ url }) => url), folder, workload });
  const client = startNode(new URL('client.js', import.meta.url), [setup], {
    ipc: true,
    nodeArgs: profiling('client'),
  });
  // Without this, clients would wait for a dead server to return.
  const crashed = all.map(({ exited, failure }) => exited.then(() => Promise.reject(failure('ended during the run'))));
  const tell = (command, details) => Promise.race([ask(client, { command, ...details }), ...crashed]);
  try {
    return await use({ serverPids: all.map(({ child }) => child.pid), tell });
  } finally {
    await client.stop();
    // An orderly end takes time, and is needed only to write a profile or to end a pool's workers.
    await Promise.all(
      all.map((one) => (profile || workload.settings?.pools ? one.stop({ timeoutMs: 60_000 }) : one.kill())),
    );
    removeFolder(folder);
  }
}

function valueOf({ unit, bytes }, { percentilesUs }, rate) {
  if (unit === 'µs') return percentilesUs[0];
  if (unit === 'ms') return percentilesUs[0] / 1000;
  return unit === 'MB/s' ? (rate * bytes) / 1e6 : rate;
}

/** Until the cost stops falling. A process that is still compiling would flatter whatever is compared with it. */
async function warmUp(run) {
  for (let round = 0, last = Infinity; round < MAX_WARM_UP_ROUNDS; round++) {
    const { serverUs, clientUs } = await run();
    if (serverUs + clientUs > 0.8 * last) return;
    last = serverUs + clientUs;
  }
}

/** Runs again while the machine's host takes time from it, and gives the least disturbed. The result plays no part. */
async function undisturbed(run) {
  const tries = [];
  do {
    const [stolen, start] = [stolenMs(), performance.now()];
    const result = await run();
    tries.push({ result, share: (stolenMs() - stolen) / (performance.now() - start) });
  } while (tries.at(-1).share > MAX_STOLEN_SHARE && tries.length < MAX_TRIES);
  const [{ result, share }] = tries.toSorted((a, b) => a.share - b.share);
  if (share > MAX_STOLEN_SHARE) console.error(`       disturbed: the host took ${Math.round(share * 100)}% of a core`);
  return result;
}

async function traffic(workload, { serverPids, tell }) {
  const serverCpu = () => serverPids.reduce((sum, pid) => sum + cpuUs(pid), 0);
  async function run(durationMs, rate) {
    const before = serverCpu();
    const result = await tell('run', { durationMs, rate });
    const deliveries = result.messages * workload.receivers;
    return {
      value: valueOf(workload, result, deliveries / result.seconds),
      serverUs: (serverCpu() - before) / deliveries,
      clientUs: result.cpuUs / deliveries,
      percentilesUs: result.percentilesUs,
    };
  }
  await tell('prepare', { workload });
  await warmUp(() => run(workload.warmUpMs));
  const rate = workload.load && workload.load * (await undisturbed(() => run(workload.runMs))).value;
  const runs = await repeat(workload.runs, () => undisturbed(() => run(workload.runMs, rate)));
  await tell('finish');
  if (!rate) return middle(runs);
  const percentilesUs = runs[0].percentilesUs.map((_, at) => median(runs.map((one) => one.percentilesUs[at])));
  return { value: rate, serverUs: median(runs.map(({ serverUs }) => serverUs)), percentilesUs };
}

async function idle({ before, connections }, { serverPids: [serverPid], tell }) {
  const residentWith = async (total) => {
    await tell('open', { connections: total });
    await sleep(SETTLE_MS);
    return residentKiB(serverPid);
  };
  // The first connections also pay for code and tables that later ones share.
  const base = await residentWith(before);
  const value = ((await residentWith(before + connections)) - base) / connections;
  await tell('finish');
  return { value };
}
