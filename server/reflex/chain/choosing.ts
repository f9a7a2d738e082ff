import { merged } from '../../base/merged.js';
import type { Copy } from '../../core/message.js';
import { andThen, type Eventually } from '../../core/policy.js';
import type { Consumer } from '../../core/service.js';
import type { Candidate } from '../api.js';
import type { Reflex } from '../reflex.js';
import type { Generation } from './generation.js';
import { causedBy } from './hops.js';
import { messageView, serviceView } from './views.js';

/** Runs the `choose` chain until a reflex names one of the candidates. Each is shown those that its entry matches. */
export function choose(
  { message, attempts }: Copy,
  consumers: readonly Consumer[],
  generation: Generation,
): Eventually<Consumer | 'failed' | undefined> {
  const matching = (reflex: Reflex) => consumers.filter(({ service }) => reflex.matchesService(service.identity.name));
  const reflexes = generation.with.choose.filter((reflex) => reflex.sees(message.route) && matching(reflex).length > 0);
  if (reflexes.length === 0) return undefined;
  const view = messageView(message, message.body!, message.details?.headers, attempts + 1);
  const offered = new Map<unknown, Consumer>();
  let chosen: Consumer | undefined;
  let index = 0;

  const refusal = generation.run({
    hook: 'choose',
    next: () => (chosen === undefined ? reflexes[index++] : undefined),
    call(reflex) {
      const candidates = matching(reflex).map((consumer) => {
        const candidate = candidateOf(consumer);
        offered.set(candidate, consumer);
        return candidate;
      });
      return causedBy(view.headers, () => reflex.hooks.choose!(view, candidates));
    },
    take(result) {
      chosen = offered.get(result);
      if (chosen === undefined) throw new Error('what it returned is not one of the candidates');
      return undefined;
    },
  });
  return andThen(refusal, (reason) => (reason === undefined ? chosen : 'failed'));
}

function candidateOf({ service, held, concurrency, pull }: Consumer): Candidate {
  const { identity, priority } = service;
  const free = pull ? service.pullers.length > 0 : held < concurrency;
  const { properties } = serviceView(service);
  return Object.freeze(merged(identity, { properties, priority, running: held, concurrency, free }));
}
