// Measures one workload on one system, in processes of its own.
import { setTimeout as sleep } from 'node:timers/promises';
import { ask, removeFolder, startNode, temporaryFolder } from '../support/processes.js';
import { servers } from './servers.js';
import { cpuUs, residentKiB } from './usage.js';

const RUNS = 3;
const RUN_MS = 1000;
const WARM_UP_CONNECTIONS = 200;
const SETTLE_MS = 1000;

/** Resolves to the median run, `{ value, serverUs, clientUs }`. Rejects if any run is void. */
export async function measure(system, workload, profile) {
  const runs = [];
  const inProcesses = (use) => withProcesses(system, workload, profile, use);
  if (workload.pattern === 'idle') {
    // A process keeps the memory that it has once used, so each run needs a new server.
    while (runs.length < RUNS) runs.push(await inProcesses(idleRun));
  } else {
    runs.push(...(await inProcesses(trafficRuns)));
  }
  return runs.sort((a, b) => a.value - b.value)[RUNS >> 1];
}

async function withProcesses(system, workload, profile, use) {
  const profiling = (party) =>
    profile && system === 'reflexmq'
      ? ['--cpu-prof', `--cpu-prof-dir=${profile}`, `--cpu-prof-name=${workload.name}-${party}.cpuprofile`]
      : [];
  const folder = temporaryFolder();
  const server = await servers[system]({ folder, workload, nodeArgs: profiling('server') });
  const setup = JSON.stringify({ system, url: server.url, workload });
  const client = startNode(new URL('client.js', import.meta.url), [setup], {
    ipc: true,
    nodeArgs: profiling('client'),
  });
  // Without this, clients would wait for a dead server to return.
  const crashed = server.exited.then(() => Promise.reject(server.failure('ended during the run')));
  const tell = (command, details) => Promise.race([ask(client, { command, ...details }), crashed]);
  try {
    const result = await use(workload, server.child.pid, tell);
    await tell('finish');
    return result;
  } finally {
    await client.stop();
    await server.stop();
    removeFolder(folder);
  }
}

async function trafficRuns(workload, serverPid, tell) {
  await tell('prepare');
  await tell('run', { durationMs: RUN_MS });
  const runs = [];
  while (runs.length < RUNS) {
    const before = cpuUs(serverPid);
    const run = await tell('run', { durationMs: RUN_MS });
    const deliveries = run.messages * workload.receivers;
    const rate = deliveries / run.seconds;
    runs.push({
      value: run.latencyUs ?? (workload.bytes ? (rate * workload.bytes) / 1e6 : rate),
      serverUs: (cpuUs(serverPid) - before) / deliveries,
      clientUs: run.cpuUs / deliveries,
    });
  }
  return runs;
}

async function idleRun({ connections }, serverPid, tell) {
  const residentAfter = async (more) => {
    await tell('open', { connections: more });
    await sleep(SETTLE_MS);
    return residentKiB(serverPid);
  };
  // The first connections also pay for code and tables that later ones share.
  const before = await residentAfter(WARM_UP_CONNECTIONS);
  return { value: ((await residentAfter(connections)) - before) / connections };
}
