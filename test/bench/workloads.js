// `floor` and `goal` are ratios of ReflexMQ to NATS. A row with `like` is set beside the NATS run of that workload.
const oneway = { pattern: 'oneway', inFlight: 1000, unit: 'msg/s' };
const serial = { pattern: 'rpc', inFlight: 1, unit: 'µs', lowerIsBetter: true };
const durable = { pattern: 'durable', inFlight: 256, unit: 'msg/s' };

const table = {
  oneway: { ...oneway, floor: 2, goal: 3 },
  fanout: { pattern: 'fanout', inFlight: 1000, receivers: 50, unit: 'deliveries/s', floor: 2, goal: 4 },
  rpc: { pattern: 'rpc', inFlight: 100, unit: 'req/s', floor: 2, goal: 2.5 },
  durable: { ...durable, floor: 3, goal: 5 },
  'rpc-serial': { ...serial, floor: 1, goal: 0.7 },
  large: { pattern: 'oneway', inFlight: 64, bytes: 64 * 1024, unit: 'MB/s', floor: 1.5, goal: 2.3 },
  idle: { pattern: 'idle', connections: 5000, unit: 'KiB', lowerIsBetter: true, floor: 1, goal: 0.5 },
  'oneway-concurrency-1': { ...oneway, like: 'oneway', concurrency: 1 },
  'oneway-3-reflexes': { ...oneway, like: 'oneway', reflexes: { count: 3 } },
  'oneway-3-unmatched': { ...oneway, like: 'oneway', reflexes: { count: 3, match: { service: 'another' } } },
  'rpc-serial-1-reflex': { ...serial, like: 'rpc-serial', reflexes: { count: 1 } },
  'durable-2ms-commit': { ...durable, like: 'durable', commitDelayMs: 2 },
};

export const workloads = Object.fromEntries(
  Object.entries(table).map(([name, row]) => [name, { name, receivers: 1, concurrency: row.inFlight, ...row }]),
);
