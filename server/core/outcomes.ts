import { now } from '../../sdk/base/time.js';
import { Span } from '../../sdk/protocol/bytes.js';
import { failure, type Failure } from '../../sdk/protocol/errors.js';
import { taskTime } from '../base/clock.js';
import type { Address } from './address.js';
import { isAllowed, refusalTest } from './candidates.js';
import { groupOf } from './forward.js';
import type { Thrown } from './handler-errors.js';
import { Copy, Death, Lease, type Message, NO_REPLY } from './message.js';
import type { Partition } from './partition.js';
import type { Settlement } from './policy.js';
import type { Exclusion } from './queue.js';
import { boundTo, isOneOfSeveral, isSeed } from './records.js';
import type { Consumer } from './service.js';

/** Past so many, all the schemas are checked at once. One by one they would cost the square of their number. */
const MAX_SINGLE_REFUSALS = 4;

/** The one way for a copy to end, and for its sender to hear of it. */
export class Outcomes {
  readonly expiries = this.core.deadlines<Message>((message) => this.#expire(message));
  /** Copies since the server started. Every copy ever made is among these or still open. */
  readonly counts = { acknowledged: 0, cleared: 0, failed: 0 };

  constructor(readonly core: Partition) {}

  succeed(copy: Copy, reply: Span | undefined): void {
    const { message } = copy;
    this.#count(copy, 'acknowledged');
    this.#settle(copy, 'ended');
    reply = message.route.replies ? (reply ?? NO_REPLY) : undefined;
    const forward = message.details?.forward;
    if (reply !== undefined && forward?.offer(message, reply) && message.route.submit)
      this.core.results.hold(message, reply);
    if (message.open === 0 || forward !== undefined) this.answer(message, reply);
  }

  /** Ends a copy that is no longer wanted. A sender that waits for it is given `reason`, if there is one. */
  drop(copy: Copy, reason?: Failure): void {
    const { message } = copy;
    if (reason !== undefined) this.answer(message, reason);
    this.#count(copy, 'cleared');
    if (copy.isUndelivered) this.#countDelivery(message);
    this.#settle(copy, 'ended');
    if (message.open === 0) this.answer(message, undefined);
  }

  /** Dead-letters a copy. Transient mail gets a dead letter only when a handler has failed on it. */
  fail(copy: Copy, reason: Failure, thrown?: Thrown): void {
    this.#fail(copy, reason, thrown);
    // The failure was not the send's, but may have been the last thing that it waited for.
    if (copy.message.details?.part?.optional) this.answer(copy.message, undefined);
  }

  #fail(copy: Copy, reason: Failure, thrown: Thrown | undefined): void {
    const { message } = copy;
    const { route } = message;
    const { deadLetters, segments } = this.core;
    const awaited = route.until !== 'accepted' && message.details?.answered !== true;
    this.#count(copy, 'failed', reason);
    if (copy.history === 'fresh') this.core.capacity.reserve(message, 0);
    const shown = thrown?.shown ?? reason;
    this.answer(message, shown);
    const noRoom = message.segment === undefined && this.core.committer.isBackedUp;
    if (!route.stored && reason.code !== 'DAMAGED' && (route.request || copy.attempts === 0 || noRoom)) {
      if (!awaited && !route.request) deadLetters.notifyNow(copy, shown);
      return this.#settle(copy, 'ended');
    }
    if (message.segment === undefined) {
      segments.add(message);
      this.core.lanes.touch(route.lane);
    }
    const holder = copy.state instanceof Lease && isOneOfSeveral(copy) ? copy.state.consumer.service.id : undefined;
    this.#settle(copy, new Death(reason, now(), route.request, holder, deadLetters.affordable(thrown)));
    // Its body is on disk, or on its way there.
    if (message.open === 0) message.body = undefined;
    deadLetters.add(copy);
  }

  /** A broadcast's copy that found its mailbox full. It becomes a dead letter when its message is released. */
  stillborn(message: Message, address: Address, reason: Failure): void {
    new Copy(message, address.main).state = new Death(reason, now(), false);
    this.core.backlog.keep(message);
  }

