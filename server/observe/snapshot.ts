import type { Latency, ServerStatus } from '../../sdk/protocol/admin.js';
import type { Partition } from '../core/partition.js';
import { addTo, type Sample } from '../core/stats.js';
import type { Host } from '../reflex/host.js';

type Counts = Pick<
  ServerStatus,
  'connections' | 'services' | 'totals' | 'waiting' | 'running' | 'deadLetters' | 'damagedRows'
>;

/** One server's share of the status. */
export interface Snapshot extends Counts {
  latencies: Sample[];
}

export function snapshotOf({ connections, stats }: Host, partitions: readonly Partition[]): Snapshot {
  const counts = { services: 0, waiting: 0, running: 0, deadLetters: 0, damagedRows: 0 };
  for (const { registry, capacity, deadLetters, damaged } of partitions) {
    let listed = 0;
    let running = 0;
    for (const service of registry.services.values()) {
      if (service.listed) listed++;
      running += service.leases.size;
    }
    // One partition of a cluster has every service, and the others have some of the same.
    const more = Math.max(0, listed - counts.services);
    addTo(counts, {
      services: more,
      waiting: capacity.copies - running,
      running,
      deadLetters: deadLetters.size,
      damagedRows: damaged.size,
    });
  }
  return { ...counts, connections: connections.size, totals: stats.totals(), latencies: stats.latencies() };
}

export function sumOf(all: readonly Snapshot[]): Counts & { latency?: Latency } {
  const counts = { connections: 0, waiting: 0, running: 0, deadLetters: 0, damagedRows: 0 };
  const totals = { accepted: 0, refused: 0, acknowledged: 0, cleared: 0, failed: 0 };
  for (const snapshot of all) {
    addTo(counts, snapshot);
    addTo(totals, snapshot.totals);
  }
  const services = Math.max(0, ...all.map((snapshot) => snapshot.services));
  return { ...counts, services, totals, latency: latencyOf(all.flatMap(({ latencies }) => latencies)) };
}

function latencyOf(samples: Sample[]): Latency | undefined {
  if (samples.length === 0) return undefined;
  samples.sort((a, b) => a.ms - b.ms);
  const total = samples.reduce((sum, { weight }) => sum + weight, 0);
  const percentile = (share: number) => {
    let left = total * share;
    return Math.round(samples.find(({ weight }) => (left -= weight) <= 0)!.ms * 1000) / 1000;
  };
  return { p50Ms: percentile(0.5), p99Ms: percentile(0.99) };
}
