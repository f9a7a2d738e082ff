import { hash } from 'node:crypto';
import { type Candidate, defineReflex, type Message } from 'reflexmq/reflex';

/** Prepares to choose among some candidates, for as many messages as they stay the same. */
type Strategy = (candidates: Candidate[], event: string) => Chooser;
type Chooser = (message: Message) => Candidate | undefined;

const MAX_REMEMBERED = 100_000;
const MAX_PREPARED = 16;

/**
 * Smooth weighted round-robin: each turn every candidate earns its share of one message, and the richest pays for it.
 * Credit is in messages, not weights, so that what a heavy candidate leaves behind is soon paid off.
 */
function inTurn(weightOf: (candidate: Candidate) => number): Strategy {
  const accountsByEvent = new Map<string, Map<string, { credit: number }>>();
  let remembered = 0;
  return (candidates, event) => {
    if (remembered > MAX_REMEMBERED) {
      accountsByEvent.clear();
      remembered = 0;
    }
    const byId = accountsByEvent.get(event) ?? accountsByEvent.set(event, new Map()).get(event)!;
    const entrants = candidates.filter((candidate) => weightOf(candidate) > 0);
    const weights = entrants.map(weightOf);
    const total = weights.reduce((sum, weight) => sum + weight, 0);
    remembered -= byId.size;
    const accounts = entrants.map(({ id }) => byId.get(id) ?? byId.set(id, { credit: 0 }).get(id)!);
    remembered += byId.size;
    return () => {
      const richest = highest(accounts, (account, at) => (account.credit += weights[at]! / total));
      if (richest >= 0) accounts[richest]!.credit--;
      return entrants[richest];
    };
  };
}

/** Rendezvous hashing: when a candidate comes or goes, only its own values move. */
function byHeader(header: string): Strategy {
  const numberOf = (text: string) => hash('sha256', text, 'buffer').readInt32BE();
  const known = new WeakMap<Candidate, number>();
  return (candidates) => {
    const seeds = candidates.map((one) => known.get(one) ?? known.set(one, numberOf(one.id)).get(one)!);
    return ({ headers }) => {
      if (!Object.hasOwn(headers, header)) return undefined;
      const value = numberOf(String(headers[header]));
      return candidates[highest(seeds, (seed) => scrambled(value ^ seed))];
    };
  };
}

/** Lets each bit affect all the others, as MurmurHash3 does. A real hash for each candidate would be slow. */
function scrambled(bits: number): number {
  bits = Math.imul(bits ^ (bits >>> 16), 0x85ebca6b);
  bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
  return bits ^ (bits >>> 16);
}

const sameMachine: Strategy = (candidates) => {
  const machines = candidates.map(({ machine }) => machine);
  return ({ from }) => {
    if (from.machine === undefined) return undefined;
    const near = candidates.filter((one, at) => machines[at] === from.machine && one.free);
    return near[highest(near, ({ running, concurrency }) => -running / concurrency)];
  };
};

/** The position of the first with the highest score, or -1. */
function highest<T>(items: T[], scoreOf: (item: T, at: number) => number): number {
  const best = { at: -1, score: -Infinity };
  // The server times each `for` loop of a reflex, which would cost more than the scoring.
  items.forEach((item, at) => {
    const score = scoreOf(item, at);
    if (score <= best.score) return;
    best.at = at;
    best.score = score;
  });
  return best.at;
}

/** The server passes the same array while an event's candidates stay the same, and never for another event. */
function prepared(strategy: Strategy): (message: Message, candidates: Candidate[]) => Candidate | undefined {
  const recent: { candidates: Candidate[]; choose: Chooser }[] = [];
  return (message, candidates) => {
    const known = recent.find((one) => one.candidates === candidates);
    if (known !== undefined) return known.choose(message);
    const choose = strategy(candidates, message.event);
    if (recent.unshift({ candidates, choose }) > MAX_PREPARED) recent.pop();
    return choose(message);
  };
}

export default defineReflex({
  options: {
    type: 'object',
    properties: {
      strategy: { enum: ['round-robin', 'weighted', 'hash', 'same-machine'], default: 'round-robin' },
      weightProperty: { type: 'string', default: 'weight' },
      header: { type: 'string' },
    },
  },
  setup({ options: { strategy, weightProperty, header } }) {
    if (strategy === 'hash' && header === undefined) throw new Error('the strategy "hash" needs the option "header"');
    const weightOf = ({ properties }: Candidate) => {
      const weight = properties?.[weightProperty];
      return typeof weight === 'number' ? Math.min(weight, 1e6) : 1;
    };
    const strategies = {
      'round-robin': inTurn(() => 1),
      weighted: inTurn(weightOf),
      hash: byHeader(header!),
      'same-machine': sameMachine,
    };
    return { choose: prepared(strategies[strategy]) };
  },
});