  released(copy: Copy): void {
    if (!(copy.state instanceof Death)) return;
    this.#count(copy, 'failed', copy.state.reason);
    this.core.deadLetters.add(copy);
  }

  /** Takes a copy away from a consumer that cannot have it: its schema refuses it, or a reflex gave `reason`. */
  passOver(copy: Copy, consumer: Consumer, reason: Failure | undefined): void {
    const { route, details } = copy.message;
    if (boundTo(copy) !== undefined && (reason !== undefined || route.persistent)) {
      details?.takenBy?.delete(consumer.service.id);
      return this.drop(copy, isLastToBeSkipped(copy) ? reason : undefined);
    }
    // Or it would wait for ever for more instances of the same.
    const standIns = copy.queue.address.crew.standbys.filter(
      ({ service }) => service.identity.name === consumer.service.identity.name,
    );
    const refusers =
      reason === undefined && isAllowed(copy.message, consumer) ? refusingSchemas(copy, consumer) : [consumer];
    const queue = this.core.siblings.queueFor(copy, [...refusers, ...standIns]);
    if (reason !== undefined && !queue.hasConsumers && !route.persistent) return this.fail(copy, reason);
    this.core.backlog.move(copy, queue);
    this.core.dispatcher.place(copy);
  }

  delivered(copy: Copy, consumer: Consumer): void {
    const { message } = copy;
    if (copy.isUndelivered) this.#countDelivery(message);
    if (isOneOfSeveral(copy)) this.core.siblings.taken(copy, consumer);
  }

  /** Withdraws the copies that still wait, and asks whoever runs a request to stop. Returns whether any waited. */
  clear(message: Message): boolean {
    const reason = failure('CLEARED', `message ${message.id} was cleared`);
    const waiting = message.copies().filter((copy) => copy.waits);
    if (message.route.request && (waiting.length === 0 || message.route.copies !== 1)) {
      // So that it ends if its holder gives it back.
      message.more.expiresAt = taskTime();
      this.#cancel(message, failure('ABORTED', 'the caller has given up'));
    }
    if (waiting.length === 0) return false;
    this.core.capacity.reserve(message, 0);
    this.answer(message, reason);
    this.core.dispatcher.together(() => waiting.forEach((copy) => this.drop(copy)));
    return true;
  }

  /** Undoes the acceptance of a message that could not be committed. */
  withdraw(message: Message): void {
    this.core.idempotency.forget(message);
    this.core.capacity.reserve(message, 0);
    for (const copy of message.copies()) {
      if (copy.state instanceof Death) this.discard(copy);
      else this.#settle(copy, 'ended');
    }
  }

  /** Lets go of a dead letter. */
  discard(copy: Copy): void {
    copy.state = 'ended';
    this.#unkeep(copy.message);
  }

  watchExpiry(message: Message): void {
    const details = message.details!;
    if (details.remembered !== undefined) details.remembered.uncommitted = false;
    if (details.expiresAt !== 0 && message.open > 0) details.expiry = this.expiries.add(details.expiresAt, message);
  }

  /** Ends a copy that is about to be queued or started if its time is up, which a timer may not have noticed yet. */
  expireIfDue(copy: Copy): boolean {
    const expiresAt = copy.message.details?.expiresAt ?? 0;
    if (expiresAt === 0 || expiresAt > taskTime()) return false;
    this.#timeOut(copy);
    return true;
  }

  /** Tells a sender that waits for it how its message ended: with a failure, a reply, or plain success. */
  answer(message: Message, end: Failure | Span | undefined): void {
    const forward = message.details?.forward;
    if (forward !== undefined) {
      const held = message.route.submit && this.core.results.holds(message);
      const ofAll = forward.end(message, end instanceof Span ? undefined : end, held);
      if (ofAll === 'open') return;
      [message, end] = [forward.messages[0]!, ofAll];
    }
    if (message.route.submit) {
      this.core.results.end(message, end);
      if (end instanceof Span) end = undefined;
    }
    if (message.details?.remembered !== undefined) this.core.idempotency.end(message, end);
    this.#tell(message, end);
  }

