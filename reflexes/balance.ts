import { createHash } from 'node:crypto';
import { type Candidate, defineReflex, type Message } from 'reflexmq/reflex';

type Strategy = (message: Message, candidates: Candidate[]) => Candidate | undefined;

const MAX_REMEMBERED = 100_000;

/**
 * Smooth weighted round-robin: each turn every candidate earns its share of one message, and the richest pays for it.
 * Credit is in messages, not weights, so that what a heavy candidate leaves behind is soon paid off.
 */
function inTurn(weightOf: (candidate: Candidate) => number): Strategy {
  const credit = new Map<string, number>();
  return ({ event }, candidates) => {
    if (credit.size > MAX_REMEMBERED) credit.clear();
    const earn = ({ id }: Candidate, amount: number) => credit.set(id + event, (credit.get(id + event) ?? 0) + amount);
    const entrants = candidates.filter((candidate) => weightOf(candidate) > 0);
    const total = entrants.reduce((sum, candidate) => sum + weightOf(candidate), 0);
    for (const candidate of entrants) earn(candidate, weightOf(candidate) / total);
    const richest = highest(entrants, ({ id }) => credit.get(id + event)!);
    if (richest !== undefined) earn(richest, -1);
    return richest;
  };
}

/** Rendezvous hashing: when a candidate comes or goes, only its own values move. */
function byHeader(header: string): Strategy {
  return ({ headers }, candidates) => {
    if (!Object.hasOwn(headers, header)) return undefined;
    return highest(candidates, ({ id }) =>
      createHash('sha256').update(`${id}\n${headers[header]}`).digest().readUIntBE(0, 6),
    );
  };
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
