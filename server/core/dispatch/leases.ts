import { detach, type Span } from '../../../sdk/protocol/bytes.js';
import { decode } from '../../../sdk/protocol/decode.js';
import { type Failure, failure, messageOf } from '../../../sdk/protocol/errors.js';
import { MISSED_HEARTBEATS, type Refusal } from '../../../sdk/protocol/operations.js';
import { handlerTimeoutMs } from '../../../sdk/protocol/types.js';
import { steadyNow, steadyTaskTime, taskTime } from '../../base/clock.js';
import type { Problem } from '../../schema/checker.js';
import type { Verdict } from '../../schema/validator.js';
import type { Agenda } from '../model/agenda.js';
import type { Consumer } from '../model/consumer.js';
import { Attempt, type Copy, Lease, type Leased, LiveLease, type Thrown } from '../model/copy.js';
import { handedOf, NO_REPLY, sendIdOf } from '../model/message.js';
import type { Runtime } from '../model/runtime.js';
import type { Service } from '../model/service.js';
import type { Segments } from '../persistence/segments.js';
import type { Backlog } from '../queues/backlog.js';
import type { CopyStates } from '../queues/copy-states.js';
import type { SeveralCopies } from '../queues/several-copies.js';
import type { Quotas } from '../registry/quotas.js';
import { failureOf } from '../settlement/handler-errors.js';
import type { Outcomes } from '../settlement/outcomes.js';
import type { Results } from '../settlement/results.js';

/** Below this, time spent waiting at the client would count for too much of a message's `timeoutMs`. */
const MIN_TIMEOUT_FOR_PREFETCH_MS = 1000;

interface Deps extends Runtime {
  readonly agenda: Agenda;
  readonly backlog: Backlog;
  readonly copies: CopyStates;
  readonly outcomes: Outcomes;
  readonly quotas: Quotas;
  readonly results: Results;
  readonly segments: Segments;
  readonly severalCopies: SeveralCopies;
}