  #count(copy: Copy, how: Settlement['is'], reason?: Failure): void {
    this.counts[how]++;
    this.core.policy.observers.settled(copy, how, reason);
  }

  #tell(message: Message, end: Failure | Span | undefined): void {
    const { route } = message;
    if (route.until === 'accepted' || message.details?.answered) return;
    if (message.more.forward === undefined) this.#markAnswered(message);
    else for (const one of groupOf(message)) this.#markAnswered(one);
    this.core.lanes.report(
      route.lane,
      message.seq,
      end === undefined ? { done: true } : 'code' in end ? { error: end } : end,
      route.stored,
    );
  }

  #markAnswered(message: Message): void {
    message.more.answered = true;
    this.core.segments.touch(message);
  }

  #countDelivery(message: Message): void {
    if (message.route.until !== 'delivered' || --message.details!.undelivered !== 0) return;
    if (!groupOf(message).some(({ more }) => more.undelivered > 0 && !more.part?.optional))
      this.#tell(message, undefined);
  }

  #expire(message: Message): void {
    this.core.dispatcher.together(() => {
      for (const copy of message.copies()) if (copy.waits) this.#timeOut(copy);
    });
    if (!message.route.request || message.open === 0) return;
    const reason = failure('TIMEOUT', `"${message.route.event}" got no reply within its timeoutMs`, {
      outcome: 'unknown',
    });
    const { forward, part } = message.details!;
    if (part?.optional) {
      forward!.stopWaitingFor(message);
      this.answer(message, reason);
    } else {
      this.#tell(message, reason);
    }
    this.#cancel(message, reason);
  }

  #timeOut(copy: Copy): void {
    const { route, details } = copy.message;
    // A seed for all has no last copy: if anybody took one, it has done its job.
    if (isSeed(copy) && details!.takenBy!.size > 0) return this.drop(copy);
    const cause = route.request ? 'got no reply within its timeoutMs' : 'was not handled within its ttlMs';
    const outcome = copy.history === 'fresh' ? 'refused' : 'unknown';
    this.fail(copy, failure('TIMEOUT', `"${route.event}" ${cause}`, { outcome }));
  }

  #cancel(message: Message, reason: Failure): void {
    for (const { state, tag } of message.copies()) {
      if (!(state instanceof Lease)) continue;
      state.consumer.service.attachment?.link.notify('cancel', {
        tag,
        id: message.id,
        reason,
        revoked: false,
      });
    }
  }

  #settle(copy: Copy, state: 'ended' | Death): void {
    const { backlog, capacity, segments } = this.core;
    const { message } = copy;
    const { details } = message;
    // The next of several copies is made when the newest finds a receiver, which this one now never will.
    if (details !== undefined && copy === message.copy) capacity.reserve(message, 0);
    backlog.leave(copy);
    copy.state = state;
    capacity.count(copy, -1);
    if (state === 'ended') this.#unkeep(message);
    else segments.touch(message);
    if (details === undefined) return;
    if (message.open === 0) this.expiries.cancel(details.expiry);
    if (details.orderKey !== undefined) backlog.settled(copy);
    if (details.session !== undefined) this.core.sessions.settled(copy, details.session);
  }

  #unkeep(message: Message): void {
    if (--message.kept > 0) return this.core.segments.touch(message);
    const { lane } = message.route;
    this.core.capacity.countKept(message, -1);
    this.core.segments.remove(message);
    message.body = undefined;
    lane.unlist();
    if (lane.forgotten) this.core.lanes.dropIfUnused(lane);
  }
}

/** Counts a broadcast's copy that a reflex keeps from its receiver, if the sender waits to hear that somebody had one. */
function isLastToBeSkipped({ message }: Copy): boolean {
  if (message.route.until === 'accepted') return false;
  let copies = 0;
  if (message.open === 1) for (let copy = message.copy; copy !== undefined; copy = copy.sibling) copies++;
  return ++message.more.skipped === copies;
}

/** For a copy that the consumer's schema has just refused. */
function refusingSchemas(copy: Copy, { validator }: Consumer): Exclusion[] {
  const { excluded, address } = copy.queue;
  if (excluded.size < MAX_SINGLE_REFUSALS) return [validator!];
  return [validator!, ...address.crew.availableSchemas.filter(refusalTest(copy))];
}
