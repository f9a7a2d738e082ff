import { hash } from 'node:crypto';
import { type Candidate, type Chooser, defineReflex, prepareChoice, type PreparedChoice } from 'reflexmq/reflex';

/** Prepares to choose among some candidates, for as many messages as they stay the same. */
type Strategy = PreparedChoice['prepare'];

/** A candidate's place in a line. Its turns come `1 / weight` apart, on a clock that each turn moves on. */
interface Seat {
  readonly key: string;
  readonly position: number;
  readonly weight: number;
  readonly clock: { now: number };
  dueAt: number;
}

const MAX_REMEMBERED = 100_000;
/** More than this many that may not have a message lose their places, or each message would have to pass them all. */
const MAX_KEPT_WAITING = 16;

/** Stride scheduling: the one that is due first has its turn. One that may not have a message keeps its place. */
function inTurn(weightOf: (candidate: Candidate) => number): Strategy {
  // So that a change among the candidates does not send the turn back to the first of them.
  const lastSeats = new Map<string, Seat>();
  return (candidates, event) => {
    if (lastSeats.size > MAX_REMEMBERED) lastSeats.clear();
    const clock = { now: 0 };
    const line = candidates.flatMap((candidate, position) => {
      const weight = weightOf(candidate);
      if (weight === 0) return [];
      const key = `${candidate.id} ${event}`;
      const last = lastSeats.get(key);
      const stridesToWait = last === undefined ? 0.5 : (last.dueAt - last.clock.now) * last.weight;
      return lastSeats.set(key, { key, position, weight, clock, dueAt: Math.max(stridesToWait, 0) / weight }).get(key)!;
    });
    line.sort((a, b) => a.dueAt - b.dueAt);
    const sendBack = (seat: Seat, strides: number) => {
      seat.dueAt = clock.now + strides / seat.weight;
      line.splice(line.findLastIndex(({ dueAt }) => dueAt <= seat.dueAt) + 1, 0, seat);
      lastSeats.set(seat.key, seat);
    };
    return (_, mayHave) => {
      const place = line.findIndex(({ position }) => mayHave(candidates[position]!));
      if (place < 0) return undefined;
      const seat = line.splice(place, 1)[0]!;
      clock.now = Math.max(clock.now, seat.dueAt);
      // By chance, or mail that alternates between two kinds could always pass the same ones.
      if (place > MAX_KEPT_WAITING) line.splice(0, place).forEach((passed) => sendBack(passed, Math.random()));
      sendBack(seat, 1);
      return candidates[seat.position];
    };
  };
}

/** Rendezvous hashing: when a candidate comes or goes, only its own values move. */
function byHeader(header: string): Strategy {
  const numberOf = (text: string) => hash('sha256', text, 'buffer').readInt32BE();
  const seeds = new WeakMap<Candidate, number>();
  const seedOf = (one: Candidate) => seeds.get(one) ?? seeds.set(one, numberOf(one.id)).get(one)!;
  return (candidates) =>
    ({ headers }, mayHave) => {
      if (!Object.hasOwn(headers, header)) return undefined;
      const value = numberOf(String(headers[header]));
      const allowed = candidates.filter((one) => mayHave(one));
      const scores = allowed.map((one) => scrambled(value ^ seedOf(one)));
      return allowed[scores.indexOf(scores.reduce((a, b) => Math.max(a, b), -Infinity))];
    };
}

/** Lets each bit affect all the others, as MurmurHash3 does. A real hash for each candidate would be slow. */
function scrambled(bits: number): number {
  bits = Math.imul(bits ^ (bits >>> 16), 0x85ebca6b);
  bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
  return bits ^ (bits >>> 16);
}

const sameMachine: Strategy = (candidates, _, leastLoaded) => {
  const near = new Map(candidates.map(({ machine }) => [machine, [] as Candidate[]]));
  candidates.forEach((one) => near.get(one.machine)!.push(one));
  near.delete(undefined);
  const choosers = new Map([...near].map(([machine, some]) => [machine, leastLoaded(some)]));
  return (message, mayHave) => choosers.get(message.from.machine)?.(message, mayHave);
};

/** Addressees that have the same candidates share one chooser, and so its turns and its memory. */
function shared(strategy: Strategy): Strategy {
  const newest = new WeakMap<Candidate, { candidates: Candidate[]; chooser: Chooser }>();
  return (candidates, ...rest) => {
    const last = newest.get(candidates[0]!);
    if (last?.candidates.length === candidates.length && last.candidates.every((one, at) => one === candidates[at]))
      return last.chooser;
    const chooser = strategy(candidates, ...rest);
    newest.set(candidates[0]!, { candidates, chooser });
    return chooser;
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
      if (typeof weight !== 'number') return 1;
      return weight > 0 ? Math.min(Math.max(weight, 1e-6), 1e6) : 0;
    };
    const strategies = {
      'round-robin': inTurn(() => 1),
      weighted: inTurn(weightOf),
      hash: byHeader(header!),
      'same-machine': sameMachine,
    };
    return { choose: prepareChoice(shared(strategies[strategy])) };
  },
});
