import type { Copy } from '../core/message.js';
import type { Eventually } from '../core/policy.js';
import type { Consumer } from '../core/service.js';
import type { Candidate } from './api.js';
import type { Generation } from './generation.js';
import { causedBy } from './hops.js';
import { messageView, serviceView } from './views.js';

/** Runs the `choose` chain until a reflex names one of the candidates. Each is shown those that its entry matches. */
export function choose(
  { message, attempts }: Copy,
  consumers: readonly Consumer[],
  generation: Generation,
): Eventually<Consumer | 'failed' | undefined> {
  const { event, lane } = message.route;
  const matches = (reflex: Generation['reflexes'][number]) =>
    consumers.filter(({ service }) => reflex.matchesService(service.identity.name));
  const reflexes = generation.with.choose.filter(
    (reflex) => reflex.sees(lane.peer) && reflex.matchesEvent(event) && matches(reflex).length > 0,
  );
  if (reflexes.length === 0) return undefined;
  const view = messageView(message, message.body!, message.details?.headers, attempts + 1);
  const offered = new Map<unknown, Consumer>();
  let chosen: Consumer | undefined;
  let index = 0;

  const refusal = generation.run({
    hook: 'choose',
    next: () => (chosen === undefined ? reflexes[index++] : undefined),
    call(reflex) {
      const candidates = matches(reflex).map((consumer) => {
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
  const finish = (reason: unknown) => (reason === undefined ? chosen : 'failed');
  return refusal instanceof Promise ? refusal.then(finish) : finish(refusal);
}

function candidateOf({ service, held, concurrency, pull }: Consumer): Candidate {
  const { identity, priority } = service;
  const free = pull ? service.pullers.length > 0 : held < concurrency;
  return Object.freeze({
    ...identity,
    properties: serviceView(service).properties,
    priority,
    running: held,
    concurrency,
    free,
  });
}
