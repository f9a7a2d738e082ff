import type { PoolInfo } from '../../sdk/index.js';
import { clientFlags, withService } from './client.js';
import { defineCommand, type Group } from './command.js';
import { show, withProgress } from './output.js';
import { paragraphs, table } from './table.js';
import { ago, counted, duration } from './words.js';

function stateOf({ paused, backoffMs, instances }: PoolInfo): string {
  if (paused) return 'paused';
  if (backoffMs !== undefined) return `backing off ${duration(backoffMs)}`;
  return instances.length > 0 ? 'running' : 'idle';
}

function describe(all: PoolInfo[]): string[] {
  const workers = all.flatMap(({ instances }) => instances);
  return paragraphs(
    table(all, 'No pools.', {
      POOL: ({ id }) => id,
      SERVICE: ({ service }) => service,
      STATE: stateOf,
      WORKERS: ({ instances, minInstances, maxInstances }) => `${instances.length} (${minInstances}-${maxInstances})`,
      WAITING: ({ waiting }) => waiting,
      FAILURES: ({ failures }) => failures,
      'LAST FAILURE': ({ lastFailure: last }) => last && `${ago(last.at)}: ${last.reason}`,
    }),
    table(workers, undefined, {
      WORKER: ({ id }) => id,
      STATE: ({ state }) => state,
      PID: ({ pid }) => pid,
      MACHINE: ({ machine }) => machine,
      STARTED: ({ startedAt }) => ago(startedAt),
      RUNNING: ({ running }) => running,
      SESSIONS: ({ sessions }) => sessions,
    }),
  );
}

const list = defineCommand({
  summary: "List this server's pools and their workers",
  operands: '',
  flags: clientFlags,
  example: 'reflexmq pools list',

  run: (flags) =>
    withService(flags, async (service) => {
      const all = await service.admin('pools', {});
      await show(flags, all, () => describe(all));
    }),
});

const restart = defineCommand({
  summary: "Replace a pool's workers one by one, with no failed request",
  operands: 'NAME',
  notes: ['Ctrl-C ends the wait, and not the restart.'],
  flags: clientFlags,
  example: 'reflexmq pools restart reports',

  run: (flags, [id]) =>
    withService(flags, async (service) => {
      const done = await withProgress(`Replacing the workers of ${id}`, service.admin('restartPool', { id: id! }));
      await show(flags, done, () => `Replaced ${counted(done.replaced, 'worker')} of ${id}.`);
    }),
});

export const pools: Group = { summary: 'List the worker pools, or restart one', commands: { list, restart } };
