import type { Declaration } from '../../../sdk/protocol/types.js';
import { merged } from '../../base/merged.js';
import type { Choices } from '../../core/choices.js';
import type { Consumer } from '../../core/service.js';
import type { Candidate, Chooser } from '../api.js';
import type { Reflex } from '../reflex.js';
import { serviceView } from './views.js';

const kept = new WeakMap<Reflex, WeakMap<readonly Consumer[], Slate>>();

/** The consumers of a pool that one reflex's entry matches, and what it is shown of each. It serves for many copies. */
export class Slate {
  readonly candidates: readonly Candidate[];
  /** What the reflex has prepared for them, if it prepares. */
  chooser: Chooser | undefined = undefined;
  readonly #consumers: readonly Consumer[];
  readonly #byCandidate: Map<unknown, Consumer>;

  static of(reflex: Reflex, { pool, isCurrent }: Choices): Slate {
    if (!isCurrent) return new Slate(reflex, pool);
    const slates = kept.get(reflex) ?? kept.set(reflex, new WeakMap()).get(reflex)!;
    return slates.get(pool) ?? slates.set(pool, new Slate(reflex, pool)).get(pool)!;
  }

  private constructor(reflex: Reflex, pool: readonly Consumer[]) {
    this.#consumers = pool.filter(({ service }) => reflex.matchesService(service.identity.name));
    this.candidates = this.#consumers.map(candidateOf);
    this.#byCandidate = new Map(this.candidates.map((candidate, at) => [candidate, this.#consumers[at]!]));
  }

  hasAnyOf(choices: Choices): boolean {
    return this.#consumers.some((consumer) => choices.has(consumer));
  }

  /** A new array, which a hook may sort. */
  listOf(choices: Choices): Candidate[] {
    const { candidates } = this;
    return choices.mayBar ? candidates.filter((_, at) => choices.has(this.#consumers[at]!)) : candidates.slice();
  }

  /** Undefined unless it is one of the candidates, and may have the copy. */
  consumerOf(candidate: unknown, choices: Choices): Consumer | undefined {
    const consumer = this.#byCandidate.get(candidate);
    return consumer !== undefined && choices.has(consumer) ? consumer : undefined;
  }
}

const shown = new WeakMap<Consumer, { declaration: Declaration; candidate: Candidate }>();
const shownFor = new WeakMap<Candidate, Consumer>();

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
  free: live(
    ({ service, pull, held, concurrency }) =>
      service.available && (pull ? service.pullers.length > 0 : held < concurrency),
  ),
};

function live(read: (consumer: Consumer) => unknown): PropertyDescriptor {
  return {
    enumerable: true,
    get(this: Candidate) {
      return read(shownFor.get(this)!);
    },
  };
}
