// The faults of a run. The seed fixes them and the mix of mail; how they meet the traffic is up to the scheduler.
import { cluster, receivers, senders, servers, SILENCE_LIMIT_MS } from './cast.js';

const FAILOVER_EVERY = 20;
const kinds = ['kill', 'kill', 'kill', 'pause', 'pause', 'cut', 'halfOpen', 'halfOpen', 'blackhole'];

/** Mulberry32: numbers from 0 up to 1. */
export function seeded(seed) {
  let state = seed | 0;
  return () => {
    state = (state + 0x6d2b79f5) | 0;
    let bits = Math.imul(state ^ (state >>> 15), state | 1);
    bits ^= bits + Math.imul(bits ^ (bits >>> 7), bits | 61);
    return ((bits ^ (bits >>> 14)) >>> 0) / 2 ** 32;
  };
}

export function diceOf(seed) {
  const random = seeded(seed);
  const between = (low, high) => low + random() * (high - low);
  const pick = (choices) => choices[Math.floor(random() * choices.length)];
  // Dealt from a deck rather than drawn, so that even a short run has some of everything.
  const dealer = (cards) => {
    const deck = [];
    return () => {
      if (deck.length === 0) deck.push(...cards);
      return deck.splice(Math.floor(random() * deck.length), 1)[0];
    };
  };
  return { random, between, pick, dealer };
}

export function planFaults({ seed, faults, serverCount }) {
  const { random, between, pick, dealer } = diceOf(seed);
  const nextKind = dealer(kinds);
  const nextGroup = dealer([
    servers.slice(0, serverCount).map(({ name }) => name),
    senders.map(({ party }) => party),
    receivers.map(({ party }) => party),
  ]);

  return Array.from({ length: faults }, (_, index) => {
    // How much of its step's mail is confirmed before the fault.
    const after = between(0.05, 0.4);
    if (serverCount > 1 && index % FAILOVER_EVERY === 0) return { kind: 'failover', target: 'main', ms: 1000, after };
    const kind = nextKind();
    const outlastsHeartbeat = kind !== 'kill' && kind !== 'cut' && random() < 0.5;
    return {
      kind,
      target: pick(nextGroup()),
      ms: Math.round(SILENCE_LIMIT_MS * (outlastsHeartbeat ? between(1.4, 2) : between(0.05, 0.6))),
      ...(kind === 'halfOpen' && { side: pick(['both', 'toServer', 'toClient', 'clientClosed']) }),
      // Some do not wait, and so strike during the recovery from the one before.
      ...((index === 0 || random() < 0.8) && { after }),
    };
  });
}

/** A deck of twenty. `leases` is the span, in leases, that the fault's length is drawn from. */
function clusterCards(pick) {
  const names = cluster.servers.map(({ name }) => name);
  const clients = [...senders, ...receivers, ...cluster.receivers].map(({ party }) => party);
  const [brief, long] = [
    [0.05, 0.5],
    [1.3, 2],
  ];
  const onServer = (kind, leases) => () => ({ kind, part: 'owner', target: pick(names), leases });
  const onWire = (kind, leases, part) => () => ({ kind, part, target: `${pick(names)}-${part}`, leases });
  const onDatabase = (side, leases) => () => ({ kind: 'restart', side, part: 'database', target: 'database', leases });
  const onClient = (kind, leases) => () => ({ kind, target: pick(clients), leases });
  return [
    ...[brief, brief, long].map((leases) => onServer('kill', leases)),
    ...[brief, long, long].map((leases) => onServer('pause', leases)),
    onWire('cut', brief, 'links'),
    onWire('cut', long, 'links'),
    onWire('blackhole', long, 'links'),
    onWire('cut', brief, 'database'),
    onWire('blackhole', long, 'database'),
    onServer('drain', brief),
    onServer('drain', brief),
    onDatabase('fast', brief),
    onDatabase('immediate', brief),
    onDatabase('immediate', long),
    ...['kill', 'pause', 'cut', 'blackhole'].map((kind) => onClient(kind, [0.1, 1])),
  ];
}

export function planClusterFaults({ seed, faults }) {
  const { random, between, pick, dealer } = diceOf(seed);
  const nextCard = dealer(clusterCards(pick));
  return Array.from({ length: faults }, (_, index) => {
    const { leases, ...fault } = nextCard()();
    const ms = Math.round(cluster.leaseMs * between(...leases));
    return { ...fault, ms, ...((index === 0 || random() < 0.8) && { after: between(0.05, 0.4) }) };
  });
}
