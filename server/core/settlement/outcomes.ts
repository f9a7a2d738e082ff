import { now } from '../../../sdk/base/time.js';
import { Span } from '../../../sdk/protocol/bytes.js';
import { failure, type Failure } from '../../../sdk/protocol/errors.js';
import { taskTime } from '../../base/clock.js';
import type { Committer } from '../../store/committer.js';
import { Copy, DeadLetterInfo, isSeed, Lease, type Thrown } from '../model/copy.js';
import { groupOf } from '../model/forward.js';
import { type Message, NO_REPLY } from '../model/message.js';
import type { Settlement } from '../model/policy.js';
import type { Runtime } from '../model/runtime.js';
import type { StickySession } from '../model/sticky-session.js';
import type { Lanes } from '../persistence/lanes.js';
import type { Segments } from '../persistence/segments.js';
import type { Backlog } from '../queues/backlog.js';
import type { CopyStates } from '../queues/copy-states.js';
import type { DeadLetters } from './dead-letters.js';
import type { Idempotency } from './idempotency.js';
import type { Results } from './results.js';
import type { Hidden } from './results/result.js';

interface Deps extends Runtime {
  readonly backlog: Backlog;
  readonly committer: Committer;
  readonly copies: CopyStates;
  readonly deadLetters: DeadLetters;
  readonly idempotency: Idempotency;
  readonly lanes: Lanes;
  readonly results: Results;
  readonly segments: Segments;
  readonly sessions: { settled(copy: Copy, session: StickySession): void };
}

/** The one way for a copy to end, and for its sender to hear of it. */
export class Outcomes {
  readonly expiries = this.deps.deadlines<Message>((message) => this.#expire(message));
  /** Copies since the server started. Every copy ever made is among these or still open. */
  readonly counts = { acknowledged: 0, cleared: 0, failed: 0 };

  constructor(readonly deps: Deps) {}

  succeed(copy: Copy, reply: Span | undefined): void {
    const { message } = copy;
    this.#count(copy, 'acknowledged');
    if (message.route.until === 'processed') this.#noteReached(message);
    this.#settle(copy, 'ended');
    reply = message.route.replies ? (reply ?? NO_REPLY) : undefined;
    const forward = message.details?.forward;
    if (reply !== undefined && forward?.offer(message, reply) && message.route.submit)
      this.deps.results.hold(message, reply);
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
    if (copy.message.details?.cancelled) return this.drop(copy);
    this.#fail(copy, reason, thrown);
    // The failure was not the send's, but may have been the last thing that it waited for.
    if (copy.message.details?.part?.optional) this.answer(copy.message, undefined);
  }

  #fail(copy: Copy, reason: Failure, thrown: Thrown | undefined): void {
    const { message } = copy;
    const { route } = message;
    const { deadLetters, segments } = this.deps;
    const awaited = route.until !== 'accepted' && message.details?.answered !== true;
    this.#count(copy, 'failed', reason);
    if (copy.history === 'fresh') this.deps.copies.setUnissued(message, 0);
    const shown = thrown?.shown ?? reason;
    this.answer(message, shown, thrown && { reason: shown === reason ? undefined : reason, error: thrown.error });
    const noRoom = message.segment === undefined && this.deps.committer.isBackedUp;
    if (!route.stored && reason.code !== 'DAMAGED' && (route.request || copy.attempts === 0 || noRoom)) {
      if (!awaited && !route.request) deadLetters.notifyNow(copy, shown);
      return this.#settle(copy, 'ended');
    }
    if (message.segment === undefined) {
      segments.add(message);
      this.deps.lanes.touch(route.lane);
    }
    const holder = message.details?.assigned?.get(copy);
    [reason, thrown] = deadLetters.truncated(reason, thrown);
    this.#settle(copy, new DeadLetterInfo(reason, now(), route.request, holder, thrown));
    // Its body is on disk, or on its way there.
    if (message.open === 0) message.body = undefined;
    deadLetters.add(copy);
  }

  /** Ends a broadcast's copy that its receiver may not have. If nobody had one, the sender is given `reason`. */
  skip(copy: Copy, reason: Failure | undefined): void {
    const { open, details, route } = copy.message;
    this.drop(copy, open === 1 && route.until !== 'accepted' && !details?.reached ? reason : undefined);
  }

  /** For a broadcast's copy that was made as a dead letter, since its mailbox was full. */
  overflowed(copy: Copy, { reason }: DeadLetterInfo): void {
    this.#count(copy, 'failed', reason);
    this.deps.deadLetters.add(copy);
  }

  delivered(copy: Copy): void {
    if (copy.message.route.until === 'delivered') this.#noteReached(copy.message);
    if (copy.isUndelivered) this.#countDelivery(copy.message);
  }

  /** Withdraws the copies that still wait, and asks whoever runs a request to stop. Returns whether any waited. */
  clear(message: Message): boolean {
    const reason = failure('CLEARED', `message ${message.id} was cleared`);
    const waiting = message.copies().filter((copy) => copy.waits);
    if (message.route.request && (waiting.length === 0 || message.route.copies !== 1)) {
      // So that it ends if its holder gives it back.
      message.more.expiresAt = taskTime();
      this.#abort(message, failure('ABORTED', 'the caller has given up'));
    }
    if (waiting.length === 0) return false;
    this.deps.copies.setUnissued(message, 0);
    this.answer(message, reason);
    for (const copy of waiting) this.drop(copy);
    return true;
  }

