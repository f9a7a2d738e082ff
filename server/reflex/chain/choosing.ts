import type { Declaration } from '../../../sdk/protocol/types.js';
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
  const matching = (reflex: Reflex) =>
    reflex.entry.match?.service === undefined
      ? consumers
      : consumers.filter(({ service }) => reflex.matchesService(service.identity.name));
  const reflexes = generation.with.choose.filter((reflex) => reflex.sees(message.route) && matching(reflex).length > 0);
  if (reflexes.length === 0) return undefined;
  const view = messageView(message, message.body!, message.details?.headers, attempts + 1);
  let offered: readonly Consumer[] = [];
  let shown: unknown[] = [];
  let chosen: Consumer | undefined;
  let index = 0;

  const refusal = generation.run({
    hook: 'choose',
    next: () => (chosen === undefined ? reflexes[index++] : undefined),
    call(reflex) {
      offered = matching(reflex);
      const candidates = offered.map(candidateOf);
      // The hook may sort its own.
      shown = [...candidates];
      return causedBy(view.headers, () => reflex.hooks.choose!(view, candidates));
    },
    take(result) {
      chosen = offered[shown.indexOf(result)];
      if (chosen === undefined) throw new Error('what it returned is not one of the candidates');
      return undefined;
    },
  });
  return andThen(refusal, (reason) => (reason === undefined ? chosen : 'failed'));
}

/** A hook may be shown thousands for each message, and few of them have changed since the last. */
const lastShown = new WeakMap<Consumer, { declaration: Declaration; candidate: Candidate }>();

function candidateOf(consumer: Consumer): Candidate {
  const { service, held, concurrency, pull } = consumer;
  const { identity, priority, declaration } = service;
  const free = pull ? service.pullers.length > 0 : held < concurrency;
  const last = lastShown.get(consumer);
  if (last?.declaration === declaration && last.candidate.running === held && last.candidate.free === free)
    return last.candidate;
  const { properties } = serviceView(service);
  const candidate = Object.freeze(merged(identity, { properties, priority, running: held, concurrency, free }));
  lastShown.set(consumer, { declaration, candidate });
  return candidate;
}
