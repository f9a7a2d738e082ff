import type { Declaration } from '../../../sdk/protocol/types.js';
import { merged } from '../../base/merged.js';
import type { Consumer } from '../../core/model/consumer.js';
import type { Choices } from '../../core/model/policy.js';
import type { Candidate, Chooser } from '../api.js';
import type { Reflex } from '../reflex.js';
import { serviceView } from './views.js';

const kept = new WeakMap<Reflex, WeakMap<readonly Consumer[], CandidateList>>();

/** The consumers of a pool that one reflex's entry matches, and what it is shown of each. It serves for many copies. */
export class CandidateList {
  readonly candidates: readonly Candidate[];
  /** What the reflex has prepared for them, if it prepares. */
  chooser: Chooser | undefined = undefined;
  readonly #consumers: readonly Consumer[];
  /** By service id. */
  readonly #positions: Map<string | undefined, number>;

  static of(reflex: Reflex, { pool }: Choices): CandidateList {
    const lists = kept.get(reflex) ?? kept.set(reflex, new WeakMap()).get(reflex)!;
    return lists.get(pool) ?? lists.set(pool, new CandidateList(reflex, pool)).get(pool)!;
  }

  private constructor(reflex: Reflex, pool: readonly Consumer[]) {
    this.#consumers = pool.filter(({ service }) => reflex.matchesService(service.identity.name));
    this.candidates = this.#consumers.map(candidateOf);
    this.#positions = new Map(this.candidates.map(({ id }, at) => [id, at]));
  }

  hasAnyOf(choices: Choices): boolean {
    return this.#consumers.some((consumer) => choices.has(consumer));
  }

  /** Those that may have the copy, in a new array, which a hook may sort. */
  allowedBy(choices: Choices): Candidate[] {
    return this.candidates.filter((_, at) => choices.has(this.#consumers[at]!));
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
  const consumers = candidates.map((one) => shownFor.get(one)!);
  let last = -1;
  return (_message, mayHave) => {
    let best: number | undefined;
    // From behind the last one chosen, so that equals are chosen round-robin.
    for (let step = 1; step <= consumers.length; step++) {
      const at = (last + step) % consumers.length;
      const { isFree, load } = consumers[at]!;
      if (isFree && (best === undefined || load < consumers[best]!.load) && mayHave(candidates[at]!)) best = at;
      if (best === at && load === 0) break;
    }
    return best === undefined ? undefined : candidates[(last = best)];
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