  /**
   * Ends a message for its sender and on disk, and returns whether it was open. A copy that runs is asked to stop, and
   * keeps its place until that attempt ends.
   */
  cancel(message: Message): boolean {
    if (message.open === 0 || message.details?.cancelled) return false;
    const { copies, deadLetters, idempotency, segments } = this.deps;
    const wasHandedOut = message.copies().some(({ outcome }) => outcome === 'unknown');
    const outcome = wasHandedOut ? 'unknown' : 'refused';
    const reason = failure('CLEARED', `message ${message.id} was cancelled`, { outcome });
    message.more.cancelled = true;
    if (message.more.parenthood !== undefined) idempotency.noteStop(message.more.parenthood);
    copies.setUnissued(message, 0);
    this.answer(message, reason);
    for (const copy of message.copies()) {
      if (copy.waits) this.drop(copy);
      else if (copy.settled) deadLetters.discard(copy);
    }
    this.#abort(message, reason);
    segments.remove(message);
    return true;
  }

  /** Undoes the acceptance of a message that could not be committed. */
  withdraw(message: Message): void {
    this.deps.idempotency.forget(message);
    this.deps.copies.setUnissued(message, 0);
    for (const copy of message.copies()) {
      if (copy.state instanceof DeadLetterInfo) this.deps.copies.set(copy, 'ended');
      else this.#settle(copy, 'ended');
    }
  }

  watchExpiry(message: Message): void {
    const details = message.details!;
    if (details.remembered !== undefined) details.remembered.uncommitted = false;
    if (details.expiresAt !== 0 && message.open > 0) details.expiry = this.expiries.add(details.expiresAt, message);
  }

  /** Ends a copy that is about to be queued or started if it is cancelled, or its time is up unnoticed by a timer. */
  expireIfDue(copy: Copy): boolean {
    if (copy.message.details?.cancelled) {
      this.drop(copy);
      return true;
    }
    const expiresAt = copy.message.details?.expiresAt ?? 0;
    if (expiresAt === 0 || expiresAt > taskTime()) return false;
    this.#timeOut(copy);
    return true;
  }

  /** Tells a sender that waits for it how its message ended: with a failure, a reply, or plain success. */
  answer(message: Message, end: Failure | Span | undefined, hidden?: Hidden): void {
    const forward = message.details?.forward;
    if (forward !== undefined) {
      const held = message.route.submit && this.deps.results.holds(message);
      const ofAll = forward.end(message, end instanceof Span ? undefined : end, held);
      if (ofAll === 'open') return;
      [message, end] = [forward.messages[0]!, ofAll];
    }
    if (message.route.submit) {
      this.deps.results.end(message, end, hidden);
      if (end instanceof Span) end = undefined;
    }
    if (message.details?.remembered !== undefined) this.deps.idempotency.end(message, end);
    this.#reportToSender(message, end);
  }

  #count(copy: Copy, how: Settlement['is'], reason?: Failure): void {
    const parenthood = copy.message.details?.parenthood;
    if (parenthood !== undefined && how !== 'acknowledged') this.deps.idempotency.noteStop(parenthood);
    this.counts[how]++;
    this.deps.policy.observers.settled(copy, how, reason);
  }

  #reportToSender(message: Message, end: Failure | Span | undefined): void {
    const { route } = message;
    if (route.until === 'accepted' || message.details?.answered) return;
    if (message.more.forward === undefined) this.#markAnswered(message);
    else for (const one of groupOf(message)) this.#markAnswered(one);
    this.deps.lanes.report(
      route.lane,
      message.seq,
      end === undefined ? { done: true } : 'code' in end ? { error: end } : end,
      route.stored,
    );
  }

  #markAnswered(message: Message): void {
    message.more.answered = true;
    this.deps.segments.touch(message);
  }

  #countDelivery(message: Message): void {
    if (message.route.until !== 'delivered' || --message.details!.undelivered !== 0) return;
    if (!groupOf(message).some(({ more }) => more.undelivered > 0 && !more.part?.optional))
      this.#reportToSender(message, undefined);
  }

  #expire(message: Message): void {
    for (const copy of message.copies()) if (copy.waits) this.#timeOut(copy);
    if (!message.route.request || message.open === 0) return;
    const reason = failure('TIMEOUT', `"${message.route.event}" got no reply within its timeoutMs`, {
      outcome: 'unknown',
    });
    const { forward, part } = message.details!;
    if (part?.optional) {
      forward!.stopWaitingFor(message);
      this.answer(message, reason);
    } else {
      this.#reportToSender(message, reason);
    }
    this.#abort(message, reason);
  }

  #timeOut(copy: Copy): void {
    const { route, details } = copy.message;
    // A seed for all has no last copy: if anybody took one, it has done its job.
    if (isSeed(copy) && details!.takenBy!.size > 0) return this.drop(copy);
    const cause = route.request ? 'got no reply within its timeoutMs' : 'was not handled within its ttlMs';
    this.fail(copy, failure('TIMEOUT', `"${route.event}" ${cause}`, { outcome: copy.outcome }));
  }

  #abort(message: Message, reason: Failure): void {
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

  #noteReached(message: Message): void {
    if (message.route.copies !== 'all' || message.details?.reached) return;
    message.more.reached = true;
    this.deps.segments.touch(message);
  }

  #settle(copy: Copy, state: 'ended' | DeadLetterInfo): void {
    const { backlog, copies, segments } = this.deps;
    const { message } = copy;
    const { details } = message;
    copies.set(copy, state);
    if (state !== 'ended') segments.touch(message);
    backlog.settled(copy);
    if (details === undefined) return;
    details.assigned?.delete(copy);
    // The next of several copies is made when the newest finds a receiver, which this one now never will.
    if (copy === message.copy) copies.setUnissued(message, 0);
    if (message.open === 0) this.expiries.cancel(details.expiry);
    if (details.session !== undefined) this.deps.sessions.settled(copy, details.session);
  }
}
