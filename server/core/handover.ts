import { Span } from '../../sdk/protocol/bytes.js';
import { decode } from '../../sdk/protocol/decode.js';
import { failure, messageOf } from '../../sdk/protocol/errors.js';
import { suits } from './candidates.js';
import { Choices } from './choices.js';
import type { Crew } from './crew.js';
import { halt, type Resume, stall } from './crowd.js';
import { blankTicket, directRefusal, issueTicket } from './direct.js';
import type { Copy } from './message.js';
import { chosenForSession } from './openers.js';
import type { Partition } from './partition.js';
import type { DeliveryVerdict } from './policy.js';
import type { Consumer } from './service.js';

/** The last step of a copy that the dispatcher has found room for: its receiver's schema, then the reflexes. */
export class Handover {
  /** Copies that wait again after an async `choose` has named nobody, with the crew that it was asked about. */
  #unchosen = new WeakMap<Copy, Crew>();

  constructor(readonly core: Partition) {}

  /** Gives a copy that is in no queue to the consumer, if it may have it. */
  offer(copy: Copy, consumer: Consumer, isChosen = copy.queue.chosen !== undefined): void {
    const { outcomes, policy, holdback } = this.core;
    const { message } = copy;
    copy.state = 'aside';
    try {
      if (message.details !== undefined && outcomes.expireIfDue(copy)) return;
      if (message.route.direct) return this.#handTicket(copy, consumer);
      if (!suits(message, consumer)) return outcomes.passOver(copy, consumer, undefined);
      if (holdback.holdsBehind(copy, consumer.service)) return;
      if (message.route.copies === 'all' || isChosen) return this.#inspect(copy, consumer);
      const chosen = chosenForSession(copy, message.body!);
      if (chosen === undefined && policy.chooses(message.route) && !this.#takeUnchosen(copy))
        this.#choose(copy, consumer);
      else this.#follow(copy, chosen, consumer);
    } catch (error) {
      this.#setAside(copy, error);
    }
  }

  /** The reflexes have changed. */
  askAgain(): void {
    this.#unchosen = new WeakMap();
  }

  #handTicket(copy: Copy, consumer: Consumer): void {
    const { message } = copy;
    // Its worker is back from a broken link and may have run it, so only the worker may send the caller the other way.
    const ticket =
      copy.history === 'suspect'
        ? blankTicket()
        : (directRefusal(this.core, message.route, [consumer]) ?? issueTicket(message, consumer));
    if (ticket instanceof Span) this.core.leases.grant(copy, consumer, ticket, message.details?.headers);
    else this.core.outcomes.fail(copy, ticket);
  }

