import { Span } from '../../../sdk/protocol/bytes.js';
import { type Failure, failure, messageOf } from '../../../sdk/protocol/errors.js';
import type { Address } from '../model/address.js';
import type { Agenda } from '../model/agenda.js';
import type { Consumer } from '../model/consumer.js';
import { Attempt, boundTo, type Copy, Lease, Reservation } from '../model/copy.js';
import type { Message } from '../model/message.js';
import { andThen, type DeliveryVerdict, type Eventually } from '../model/policy.js';
import type { Runtime } from '../model/runtime.js';
import type { Service } from '../model/service.js';
import type { PageOut } from '../paging/page-out.js';
import type { Segments } from '../persistence/segments.js';
import type { Backlog } from '../queues/backlog.js';
import { type Checking, isAllowed, suits } from '../queues/candidates.js';
import type { CopyStates } from '../queues/copy-states.js';
import type { SeveralCopies } from '../queues/several-copies.js';
import { blankTicket, directRefusal, issueTicket } from '../sessions/direct.js';
import type { Sessions } from '../sessions/sessions.js';
import type { Outcomes } from '../settlement/outcomes.js';
import { choicesFor, refusingSchemas } from './choices.js';
import type { Eligibility } from './eligibility.js';
import type { HookRetries } from './hook-retries.js';
import type { Leases } from './leases.js';

interface Deps extends Runtime {
  readonly agenda: Agenda;
  readonly backlog: Backlog;
  readonly copies: CopyStates;
  readonly eligibility: Eligibility;
  readonly hookRetries: HookRetries;
  readonly leases: Leases;
  readonly outcomes: Outcomes;
  readonly pageOut: PageOut;
  readonly segments: Segments;
  readonly sessions: Sessions;
  readonly severalCopies: SeveralCopies;
}

/** The last step of a copy that the dispatcher has found room for: its receiver's schema, then the reflexes. */
export class DeliveryPipeline {
  /** Copies that wait again after an async `choose` has named nobody, with the consumers that it was asked about. */
  #unchosen = new WeakMap<Copy, readonly Consumer[]>();
  /** The copies that hold up the services at their address, with all that have been there meanwhile. */
  readonly #deciding = new Set<{ copy: Copy; address: Address; services: Set<Service> }>();

  constructor(readonly deps: Deps) {}

  /** Gives the copy to the consumer if it may have it, and otherwise moves it on. Its body must be in memory. */
  offer(copy: Copy, consumer: Consumer): void {
    const { outcomes, policy, hookRetries } = this.deps;
    const { route, details, body } = copy.message;
    try {
      if (details !== undefined && outcomes.expireIfDue(copy)) return;
      if (route.direct) return this.#giveTicket(copy, consumer);
      const isSuited = suits(copy, consumer);
      if (isSuited instanceof Promise) return this.#awaitCheck(copy, isSuited);
      if (!isSuited) return this.#passOver(copy, consumer);
      if (hookRetries.holdsBehind(copy, consumer.service)) return;
      if (route.copies === 'all' || copy.queue.chosen !== undefined) return this.#inspect(copy, consumer);
      const chosen = chosenForSession(copy, body!);
      if (chosen === undefined && policy.chooses(route) && !this.#takeUnchosen(copy)) this.#choose(copy, consumer);
      else this.#follow(copy, chosen, consumer);
    } catch (error) {
      this.#failOn(copy, error);
    }
  }

  /** For a consumer that may be running the copy already, so only `onDeliver` is asked, for the body that it is to get. */
  offerAgain(copy: Copy, consumer: Consumer): void {
    try {
      if (copy.message.route.direct) this.#giveTicket(copy, consumer);
      else this.#inspect(copy, consumer);
    } catch (error) {
      this.#failOn(copy, error);
    }
  }

  /** Brings bodies back into memory. Where one is damaged, its queued copies become dead letters. */
  async loadBodies(messages: readonly Message[]): Promise<void> {
    for (const [message, reason] of await this.deps.segments.load(messages)) {
      for (const copy of message.copies())
        if (copy.state === 'queued') this.deps.outcomes.fail(copy, { ...reason, outcome: copy.outcome });
    }
  }

  /** Holds up a service that has just come to an address where a hook or a schema is deciding. */
  joined(service: Service): void {
    for (const { copy, address, services } of this.#deciding) {
      if (services.has(service) || !service.consumers.some(({ addresses }) => addresses.has(address))) continue;
      services.add(service);
      service.heldUpBy.push(copy);
    }
  }

  /** The reflexes have changed. */
  askAgain(): void {
    this.#unchosen = new WeakMap();
  }

  #giveTicket(copy: Copy, consumer: Consumer): void {
    const { message } = copy;
    // Its worker is back from a broken link and may have run it, so only the worker may send the caller the other way.
    const ticket =
      copy.history === 'suspect'
        ? blankTicket()
        : (directRefusal(this.deps.policy, message.route, [consumer]) ?? issueTicket(message, consumer));
    if (ticket instanceof Span) this.deps.leases.grant(copy, consumer, ticket, message.details?.headers);
    else this.deps.outcomes.fail(copy, ticket);
  }

