import type { Choices } from '../../core/choices.js';
import { andThen, type Eventually } from '../../core/policy.js';
import type { Consumer } from '../../core/service.js';
import type { Candidate, Message, PreparedChoice } from '../api.js';
import type { Reflex } from '../reflex.js';
import type { Generation } from './generation.js';
import { causedBy } from './hops.js';
import { Slate } from './slate.js';
import { messageView } from './views.js';

/** Runs the `choose` chain until a reflex names one of the candidates. Each is shown those that its entry matches. */
export function choose(choices: Choices, generation: Generation): Eventually<Consumer | 'failed' | undefined> {
  const { message, attempts } = choices.copy;
  const reflexes = generation.with.choose.filter((reflex) => reflex.sees(message.route));
  const body = message.body!;
  let view: Message | undefined;
  let slate: Slate;
  let chosen: Consumer | undefined;

  const refusal = generation.run({
    hook: 'choose',
    next() {
      for (let reflex; chosen === undefined && (reflex = reflexes.shift()) !== undefined;) {
        slate = Slate.of(reflex, choices);
        if (!slate.hasAnyOf(choices)) continue;
        view ??= messageView(message, body, message.details?.headers, attempts + 1);
        return reflex;
      }
      return undefined;
    },
    call: (reflex) => causedBy(view!.headers, () => ask(reflex, view!, slate, choices)),
    take(result) {
      chosen = slate.consumerOf(result as Candidate | null, choices);
      if (chosen === undefined) throw new Error('what it returned is not one of the candidates');
      return undefined;
    },
  });
  return andThen(refusal, (reason) => (reason === undefined ? chosen : 'failed'));
}

function ask({ hooks }: Reflex, message: Message, slate: Slate, choices: Choices): unknown {
  const { prepare } = (hooks as { choose: Partial<PreparedChoice> }).choose;
  if (prepare === undefined) return hooks.choose!(message, slate.listOf(choices));
  const chooser = (slate.chooser ??= prepare(slate.candidates.slice(), message.event));
  return chooser(message, (candidate) => slate.consumerOf(candidate, choices) !== undefined);
}