/** Copies in the hands of connected receivers: granted, then acknowledged, failed, timed out or handed back. */
export class Leases {
  /** One for each service, at its earliest timeout or before. */
  readonly timers = this.deps.deadlines<Service>((service) => this.#timeOut(service), steadyNow);
  /** For each service with replies that are being checked: when all of those are settled. */
  readonly replyChecks = new Map<Service, Promise<unknown>>();

  constructor(readonly deps: Deps) {}

  grant(copy: Copy, consumer: Consumer, body: Span, headers: Span | undefined): void {
    const { service } = consumer;
    const { message } = copy;
    this.#lease(copy, consumer);
    if (consumer.hasStartRate) this.deps.quotas.countStart(consumer);
    if (consumer.pull) service.getFor(copy)!.take(handedOf(copy, body, headers));
    else service.attachment!.link.deliver(copy, body, headers);
    if (message.details !== undefined) {
      this.deps.severalCopies.assign(copy, consumer);
      this.deps.outcomes.delivered(copy);
    }
    if (copy.isUndelivered) copy.history = 'delivered';
  }

  /** For what `get()` had taken before a broken link. Its holder has the body, and needs only the new tag. */
  regrant(copy: Copy, consumer: Consumer): void {
    this.#lease(copy, consumer);
    consumer.service.attachment!.link.notify('kept', handedOf(copy, NO_REPLY, undefined));
  }

  /** A tag that the service no longer holds is a late answer, which changes nothing. */
  acknowledge(service: Service, tag: number, reply?: Span): void {
    const copy = service.leases.get(tag);
    if (copy === undefined) return;
    const { consumer } = copy.state;
    const verdict = copy.message.route.replies ? checkReply(consumer, reply) : undefined;
    if (verdict instanceof Promise) this.#settleLater(copy, consumer, reply, verdict);
    else this.#settle(copy, consumer, reply, verdict);
  }

  refuse(service: Service, tag: number, refusal: Refusal): void {
    const copy = service.leases.get(tag);
    if (copy === undefined) return;
    if (refusal.unrun === 'unseen') return this.giveBack(copy);
    const [reason, thrown] = failureOf(copy.state.consumer, refusal, this.deps.policy.hidesErrors);
    this.#failAttempt(copy, reason, thrown, refusal);
  }

  /** A sign of life from a handler, perhaps with a value for the sender. */
  progress(service: Service, tag: number, value: Span | undefined): void {
    const copy = service.leases.get(tag);
    if (copy === undefined) return;
    const { message, state } = copy;
    const lease = state instanceof LiveLease ? state : new LiveLease(state.consumer, state.since);
    this.deps.copies.renew(copy, lease);
    lease.heardAt = steadyTaskTime();
    if (value === undefined) return;
    lease.progress = detach(value);
    if (message.route.submit) lease.progressSerial = this.deps.results.progressed(message, lease.progress);
    const link = message.route.lane.attachment?.link;
    if (message.route.until !== 'accepted' && !message.details?.answered && link?.congested === false)
      link.notify('progress', { id: sendIdOf(message), value: decode(value) });
  }

  /** The copy has not started, so its time has not either. */
  restartClock(copy: Leased): void {
    this.deps.copies.renew(copy, new Lease(copy.state.consumer, steadyTaskTime()));
  }

  /** Sets how far a consumer reads ahead, and takes back what it has not started from `recallFrom` on. */
  prefetch(service: Service, event: string, count: number, recallFrom: number | undefined): void {
    const isIt = (consumer: Consumer) => consumer.event === event && !consumer.pull;
    const consumer = service.consumers.find(isIt);
    if (consumer !== undefined) consumer.prefetch = consumer.timeoutMs < MIN_TIMEOUT_FOR_PREFETCH_MS ? 0 : count;
    this.deps.agenda.addService(service);
    if (recallFrom === undefined) return;
    if (consumer !== undefined) consumer.recalls++;
    service.attachment!.link.notify('recalled', { event });
    const hasPrefetched = consumer === undefined || consumer.held > consumer.concurrency;
    for (const copy of service.leases.all()) {
      if (copy.tag < recallFrom || !isIt(copy.state.consumer)) continue;
      if (hasPrefetched || copy.state.consumer !== consumer || !this.#sendAgain(copy)) this.giveBack(copy);
    }
  }

  /** For a copy that was only on its way at a recall. A competitor would start it after mail that was sent later. */
  #sendAgain(copy: Leased): boolean {
    const { consumer } = copy.state;
    const { route, body, details } = copy.message;
    const { available } = copy.queue.address;
    if (available.length < 2 || !available.includes(consumer)) return false;
    if (body === undefined || route.direct || this.deps.policy.steers(route)) return false;
    this.deps.copies.set(copy, 'new');
    this.grant(copy, consumer, body, details?.headers);
    return true;
  }

  /** The service's link is gone. Returns what it holds, for the caller to see to. */
  interrupt(service: Service): Holding[] {
    this.#arm(service, Infinity);
    for (const consumer of service.consumers) Object.assign(consumer, { prefetch: 0, newestLease: undefined });
    return holdings(service);
  }

  /** Returns whether it was the last. */
  countAttempt(copy: Copy, { maxAttempts }: Consumer): boolean {
    this.deps.segments.touch(copy.message);
    return ++copy.attempts >= maxAttempts || copy.message.route.request;
  }

  /** Returns the copy to its place in the queue, unless its time has run out meanwhile. */
  giveBack(copy: Copy): void {
    if (!this.deps.outcomes.expireIfDue(copy)) this.deps.backlog.enqueue(copy);
  }

  #settle(copy: Copy, consumer: Consumer, reply: Span | undefined, problem: Problem): void {
    if (problem === undefined) this.deps.outcomes.succeed(copy, reply);
    else this.deps.outcomes.fail(copy, ...failureOf(consumer, { reason: problem, retryable: false }, false));
  }

