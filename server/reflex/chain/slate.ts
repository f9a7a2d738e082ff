import type { Declaration } from '../../../sdk/protocol/types.js';
import { merged } from '../../base/merged.js';
import type { Choices } from '../../core/choices.js';
import type { Consumer } from '../../core/service.js';
import { Shortlist } from '../../core/shortlist.js';
import type { Candidate, Chooser } from '../api.js';
import type { Reflex } from '../reflex.js';
import { serviceView } from './views.js';

const MAX_CUT_OUT = 16;

const kept = new WeakMap<Reflex, WeakMap<readonly Consumer[], Slate>>();

/** The consumers of a pool that one reflex's entry matches, and what it is shown of each. It serves for many copies. */
export class Slate {
  readonly candidates: readonly Candidate[];
  /** What the reflex has prepared for them, if it prepares. */
  chooser: Chooser | undefined = undefined;
  readonly #consumers: readonly Consumer[];
  /** By service id. */
  readonly #positions: Map<string | undefined, number>;

  static of(reflex: Reflex, { pool, isCurrent }: Choices): Slate {
    if (!isCurrent) return new Slate(reflex, pool);
    const slates = kept.get(reflex) ?? kept.set(reflex, new WeakMap()).get(reflex)!;
    return slates.get(pool) ?? slates.set(pool, new Slate(reflex, pool)).get(pool)!;
  }

  private constructor(reflex: Reflex, pool: readonly Consumer[]) {
    this.#consumers = pool.filter(({ service }) => reflex.matchesService(service.identity.name));
    this.candidates = this.#consumers.map(candidateOf);
    this.#positions = new Map(this.candidates.map(({ id }, at) => [id, at]));
  }

  hasAnyOf(choices: Choices): boolean {
    return this.#consumers.some((consumer) => choices.has(consumer));
  }

  /** The positions of those that may not have the copy, last first. */
  barredBy(choices: Choices): number[] {
    const isBarred = (at: number | undefined): at is number => at !== undefined && !choices.has(this.#consumers[at]!);
    const positions = [...(choices.doubtful ?? this.#positions.keys())].map((id) => this.#positions.get(id));
    return positions.filter(isBarred).sort((a, b) => b - a);
  }

  /** A new array, which a hook may sort. Copying all and cutting a few out is far quicker than asking about each. */
  without(barred: readonly number[]): Candidate[] {
    if (barred.length > MAX_CUT_OUT) {
      const positions = new Set(barred);
      return this.candidates.filter((_, at) => !positions.has(at));
    }
    const list = this.candidates.slice();
    for (const at of barred) list.splice(at, 1);
    return list;
  }

  /** Undefined unless it is one of the candidates. */
  consumerOf(candidate: Candidate | null): Consumer | undefined {
    const at = this.#positions.get(candidate?.id);
    return at !== undefined && this.candidates[at] === candidate ? this.#consumers[at] : undefined;
  }
}

const shown = new WeakMap<Consumer, { declaration: Declaration; candidate: Candidate }>();
const shownFor = new WeakMap<Candidate, Consumer>();

export function leastLoaded(some: readonly Candidate[]): Chooser {
  const candidates = [...some];
  if (!candidates.every((one) => shownFor.has(one))) throw new Error('leastLoaded takes only candidates');
  if (candidates.length === 0) return () => undefined;
  const consumers = candidates.map((one) => shownFor.get(one)!);
  const lists = new Map<boolean, Shortlist>();
  return ({ sticky }, mayHave) => {
    // A session that has begun has only one candidate.
    const opens = sticky !== undefined && candidates.length > 1;
    const list = lists.get(opens) ?? lists.set(opens, new Shortlist(consumers, opens)).get(opens)!;
    return candidates[list.best((seat) => mayHave(candidates[seat]!)) ?? -1];
  };
}

function candidateOf(consumer: Consumer): Candidate {
  const { service, concurrency } = consumer;
  const { identity, priority, declaration } = service;
  const last = shown.get(consumer);
  if (last?.declaration === declaration) return last.candidate;
  const fixed = merged(identity, { properties: serviceView(service).properties, priority, concurrency });
  const candidate = Object.freeze(Object.defineProperties(fixed, LIVE_LOAD) as Candidate);
  shown.set(consumer, { declaration, candidate });
  shownFor.set(candidate, consumer);
  return candidate;
}

/** Shared by all candidates: getters of its own would make each a slow dictionary. */
const LIVE_LOAD = {
  running: live(({ held }) => held),
  free: live(({ isFree }) => isFree),
};

function live(read: (consumer: Consumer) => unknown): PropertyDescriptor {
  return {
    enumerable: true,
    get(this: Candidate) {
      return read(shownFor.get(this)!);
    },
  };
}
