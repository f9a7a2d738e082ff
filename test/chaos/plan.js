// The faults of a run. The seed fixes them and the mix of mail; how they meet the traffic is up to the scheduler.
import { receivers, senders, servers, SILENCE_LIMIT_MS } from './cast.js';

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

export function planFaults({ seed, faults, serverCount }) {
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
