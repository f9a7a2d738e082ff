import type { Declaration } from '../../../sdk/protocol/types.js';
import { merged } from '../../base/merged.js';
import { sameItems } from '../../base/same-items.js';
import type { Copy } from '../../core/message.js';
import { andThen, type Eventually } from '../../core/policy.js';
import type { Consumer } from '../../core/service.js';
import type { Candidate, Message } from '../api.js';
import type { Reflex } from '../reflex.js';
import type { Generation } from './generation.js';
import { causedBy } from './hops.js';
import { messageView, serviceView } from './views.js';

/** Runs the `choose` chain until a reflex names one of the candidates. Each is shown those that its entry matches. */
export function choose(
  { message, attempts, queue }: Copy,
  consumers: readonly Consumer[],
  generation: Generation,
): Eventually<Consumer | 'failed' | undefined> {
  // Any other list has been made for this message alone.
  const slateFor = consumers === queue.address.crew.available ? keptSlate : slateOf;
  const reflexes = generation.with.choose.filter((reflex) => reflex.sees(message.route));
  const body = message.body!;
  let view: Message | undefined;
  let slate: Slate;
  let chosen: Consumer | undefined;

  const refusal = generation.run({
    hook: 'choose',
    next() {
      for (let reflex; chosen === undefined && (reflex = reflexes.shift()) !== undefined;) {
        slate = slateFor(reflex, consumers);
        if (slate.candidates.length === 0) continue;
        view ??= messageView(message, body, message.details?.headers, attempts + 1);
        return reflex;
      }
      return undefined;
    },
    call: (reflex) => causedBy(view!.headers, () => reflex.hooks.choose!(view!, lend(slate))),
    take(result) {
      chosen = slate.consumers[slate.candidates.indexOf(result as Candidate)];
      if (chosen === undefined) throw new Error('what it returned is not one of the candidates');
      return undefined;
    },
  });
  return andThen(refusal, (reason) => (reason === undefined ? chosen : 'failed'));
}

/** The consumers that one reflex may choose from, and what it is shown of each. */
interface Slate {
  readonly consumers: readonly Consumer[];
  readonly candidates: readonly Candidate[];
  lent: Candidate[];
}

const kept = new WeakMap<Reflex, WeakMap<readonly Consumer[], Slate>>();
const shown = new WeakMap<Consumer, { declaration: Declaration; candidate: Candidate }>();
const consumerOf = new WeakMap<Candidate, Consumer>();

function slateOf(reflex: Reflex, all: readonly Consumer[]): Slate {
  const consumers =
    reflex.entry.match?.service === undefined
      ? all
      : all.filter(({ service }) => reflex.matchesService(service.identity.name));
  return { consumers, candidates: consumers.map(candidateOf), lent: [] };
}

/** For a crew's own list, which may be of thousands and serves for many messages. */
function keptSlate(reflex: Reflex, all: readonly Consumer[]): Slate {
  const slates = kept.get(reflex) ?? kept.set(reflex, new WeakMap()).get(reflex)!;
  return slates.get(all) ?? slates.set(all, slateOf(reflex, all)).get(all)!;
}

/** A hook gets the same array again, unless it has sorted or otherwise changed it. */
function lend(slate: Slate): Candidate[] {
  return sameItems(slate.candidates, slate.lent) ? slate.lent : (slate.lent = slate.candidates.slice());
}

function candidateOf(consumer: Consumer): Candidate {
  const { service, concurrency } = consumer;
  const { identity, priority, declaration } = service;
  const last = shown.get(consumer);
  if (last?.declaration === declaration) return last.candidate;
  const fixed = merged(identity, { properties: serviceView(service).properties, priority, concurrency });
  const candidate = Object.freeze(Object.defineProperties(fixed, LIVE_LOAD) as Candidate);
  shown.set(consumer, { declaration, candidate });
  consumerOf.set(candidate, consumer);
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
      return read(consumerOf.get(this)!);
    },
  };
}
