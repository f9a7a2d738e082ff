// What is measured, by group. Beside its settings, a row says what it is compared with:
//
//   peers        the other systems that can do the same work
//   like         their run of this other workload serves, since they have no such setting
//   plain        our own plain case: a workload, or several whose rates add up
//   floor, goal  bounds on the ratio to the first peer, or else to the plain case
//   cpuOf        the row is the server's CPU in that workload's runs, and its bounds hold for every peer
//   tenth        the same work at a tenth of the size, for the scaling table
//   stage        rows of one stage share their processes, and grow one crowd or backlog in their order
import { randomBytes } from 'node:crypto';
import { fileURLToPath } from 'node:url';
import { programAt } from './servers.js';

const live = ['nats', 'socketio'];
const oneway = { pattern: 'oneway', inFlight: 1000, unit: 'msg/s', peers: live };
const fanout = { ...oneway, pattern: 'fanout', unit: 'deliveries/s' };
const rpc = { pattern: 'rpc', inFlight: 100, unit: 'req/s', peers: live };
const serial = { ...rpc, inFlight: 1, unit: 'µs', lowerIsBetter: true };
const durable = { pattern: 'durable', inFlight: 256, unit: 'msg/s', peers: ['nats', 'bullmq'] };
const kib64 = { body: 'blocks', bytes: 2 ** 16, inFlight: 64, unit: 'MB/s' };
const mib = { body: 'blocks', bytes: 2 ** 20, inFlight: 4, unit: 'MB/s' };

const idle = { pattern: 'idle', before: 200, connections: 5000, unit: 'KiB', lowerIsBetter: true, peers: live };

const core = {
  oneway: { ...oneway, floor: 2, goal: 3 },
  fanout: { ...fanout, receivers: 50, floor: 1.8 },
  rpc: { ...rpc, floor: 2.3, goal: 3.5 },
  durable: { ...durable, floor: 4, goal: 8 },
  'rpc-serial': { ...serial, floor: 0.9, goal: 0.5 },
  large: { ...oneway, ...kib64, floor: 1.5, goal: 2.3 },
  idle: { ...idle, floor: 0.6, goal: 0.4 },
  'idle-next': { ...idle, before: 5200 },
};

/** `receivers` is the size of each room, and `speakers` how many of those publish in turn. */
const chat = { pattern: 'rooms', rooms: 200, receivers: 10, speakers: 10, inFlight: 200, unit: 'deliveries/s' };
const lecture = { ...chat, rooms: 1, receivers: 50, speakers: 1, inFlight: 1000, stored: true, peers: live };

const rooms = {
  rooms: { ...chat, peers: ['socketio', 'nats'], floor: 1.2, goal: 1.5 },
  'rooms-cpu': { cpuOf: 'rooms', unit: 'µs', lowerIsBetter: true, peers: ['socketio', 'nats'], floor: 0.9, goal: 0.6 },
  'rooms-stored': { ...chat, stored: true, plain: 'rooms', floor: 0.8 },
  'room-fanout': { ...lecture, floor: 2.5, goal: 4 },
};

const bodies = {
  nested: { ...oneway, body: 'nested', plain: 'oneway' },
  'non-ascii': { ...oneway, body: 'unicode', plain: 'oneway' },
  'changing-keys': { ...oneway, body: 'keys', plain: 'oneway' },
  'bytes-1mib': { ...oneway, ...mib, plain: 'large' },
  'json-64kib': { ...oneway, ...kib64, body: 'document', inFlight: 16 },
  'json-1mib': { ...oneway, ...mib, body: 'document', plain: 'json-64kib' },
  'rpc-1mib': { ...rpc, ...mib },
  'durable-large': { ...durable, ...kib64, peers: ['nats'], untilHandled: true },
};

const plainCases = { ...core, ...rooms, ...bodies };

/** The workload `plain` with a change that only ReflexMQ has. */
function varied(plain, change) {
  const { floor: _floor, goal: _goal, ...base } = plainCases[plain];
  return { ...base, peers: [], plain, ...change };
}

/** The same, and still beside the peers' run of `plain`. */
const beside = (plain, change) => varied(plain, { peers: plainCases[plain].peers, like: plain, ...change });

const trivial = (count, match) => ({
  reflexes: Array.from({ length: count }, (_, index) => ({ use: 'trivial', name: `trivial-${index}`, match })),
});
const token = randomBytes(16).toString('hex');
const rules = [{ users: ['shop'], register: ['receiver'], send: [{ to: 'receiver', events: ['order'] }] }];
const quotas = [{ match: { service: 'receiver' }, concurrency: 10_000, capacity: 1_000_000 }];
const guarded = {
  token,
  reflexes: [
    { use: 'access', options: { users: { shop: { tokens: [token] } }, rules } },
    { use: 'limit', options: { rate: { messages: 100_000_000 }, quotas } },
  ],
};
const compress = { reflexes: [{ use: 'compress' }] };
const cipher = {
  reflexes: [{ use: 'cipher', options: { keys: { a: randomBytes(32).toString('base64') }, current: 'a' } }],
};

