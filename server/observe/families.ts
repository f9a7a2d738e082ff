// What `/metrics` shows. These labels come from the configuration and from fixed lists, never from clients.
import { now } from '../../sdk/base/time.js';
import { version } from '../base/version.js';
import type { Pools } from '../pools/pools.js';
import { snapshotOf } from './snapshot.js';
import type { Monitor } from './monitor.js';
import { oldestOf } from './queues.js';
import { awaitedAddresses, unservedAt } from './unserved.js';

const WORKER_STATES = ['starting', 'ready', 'away', 'retiring', 'stopping'];
/** These start at 0, since Prometheus sees no rise in a series that begins with its first refusal. */
const ALERTING_CODES = ['CAPACITY_EXCEEDED', 'REFLEX_FAILED', 'REJECTED', 'STORE_FAILED'];

type Series = [labels: Record<string, string | number>, value: number][];
/** One whose name ends in `_total` is a counter. */
export type Family = [name: string, help: string, values: number | Series];

export async function familiesOf(monitor: Monitor, pools: Pools): Promise<Family[]> {
  return [
    ...ofMail(monitor),
    ...ofRooms(monitor),
    ...ofReflexes(monitor),
    ...(await ofPools(pools)),
    ...ofServer(monitor),
  ];
}

function ofMail({ host, node }: Monitor): Family[] {
  const partitions = node.partitions();
  const { totals, waiting, running, deadLetters, damagedRows, connections, services } = snapshotOf(host, partitions);
  const addresses = partitions.flatMap(awaitedAddresses);
  const oldestMs = addresses.reduce((most, address) => Math.max(most, oldestOf(address) ?? 0), 0);
  const ends = ['acknowledged', 'cleared', 'failed'] as const;
  const refusals = new Map([...ALERTING_CODES.map((code) => [code, 0] as const), ...host.stats.refusals]);
  return [
    ['reflexmq_messages_accepted_total', 'Messages accepted.', totals.accepted],
    [
      'reflexmq_messages_refused_total',
      'Messages refused, by error code.',
      [...refusals].map(([code, count]) => [{ code }, count]),
    ],
    ['reflexmq_copies_ended_total', 'Copies that have ended.', ends.map((outcome) => [{ outcome }, totals[outcome]])],
    ['reflexmq_copies_waiting', 'Copies that no receiver holds, delayed ones included.', waiting],
    ['reflexmq_copies_running', 'Copies that a receiver holds.', running],
    ['reflexmq_copies_unserved', 'Copies with no connected candidate.', sum(addresses, unservedAt)],
    ['reflexmq_oldest_waiting_seconds', 'The age of the oldest copy that is ready to go.', oldestMs / 1000],
    ['reflexmq_dead_letters', 'Dead letters kept.', deadLetters],
    ['reflexmq_damaged_rows', 'Stored rows that were found damaged or missing.', damagedRows],
    [
      'reflexmq_stored_bytes',
      'Stored mail that has not ended.',
      sum(partitions, ({ capacity }) => capacity.storeBytes),
    ],
    ['reflexmq_connections', 'Open connections.', connections],
    ['reflexmq_services', 'Registered services, disconnected ones included.', services],
  ];
}

function ofRooms({ host, node }: Monitor): Family[] {
  const { counts, joins, size } = host.connections.feeds;
  const partitions = node.partitions();
  return [
    [
      'reflexmq_room_publications_total',
      'Publications accepted.',
      Object.entries(host.stats.published).map(([delivery, count]) => [{ delivery }, count]),
    ],
    ['reflexmq_room_deliveries_total', 'Publications sent to members, once for each join.', counts.deliveries],
    ['reflexmq_room_gaps_total', 'Times that a member was told that it has missed messages.', counts.gaps],
    ['reflexmq_room_joins', "The joins of this server's connections.", joins],
    ['reflexmq_rooms_joined', 'Rooms that have a member on this server.', size],
    ['reflexmq_room_stored_bytes', 'What rooms take in the store.', sum(partitions, ({ rooms }) => rooms.savedBytes)],
    [
      'reflexmq_room_stored_ratio',
      'How much of limits.roomBytes is used, in the fullest partition.',
      Math.max(0, ...partitions.map(({ rooms, limits }) => rooms.savedBytes / limits.roomBytes)),
    ],
  ];
}

function ofReflexes(monitor: Monitor): Family[] {
  const { reflexes, loadError } = monitor.reflexes();
  const each = (value: (one: (typeof reflexes)[number]) => number): Series =>
    reflexes.map((one) => [{ reflex: one.name }, value(one)]);
  const own = reflexes.flatMap(({ name: reflex, metrics }): Series =>
    Object.entries(metrics).map(([name, value]) => [{ reflex, name }, value]),
  );
  return [
    ['reflexmq_reflex_calls_total', 'Calls of hooks and handlers.', each(({ calls }) => calls)],
    ['reflexmq_reflex_refusals_total', 'Rejections that it returned.', each(({ refusals }) => refusals)],
    ['reflexmq_reflex_failures_total', 'Throws and timeouts.', each(({ failures }) => failures)],
    ['reflexmq_reflex_seconds_total', 'Time in hooks, estimated from a sample.', each(({ timeMs }) => timeMs / 1000)],
    ['reflexmq_reflex_metric', 'What a reflex has counted or set.', own],
    ['reflexmq_reflex_load_failed', '1 while the reflexes on disk cannot be loaded.', loadError === undefined ? 0 : 1],
  ];
}

async function ofPools(all: Pools): Promise<Family[]> {
  const pools = await all.list();
  const workers = pools.flatMap(({ id: pool, instances }): Series =>
    WORKER_STATES.map((state) => [{ pool, state }, instances.filter((one) => one.state === state).length]),
  );
  return [
    ['reflexmq_pool_workers', 'Workers, by state.', workers],
    ['reflexmq_pool_waiting', 'Copies that wait for a pool.', pools.map(({ id, waiting }) => [{ pool: id }, waiting])],
    [
      'reflexmq_pool_failures_total',
      'Workers that have failed.',
      pools.map(({ id, failures }) => [{ pool: id }, failures]),
    ],
  ];
}

function ofServer({ host, node, store, startedAt }: Monitor): Family[] {
  const { user, system } = process.cpuUsage();
  const { rss, heapUsed } = process.memoryUsage();
  const cluster: Family[] = [
    ['reflexmq_cluster_servers', 'Living servers, as this one sees them.', node.servers().length],
    ['reflexmq_cluster_partitions', 'Partitions that this server owns.', node.partitions().length],
  ];
  return [
    ['reflexmq_info', 'Always 1.', [[{ version, server: host.config.name, role: host.config.role, store }, 1]]],
    [
      'reflexmq_serving',
      '0 while it drains, cannot write to its store or has no lease in its cluster.',
      Number(!node.broker.draining && node.problem === undefined),
    ],
    ['reflexmq_uptime_seconds', 'Since the server started.', (now() - startedAt) / 1000],
    ...(store === 'postgres' ? cluster : []),
    ['process_cpu_seconds_total', 'User and system time.', (user + system) / 1e6],
    ['process_resident_memory_bytes', 'Resident memory.', rss],
    ['nodejs_heap_size_used_bytes', 'JavaScript heap in use.', heapUsed],
  ];
}

function sum<T>(items: readonly T[], value: (item: T) => number): number {
  return items.reduce((total, item) => total + value(item), 0);
}