  /** The lease ends at once, so that neither its timeout nor its holder's leaving can undo an answer that has come. */
  #settleLater(copy: Copy, consumer: Consumer, reply: Span | undefined, verdict: Promise<Problem>): void {
    const { service } = consumer;
    const attempt = new Attempt(consumer);
    this.deps.copies.set(copy, attempt);
    // Or replies could pile up faster than they are checked.
    const resume = this.deps.agenda.stall(service);
    const settled = verdict.then((problem) => {
      resume();
      if (copy.state === attempt && !this.deps.stopped) this.#settle(copy, consumer, reply, problem);
    });
    const all: Promise<unknown> = Promise.all([this.replyChecks.get(service), settled]).then(
      () => this.replyChecks.get(service) === all && this.replyChecks.delete(service),
    );
    this.replyChecks.set(service, all);
  }

  #lease(copy: Copy, consumer: Consumer): void {
    const { service, newestLease } = consumer;
    const time = steadyTaskTime();
    copy.tag = ++service.lastTag;
    this.deps.copies.set(copy, newestLease?.since === time ? newestLease : this.#newLease(consumer, time));
    if (copy.message.route.aliveMs !== 0) this.#armBy(service, dueAtOf(copy as Leased));
  }

  #newLease(consumer: Consumer, time: number): Lease {
    const { service } = consumer;
    service.lastMailAt = taskTime();
    this.#armBy(service, time + consumer.timeoutMs);
    return (consumer.newestLease = new Lease(consumer, time));
  }

  #failAttempt(copy: Leased, reason: Failure, thrown?: Thrown, { retryAfterMs, countsAsAttempt }: Refusal = {}): void {
    const { backlog, outcomes } = this.deps;
    const { consumer } = copy.state;
    // The client may have turned it down for being late, which is no attempt.
    if (outcomes.expireIfDue(copy)) return;
    const isFree = countsAsAttempt === false && reason.retryable && !copy.message.route.request;
    if (!isFree && (this.countAttempt(copy, consumer) || !reason.retryable)) outcomes.fail(copy, reason, thrown);
    else if (retryAfterMs !== undefined) backlog.retryAsAsked(copy, retryAfterMs);
    else backlog.retryLater(copy, consumer.backoffMs(copy.attempts + Number(isFree)));
  }

  #armBy(service: Service, at: number): void {
    if (service.leaseTimer === undefined || at < service.leaseTimer.at) this.#arm(service, at);
  }

  #arm(service: Service, at: number): void {
    this.timers.cancel(service.leaseTimer);
    service.leaseTimer = at === Infinity ? undefined : this.timers.add(at, service);
  }

  #timeOut(service: Service): void {
    const time = steadyNow();
    let next = Infinity;
    for (const { copy, started } of holdings(service)) {
      if (!started) this.restartClock(copy);
      const dueAt = dueAtOf(copy);
      if (dueAt > time) {
        next = Math.min(next, dueAt);
        continue;
      }
      const { event } = copy.state.consumer;
      const timeoutMs = timeoutOf(copy);
      const cause =
        copy.state.since + timeoutMs <= time
          ? `"${event}" was not acknowledged within its timeoutMs of ${timeoutMs}`
          : `the handler of "${event}" missed ${MISSED_HEARTBEATS} signs of life (aliveMs)`;
      const reason = failure('TIMEOUT', cause, { outcome: 'unknown' });
      service.attachment!.link.notify('cancel', { tag: copy.tag, id: copy.message.id, reason, revoked: true });
      this.#failAttempt(copy, reason);
    }
    this.#arm(service, next);
  }
}

interface Holding {
  copy: Leased;
  started: boolean;
}

/** What a service holds, oldest first. Of each event, only the first `concurrency` can have started. */
function holdings(service: Service): Holding[] {
  const counts = new Map<Consumer, number>();
  return service.leases.all().map((copy) => {
    const { consumer } = copy.state;
    counts.set(consumer, (counts.get(consumer) ?? 0) + 1);
    return { copy, started: counts.get(consumer)! <= consumer.concurrency };
  });
}

export function timeoutOf({ message, state }: Leased): number {
  const hasSteps = message.details?.parenthood !== undefined;
  return handlerTimeoutMs(state.consumer.compiled.declaration.timeoutMs, message.route.params.aliveMs, hasSteps);
}

export function dueAtOf(copy: Leased): number {
  const { state, message } = copy;
  const heardAt = state instanceof LiveLease ? state.heardAt : state.since;
  return Math.min(state.since + timeoutOf(copy), heardAt + MISSED_HEARTBEATS * (message.route.aliveMs || Infinity));
}

function checkReply({ compiled: { replyValidator } }: Consumer, reply: Span | undefined): Verdict {
  try {
    const value = reply === undefined ? undefined : decode(reply, replyValidator?.reads ?? 'outline');
    return replyValidator?.judge(reply ?? NO_REPLY, 'reply', value);
  } catch (error) {
    return `its reply is ${messageOf(error)}`;
  }
}
