import { hash } from 'node:crypto';
import { type Candidate, defineReflex, type Message } from 'reflexmq/reflex';

type Strategy = (message: Message, candidates: Candidate[]) => Candidate | undefined;

const MAX_REMEMBERED = 100_000;

/**
 * Smooth weighted round-robin: each turn every candidate earns its share of one message, and the richest pays for it.
 * Credit is in messages, not weights, so that what a heavy candidate leaves behind is soon paid off.
 */
function inTurn(weightOf: (candidate: Candidate) => number): Strategy {
  const creditsByEvent = new Map<string, Map<string, number>>();
  let remembered = 0;
  return ({ event }, candidates) => {
    if (remembered > MAX_REMEMBERED) {
      creditsByEvent.clear();
      remembered = 0;
    }
    const credits = creditsByEvent.get(event) ?? creditsByEvent.set(event, new Map()).get(event)!;
    const entrants = candidates.filter((candidate) => weightOf(candidate) > 0);
    const total = entrants.reduce((sum, candidate) => sum + weightOf(candidate), 0);
    const earn = ({ id }: Candidate, amount: number) => {
      const before = credits.get(id);
      if (before === undefined) remembered++;
      credits.set(id, (before ?? 0) + amount);
      return (before ?? 0) + amount;
    };
    const richest = highest(entrants, (candidate) => earn(candidate, weightOf(candidate) / total));
    if (richest !== undefined) earn(richest, -1);
    return richest;
  };
}

/** Rendezvous hashing: when a candidate comes or goes, only its own values move. */
function byHeader(header: string): Strategy {
  const numberOf = (text: string) => hash('sha256', text, 'buffer').readInt32BE();
  const seeds = new Map<string, number>();
  return ({ headers }, candidates) => {
    if (!Object.hasOwn(headers, header)) return undefined;
    if (seeds.size > MAX_REMEMBERED) seeds.clear();
    const value = numberOf(String(headers[header]));
    return highest(candidates, ({ id }) => scrambled(value ^ (seeds.get(id) ?? seeds.set(id, numberOf(id)).get(id)!)));
  };
}

/** Lets each bit affect all the others, as MurmurHash3 does. A real hash for each candidate would be slow. */
function scrambled(bits: number): number {
  bits = Math.imul(bits ^ (bits >>> 16), 0x85ebca6b);
  bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
  return bits ^ (bits >>> 16);
}

const sameMachine: Strategy = ({ from }, candidates) => {
  const near = candidates.filter(({ machine, free }) => free && machine !== undefined && machine === from.machine);
  return highest(near, ({ running, concurrency }) => -running / concurrency);
};

function highest(candidates: Candidate[], scoreOf: (candidate: Candidate) => number): Candidate | undefined {
  const scores = candidates.map(scoreOf);
  return candidates[scores.indexOf(scores.reduce((a, b) => Math.max(a, b), -Infinity))];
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
    return { choose: strategies[strategy] };
  },
});
