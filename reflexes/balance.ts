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
      // Unlike `splice`, `shift` need not move the rest.
      const seat = place === 0 ? line.shift()! : line.splice(place, 1)[0]!;
      clock.now = Math.max(clock.now, seat.dueAt);
      // By chance, or mail that alternates between two kinds could always pass the same ones.
      if (place > MAX_KEPT_WAITING) line.splice(0, place).forEach((passed) => sendBack(passed, Math.random()));
      sendBack(seat, 1);
      return candidates[seat.position];
    };
  };
}

/** The candidates are dealt into 32 groups, in 128 different ways. Groups differ in size, which the many deals even out. */
const GROUPS = 32;
const SLOTS = 128 * GROUPS;
/** Fewer candidates are quickly dealt again, and not worth the memory. */
const MIN_FOR_KEEPING = 256;

/**
 * Rendezvous hashing: when a candidate comes or goes, only its own values move. A value looks in one group first, so
 * that it need not weigh thousands.
 */
function byHeader(header: string): Strategy {
  const numberOf = (text: string) => hash('sha256', text, 'buffer').readInt32BE();
  const known = new WeakMap<Candidate, number>();
  return (candidates) => {
    const seeds = candidates.map((one) => known.get(one) ?? known.set(one, numberOf(one.id)).get(one)!);
    const everyone = [...candidates.keys()];
    const kept = everyone.length < MIN_FOR_KEEPING ? undefined : Array.from<number[] | undefined>({ length: SLOTS });
    const groupAt = (slot: number) => {
      const [deal, group] = [Math.floor(slot / GROUPS), slot % GROUPS];
      return everyone.filter((at) => (scrambled(seeds[at]! ^ deal) & (GROUPS - 1)) === group);
    };
    return ({ headers }, mayHave) => {
      if (!Object.hasOwn(headers, header)) return undefined;
      const value = numberOf(String(headers[header]));
      const slot = value & (SLOTS - 1);
      const winnerOf = (entrants: number[]): Candidate | undefined => {
        const best = candidates[highest(entrants, (at) => scrambled(value ^ seeds[at]!)) ?? -1];
        if (best === undefined || mayHave(best)) return best;
        return winnerOf(entrants.filter((at) => mayHave(candidates[at]!)));
      };
      return winnerOf(kept === undefined ? groupAt(slot) : (kept[slot] ??= groupAt(slot))) ?? winnerOf(everyone);
    };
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

/** The first with the highest score. */
function highest<T>(items: T[], scoreOf: (item: T) => number): T | undefined {
  const best = { item: undefined as T | undefined, score: -Infinity };
  // The server times each `for` loop of a reflex, which would cost more than the scoring.
  items.forEach((item) => {
    const score = scoreOf(item);
    if (score <= best.score) return;
    best.item = item;
    best.score = score;
  });
  return best.item;
}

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
