import type { Consumer } from '../../core/model/consumer.js';
import { andThen, type Choices, type Eventually } from '../../core/model/policy.js';
import type { Candidate, Message, PreparedChoice } from '../api.js';
import type { Reflex } from '../reflex.js';
import type { Generation } from './generation.js';
import { causedBy } from '../hops.js';
import { senderOf } from '../rests.js';
import { leastLoaded, CandidateList } from './candidate-list.js';
import { messageView } from './views.js';

/** Runs the `choose` chain until a reflex names one of the candidates. Each is shown those that its entry matches. */
export function choose(choices: Choices, generation: Generation): Eventually<Consumer | 'failed' | undefined> {
  const { message, attempts } = choices.copy;
  const reflexes = generation.with.choose.filter((reflex) => reflex.sees(message.route));
  const body = message.body!;
  let view: Message | undefined;
  let asking: ChooseCall;
  let chosen: Consumer | undefined;

  const refusal = generation.run({
    hook: 'choose',
    cause: senderOf(message.route),
    next() {
      for (let reflex; chosen === undefined && (reflex = reflexes.shift()) !== undefined;) {
        const list = CandidateList.of(reflex, choices);
        if (!list.hasAnyOf(choices)) continue;
        asking = new ChooseCall(list, choices);
        view ??= messageView(message, body, message.details?.headers, attempts + 1);
        return reflex;
      }
      return undefined;
    },
    call: (reflex) => causedBy(view!.headers, () => asking.ask(reflex, view!)),
    take(result) {
      chosen = asking.consumerNamed(result as Candidate | null);
      return undefined;
    },
  });
  return andThen(refusal, (reason) => (reason === undefined ? chosen : 'failed'));
}

/** One call of one reflex's `choose`, for one copy. */
class ChooseCall {
  /** Whom it was told the copy may go to. It is no fault of the reflex if that changes while it waits. */
  #allowed: Candidate[] = [];

  constructor(
    readonly list: CandidateList,
    readonly choices: Choices,
  ) {}

  ask({ hooks }: Reflex, message: Message): unknown {
    const { list } = this;
    const { prepare } = (hooks as { choose: Partial<PreparedChoice> }).choose;
    if (prepare === undefined) {
      this.#allowed = list.allowedBy(this.choices);
      return hooks.choose!(message, this.#allowed.slice());
    }
    const chooser = (list.chooser ??= prepare(list.candidates.slice(), message.event, leastLoaded));
    return chooser(message, (candidate) => this.#mayHave(candidate) && this.#allowed.push(candidate) > 0);
  }

  consumerNamed(named: Candidate | null): Consumer {
    const consumer = this.list.consumerOf(named);
    if (consumer !== undefined && (this.choices.has(consumer) || this.#allowed.includes(named!))) return consumer;
    throw new Error('what it returned is not one of the candidates');
  }

  #mayHave(candidate: Candidate): boolean {
    const consumer = this.list.consumerOf(candidate);
    return consumer !== undefined && this.choices.has(consumer);
  }
}