const features = {
  'oneway-concurrency-1': beside('oneway', { concurrency: 1 }),
  'oneway-3-reflexes': beside('oneway', trivial(3)),
  'oneway-3-unmatched': beside('oneway', trivial(3, { service: 'another' })),
  'rpc-serial-1-reflex': beside('rpc-serial', trivial(1)),
  'durable-2ms-commit': beside('durable', { commitDelayMs: 2 }),
  'rooms-2ms-commit': beside('rooms', { stored: true, commitDelayMs: 2 }),
  'room-fanout-2ms-commit': beside('room-fanout', { commitDelayMs: 2 }),
  // Samples that are taken again would fill the default room for keys.
  'durable-idempotent': varied('durable', { keyed: true, settings: { limits: { idempotencyBytes: 2 ** 30 } } }),
  'oneway-access-limit': varied('oneway', guarded),
  'rpc-access-limit': varied('rpc', guarded),
  'oneway-compress': varied('oneway', compress),
  'durable-compress': varied('durable', compress),
  'json-64kib-compress': varied('json-64kib', compress),
  'durable-cipher': varied('durable', cipher),
  'durable-large-cipher': varied('durable-large', cipher),
};

const table = [{ event: 'order', to: ['all'] }];
const forward = {
  to: 'orders',
  reflexes: [{ use: 'forward', match: { service: 'orders' }, options: { groups: { all: ['receiver'] }, table } }],
};
const direct = { call: 'direct', direct: true, settings: { direct: [{ service: 'receiver' }] } };
const competing = { workers: 8, untilHandled: true };
const worker = { command: process.execPath, args: [fileURLToPath(programAt('pool-worker'))], service: 'receiver' };
const pools = [10, 10, 10, 100].map((ms, n) => ({
  ...worker,
  id: `p${n}`,
  minInstances: 1,
  maxInstances: 1,
  params: { ms },
}));
const pooled = { ...rpc, peers: [], stage: 'pools', settings: { pools }, workers: 0, stops: 1, concurrency: 1 };

const requests = {
  jobs: varied('rpc', { call: 'submit', peers: ['bullmq'], floor: 5, goal: 15 }),
  'jobs-1mib': varied('rpc-1mib', { call: 'submit' }),
  sticky: varied('rpc', { call: 'sticky' }),
  'sticky-1mib': varied('rpc-1mib', { call: 'sticky' }),
  'sticky-new': varied('rpc', { call: 'open', sessionIdleMs: 500 }),
  forward: varied('rpc', forward),
  'forward-1mib': varied('rpc-1mib', forward),
  direct: varied('rpc', direct),
  'direct-1mib': varied('rpc-1mib', direct),
  workers: varied('durable', { ...competing, concurrency: 32, peers: durable.peers }),
  'workers-concurrency-1': varied('durable', { ...competing, concurrency: 1 }),
  'workers-rpc': varied('rpc', { ...competing, concurrency: 32, peers: ['nats'] }),
  'pool-quick': { ...pooled, inFlight: 2, to: { name: 'receiver', user: 'pool:p0' } },
  'pool-slow': { ...pooled, inFlight: 2, to: { name: 'receiver', user: 'pool:p3' } },
  'pool-mixed': {
    ...pooled,
    inFlight: 8,
    runMs: 2000,
    plain: [...Array(3).fill('pool-quick'), 'pool-slow'],
    floor: 0.9,
  },
};

const through = (prefix, plains, rowOf) =>
  Object.fromEntries(plains.map((plain) => [`${prefix}-${plain}`, rowOf(plain)]));
const basics = ['oneway', 'rpc', 'durable', 'large'];
const routes = [{ path: '/order', service: 'receiver', event: 'order' }];
const gateway = { via: 'gateway', ownConnections: true, settings: { routes }, peers: ['http'] };
const command = { ...serial, via: 'cli', unit: 'ms', peers: ['node'], warmUpMs: 1 };