  #choose(copy: Copy, offered: Consumer): void {
    // Held here, since the cache may let go of it while the hook waits.
    const body = copy.message.body!;
    const choices = new Choices(copy);
    const choice = this.core.policy.choose(choices);
    if (!(choice instanceof Promise)) return this.#follow(copy, choice, offered);
    // All of them wait, or a later copy could reach the chosen one first.
    this.#await(copy, choice, halt(copy), (answer) => {
      if (answer === 'failed') return this.#follow(copy, answer, offered);
      // An earlier message of its session may have been chosen for meanwhile.
      const chosen = chosenForSession(copy, body) ?? answer;
      if (chosen === undefined) this.#leaveToDefault(choices, offered);
      else if (!choices.has(chosen)) this.core.dispatcher.place(copy);
      else if (choices.isCurrent) this.#sendTo(copy, chosen);
      else this.#queueFor(copy, chosen);
    });
  }

  /** The one who was offered the copy has had its turn for it, but may have lost its room while the hook waited. */
  #leaveToDefault(choices: Choices, offered: Consumer): void {
    const { copy } = choices;
    const { address } = copy.queue;
    const { dispatcher } = this.core;
    if (offered.addresses.has(address) && choices.has(offered) && dispatcher.admitsAtOnce(copy, offered))
      return this.#sendAdmitted(copy, offered);
    if (choices.isCurrent) this.#unchosen.set(copy, address.crew);
    dispatcher.place(copy);
  }

  #takeUnchosen(copy: Copy): boolean {
    const crew = this.#unchosen.get(copy);
    return crew !== undefined && this.#unchosen.delete(copy) && crew === copy.queue.address.crew;
  }

  /** The one who was offered the copy must still have room, if it is to get it. */
  #follow(copy: Copy, choice: Consumer | 'failed' | undefined, offered: Consumer): void {
    if (choice === undefined || choice === offered) this.#inspect(copy, offered);
    else if (choice === 'failed') this.core.holdback.hold(copy, offered.service);
    else this.#sendTo(copy, choice);
  }

  #sendTo(copy: Copy, chosen: Consumer): void {
    if (this.core.dispatcher.admitsAtOnce(copy, chosen)) this.#sendAdmitted(copy, chosen);
    else this.#queueFor(copy, chosen);
  }

  #sendAdmitted(copy: Copy, consumer: Consumer): void {
    if (!this.core.holdback.holdsBehind(copy, consumer.service)) this.#inspect(copy, consumer);
  }

  #queueFor(copy: Copy, chosen: Consumer): void {
    const { backlog, dispatcher, siblings } = this.core;
    backlog.move(copy, copy.queue.address.excluding([...copy.queue.excluded], chosen));
    siblings.promise(copy, chosen);
    dispatcher.place(copy);
  }

  #inspect(copy: Copy, consumer: Consumer): void {
    const body = copy.message.body!;
    const verdict = this.core.policy.inspect(copy, consumer.service);
    if (verdict instanceof Promise) this.#handLater(copy, consumer, body, verdict);
    else this.#hand(copy, consumer, body, verdict);
  }

  #handLater(copy: Copy, consumer: Consumer, body: Span, verdict: Promise<DeliveryVerdict>): void {
    const { service } = consumer;
    const { attachment } = service;
    const { recalls } = consumer;
    const { address } = copy.queue;
    // Or a later message of the same session could bind it elsewhere, and start first.
    const resume = address.opens ? halt(copy) : stall(service, copy);
    // Likewise, without its place in a quota it would go to another receiver, which may have started later mail.
    const vacate = this.core.quotas.reserve(consumer, address);
    const goOn = (result: DeliveryVerdict) => {
      const stillWanted =
        service.attachment === attachment &&
        service.available &&
        copy.queue.address === address &&
        consumer.addresses.has(address);
      // What has been handed back meanwhile comes before it.
      const stillNext = consumer.recalls === recalls;
      if (stillWanted && stillNext && consumer.hasRoomFor(copy, Infinity) && suits(copy.message, consumer, body))
        this.#hand(copy, consumer, body, result);
      else this.core.dispatcher.place(copy);
    };
    this.#await(copy, verdict, resume, goOn, vacate);
    this.core.siblings.promise(copy, consumer);
  }

  /** Once a reflex has answered, ends the halt and goes on with the copy if it still waits. */
  #await<T>(copy: Copy, answer: Promise<T>, resume: Resume, goOn: (answer: T) => void, undo?: () => void): void {
    const { dispatcher, outcomes } = this.core;
    void answer.then((result) => {
      dispatcher.together(() => {
        undo?.();
        const resumed = resume();
        try {
          if (copy.state === 'aside' && !outcomes.expireIfDue(copy)) goOn(result);
        } catch (error) {
          this.#setAside(copy, error);
        }
        // After the copy, or the next one could halt its receiver again before it had left.
        for (const subject of resumed) dispatcher.wake(subject);
      });
    });
  }

  #hand(copy: Copy, consumer: Consumer, body: Span, verdict: DeliveryVerdict): void {
    const { leases, outcomes, holdback } = this.core;
    if (copy.queue.address.opens && (verdict === undefined || verdict.is === 'changed'))
      return this.core.sessions.bind(copy, consumer.service);
    if (verdict === undefined) return leases.grant(copy, consumer, body, copy.message.details?.headers);
    if (verdict.is === 'rejected') return outcomes.passOver(copy, consumer, verdict.reason);
    if (verdict.is === 'failed') return holdback.hold(copy, consumer.service);
    const problem = consumer.validator?.check(decode(verdict.body, 'peek'), 'body');
    if (problem === undefined) return leases.grant(copy, consumer, verdict.body, verdict.headers);
    this.core.log.error({ event: consumer.event, problem }, "onDeliver made a body that its receiver's schema refuses");
    holdback.hold(copy, consumer.service);
  }

  /** One copy that cannot be handed out, such as one whose stored body is damaged, must not stop the rest. */
  #setAside(copy: Copy, error: unknown): void {
    const { id } = copy.message;
    this.core.log.error({ err: error, id }, 'a message cannot be delivered');
    // One that is leased already fails when its time is up.
    if (copy.waits)
      this.core.outcomes.fail(copy, failure('INTERNAL', `${id} cannot be delivered: ${messageOf(error)}`));
  }
}