  #choose(copy: Copy, offered: Consumer): void {
    const { backlog, copies, policy } = this.deps;
    // Held here, since the cache may let go of it while the hook waits.
    const body = copy.message.body!;
    const choices = choicesFor(copy);
    if (choices instanceof Promise) return this.#awaitCheck(copy, choices);
    const choice = policy.choose(choices);
    if (!(choice instanceof Promise)) return this.#follow(copy, choice, offered);
    const { available } = copy.queue.address;
    copies.set(copy, 'choosing');
    // All of them wait, or a later copy could reach the chosen one first.
    this.#await(copy, choice, this.#holdUpAll(copy), (answer) => {
      if (answer === 'failed') return this.#follow(copy, answer, offered);
      // An earlier message of its session may have been chosen for meanwhile.
      const chosen = chosenForSession(copy, body) ?? answer;
      if (chosen === undefined) this.#unchosen.set(copy, available);
      if (chosen !== undefined && choices.has(chosen)) backlog.enqueueFor(copy, chosen);
      else backlog.enqueue(copy);
    });
  }

  #takeUnchosen(copy: Copy): boolean {
    return this.#unchosen.get(copy) === copy.queue.address.available && this.#unchosen.delete(copy);
  }

  #follow(copy: Copy, choice: Consumer | 'failed' | undefined, offered: Consumer): void {
    if (choice === undefined || choice === offered) this.#inspect(copy, offered);
    else if (choice === 'failed') this.deps.hookRetries.hold(copy, offered.service);
    else this.deps.backlog.enqueueFor(copy, choice);
  }

  #inspect(copy: Copy, consumer: Consumer): void {
    const body = copy.message.body!;
    let verdict = this.deps.policy.inspect(copy, consumer.service);
    if (verdict !== undefined && !copy.queue.address.opensSessions) verdict = this.#checkChange(verdict, consumer);
    if (verdict instanceof Promise) this.#applyLater(copy, consumer, body, verdict);
    else this.#apply(copy, consumer, body, verdict);
  }

  /** A reflex that makes a body which its receiver's schema refuses has failed. */
  #checkChange(answer: Eventually<DeliveryVerdict>, { validator, event }: Consumer): Eventually<DeliveryVerdict> {
    if (validator === undefined) return answer;
    return andThen(answer, (verdict) =>
      andThen(verdict?.is === 'changed' ? validator.judge(verdict.body, 'body') : undefined, (problem) => {
        if (problem === undefined) return verdict;
        this.deps.log.error({ event, problem }, "onDeliver made a body that its receiver's schema refuses");
        return { is: 'failed' };
      }),
    );
  }

  #applyLater(copy: Copy, consumer: Consumer, body: Span, verdict: Promise<DeliveryVerdict>): void {
    const { copies, eligibility, leases, severalCopies } = this.deps;
    const { service, recalls } = consumer;
    const { attachment } = service;
    const { address } = copy.queue;
    const mayBeRunning = copy.state instanceof Attempt;
    // Without its place in a quota it would go to another receiver, which may have started later mail.
    if (!mayBeRunning) copies.set(copy, new Reservation(consumer));
    severalCopies.assign(copy, consumer);
    // Likewise, a later message of a new session could bind that elsewhere, and start first.
    const resume = address.opensSessions ? this.#holdUpAll(copy) : this.#stall(service, copy);
    this.#await(copy, verdict, resume, (result) => {
      const isThere = service.attachment === attachment && consumer.addresses.has(address);
      if (isThere && mayBeRunning) return this.#apply(copy, consumer, body, result);
      // A probe may have come in place of the `get` that it was meant for.
      if (consumer.pull) service.answerProbes(copy);
      // What has been handed back meanwhile comes before it.
      const isNext = consumer.recalls === recalls && copy.queue.address === address;
      const hasRoom = eligibility.hasRoomFor(consumer, copy) && (!address.opensSessions || service.takesSessions);
      if (isThere && service.available && isNext && hasRoom && isAllowed(copy, consumer))
        this.#apply(copy, consumer, body, result);
      else leases.giveBack(copy);
    });
  }

  /** The copy waits in its place. So do all its receivers, or the time that a check takes would choose among them. */
  #awaitCheck(copy: Copy, checking: Checking): void {
    if (copy.state === 'new') this.deps.backlog.enqueue(copy);
    // Its verdict would not come back from the disk with it.
    const unpin = this.deps.pageOut.pin(copy.message.id);
    void checking.then(this.#holdUpAll(copy)).then(unpin);
  }

  /** Keeps later mail from all that the copy is addressed to, until the returned function is called. */
  #holdUpAll(copy: Copy): () => void {
    const { agenda } = this.deps;
    const { address } = copy.queue;
    const services = new Set(address.consumers.map(({ service }) => service));
    const deciding = { copy, address, services };
    this.#deciding.add(deciding);
    for (const service of services) service.heldUpBy.push(copy);
    return () => {
      this.#deciding.delete(deciding);
      for (const service of services) {
        service.heldUpBy = service.heldUpBy.filter((other) => other !== copy);
        agenda.addService(service);
      }
    };
  }

  #stall(service: Service, copy: Copy): () => void {
    const resume = this.deps.agenda.stall(service);
    service.heldUpBy.push(copy);
    return () => {
      service.heldUpBy = service.heldUpBy.filter((other) => other !== copy);
      resume();
    };
  }

  /** Once a reflex has answered, goes on with the copy if it still waits for that. */
  #await<T>(copy: Copy, answer: Promise<T>, resume: () => void, goOn: (answer: T) => void): void {
    const { state } = copy;
    void answer.then((result) => {
      resume();
      try {
        if (copy.state === state && !(copy.waits && this.deps.outcomes.expireIfDue(copy))) goOn(result);
      } catch (error) {
        this.#failOn(copy, error);
      }
    });
  }

  #apply(copy: Copy, consumer: Consumer, body: Span, verdict: DeliveryVerdict): void {
    const { leases, hookRetries, sessions } = this.deps;
    if (verdict?.is === 'rejected') return this.#passOver(copy, consumer, verdict.reason);
    if (verdict?.is === 'failed') return hookRetries.hold(copy, consumer.service);
    if (copy.queue.address.available.length > 1) consumer.lastServed = ++lastServed;
    if (copy.queue.address.opensSessions) return sessions.bind(copy, consumer.service);
    if (verdict === undefined) leases.grant(copy, consumer, body, copy.message.details?.headers);
    else leases.grant(copy, consumer, verdict.body, verdict.headers);
  }

  /** Takes a copy away from a consumer that cannot have it. A reflex has given the `reason`, if there is one. */
  #passOver(copy: Copy, consumer: Consumer, reason?: Failure): void {
    const { backlog, outcomes } = this.deps;
    const { route, details } = copy.message;
    const { service } = consumer;
    if (boundTo(copy) !== undefined && (reason !== undefined || route.persistent)) {
      details?.takenBy?.delete(service.id);
      return outcomes.skip(copy, reason);
    }
    // A pool's standby goes with its workers, or the copy would wait for ever for more of them.
    const standbys = copy.queue.address.consumers.filter(
      (other) => other.service.standby && other.service.identity.name === service.identity.name,
    );
    const isBarred = reason !== undefined || route.excludes(service.id);
    const refusers = isBarred ? [consumer] : isAllowed(copy, consumer) ? refusingSchemas(copy, consumer) : [];
    if (refusers instanceof Promise) return this.#awaitCheck(copy, refusers);
    backlog.enqueue(copy, [...refusers, ...standbys]);
    if (reason !== undefined && !copy.queue.hasConsumers && !route.persistent) outcomes.fail(copy, reason);
  }

  /** One copy that cannot be handed out must not stop the rest. */
  #failOn(copy: Copy, error: unknown): void {
    const { id } = copy.message;
    this.deps.log.error({ err: error, id }, 'a message cannot be delivered');
    // One that is leased already fails when its time is up.
    if (!copy.settled && !(copy.state instanceof Lease))
      this.deps.outcomes.fail(copy, failure('INTERNAL', `${id} cannot be delivered: ${messageOf(error)}`));
  }
}

let lastServed = 0;

/**
 * The consumer for a copy whose session already has mail that waits for a chosen service. If the session were bound
 * elsewhere, that mail would start after what the other service has had meanwhile.
 */
function chosenForSession(copy: Copy, body: Span): Consumer | undefined {
  const { message, queue } = copy;
  if (!queue.address.opensSessions) return undefined;
  for (const earlier of message.details!.session!.copies) {
    const service = earlier.queue.chosen?.service;
    if (!service?.available || !service.takesSessions) continue;
    // A check that is still under way is waited for when the copy is offered there.
    return service.consumers.find(
      (one) => one.addresses.has(queue.address) && queue.isFor(one) && suits(copy, one, body) !== false,
    );
  }
  return undefined;
}