const interfaces = {
  ...through('chromium', basics, (plain) =>
    varied(plain, { inChromium: true, peers: plain === 'durable' ? ['nats'] : live }),
  ),
  // A page may open 255 WebSockets.
  'chromium-rooms': { ...chat, rooms: 20, inFlight: 20, inChromium: true, peers: ['socketio', 'nats'] },
  'chromium-room-fanout': { ...lecture, inChromium: true },
  ...through('cluster', ['rooms', 'room-fanout'], (plain) => beside(plain, { postgres: true, servers: 3 })),
  ...through('jsonrpc', [...basics, 'rooms', 'room-fanout'], (plain) => beside(plain, { via: 'jsonrpc' })),
  ...through('in-process', basics, (plain) => varied(plain, { via: 'embedded' })),
  ...through('postgres', ['oneway', 'durable', 'durable-large'], (plain) => beside(plain, { postgres: true })),
  gateway: { ...rpc, ...gateway, inFlight: 64, floor: 0.6 },
  'gateway-64kib': { ...rpc, ...kib64, ...gateway, body: 'document', inFlight: 16 },
  'cli-serve': { ...command, pattern: 'start' },
  'cli-request': { ...command, like: 'cli-serve' },
  'cli-request-1mib': { ...command, like: 'cli-serve', body: 'document', bytes: 2 ** 20 },
};

const latency = through('latency', ['oneway', 'rpc', 'durable'], (plain) => ({
  ...varied(plain, { peers: core[plain].peers, load: 0.5 }),
  plain: undefined,
}));

/** Each row at a tenth of `size` and then at all of it. Only the larger is set beside peers. */
function scaled(size, rowsAt) {
  const short = new Intl.NumberFormat('en', { notation: 'compact' });
  const nameOf = (name, n) => `${name}-${short.format(n).toLowerCase()}`;
  const at = (n, change) =>
    Object.entries(rowsAt(n)).map(([name, row]) => [nameOf(name, n), { ...row, ...change(name) }]);
  return Object.fromEntries([
    ...at(size / 10, () => ({ peers: [] })),
    ...at(size, (name) => ({ tenth: nameOf(name, size / 10) })),
  ]);
}

/** Of three samples, a round of heartbeats may fall in one and a full collection in another. */
const longer = { warmUpMs: 1000, runMs: 1000, runs: 5 };

const quota = (concurrency) => ({
  reflexes: [{ use: 'limit', options: { quotas: [{ match: { service: 'receiver' }, concurrency }] } }],
});

const scale = {
  ...scaled(1000, (inFlight) => ({
    'senders-rpc': { ...rpc, inFlight, ownConnections: true },
    'senders-durable': { ...durable, inFlight, ownConnections: true, peers: ['nats'] },
  })),
  ...scaled(2000, (workers) => {
    const plain = { ...rpc, peers: [], workers, concurrency: 4, inFlight: 2 * workers, ...longer };
    return {
      workers: plain,
      'workers-quota': { ...plain, ...quota(100_000) },
      'workers-full-quota': { ...plain, ...quota(100) },
    };
  }),
  ...scaled(5000, (receivers) => ({ broadcast: { ...fanout, receivers, inFlight: 10 } })),
  ...scaled(5000, (receivers) => ({ members: { ...lecture, receivers, inFlight: 10 } })),
  ...scaled(10_000, (rooms) => ({ rooms: { ...chat, rooms, receivers: 1, speakers: 1, inFlight: 100, ...longer } })),
  ...scaled(10_000, (crowd) => {
    // A warm-up comes round to every addressee, since a first message also pays for finding its receivers.
    const each = { pattern: 'crowd', stage: 'services', crowd, inFlight: 100, unit: 'msg/s', ...longer };
    return {
      'services-name': { ...each, by: 'name', peers: ['nats'] },
      'services-property': { ...each, by: 'property', peers: ['socketio'] },
    };
  }),
};

const backlog = scaled(1_000_000, (depth) => {
  const mailbox = { pattern: 'mailbox', stage: 'mailbox', backlog: depth, inFlight: 64, unit: 'calls/s' };
  return {
    delivery: { ...mailbox, stage: 'handler', call: 'handled', concurrency: 256 },
    get: { ...mailbox, call: 'oldest' },
    'get-priority': { ...mailbox, call: 'urgent' },
    'get-by-id': { ...mailbox, call: 'newest', inFlight: 1 },
  };
});

const all = { core, rooms, bodies, features, requests, interfaces, latency, scale, backlog };

export const groups = Object.fromEntries(Object.entries(all).map(([group, rows]) => [group, Object.keys(rows)]));

export const workloads = Object.fromEntries(
  Object.values(all).flatMap((rows) => {
    // The features are set beside the core's runs, so they get as long to warm up.
    const pace = [core, rooms, features].includes(rows)
      ? { warmUpMs: 400, runMs: 1000 }
      : { warmUpMs: 250, runMs: 500 };
    const defaults = { receivers: 1, peers: [], ...pace };
    const concurrencyOf = ({ pattern, inFlight }) => (pattern === 'rooms' ? undefined : inFlight);
    return Object.entries(rows).map(([name, row]) => [
      name,
      { name, ...defaults, concurrency: concurrencyOf(row), ...row },
    ]);
  }),
);
