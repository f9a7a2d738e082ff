import { detach, type Span } from '../../sdk/protocol/bytes.js';
import { decode } from '../../sdk/protocol/decode.js';
import { failure, type Failure, messageOf } from '../../sdk/protocol/errors.js';
import { MISSED_HEARTBEATS, type Refusal } from '../../sdk/protocol/operations.js';
import { handlerTimeoutMs } from '../../sdk/protocol/types.js';
import { steadyNow, steadyTaskTime, taskTime } from '../base/clock.js';
import { failureOf, type Thrown } from './handler-errors.js';
import { type Copy, handedOf, type Held, Lease, LiveLease, sendIdOf } from './message.js';
import type { Partition } from './partition.js';
import { isOneOfSeveral } from './records.js';
import type { Consumer, Service } from './service.js';
import { noteRoom } from './standings.js';
import { Suspensions } from './suspensions.js';

/** Below this, time spent waiting at the client would count for too much of a message's `timeoutMs`. */
const MIN_TIMEOUT_FOR_PREFETCH_MS = 1000;

/** Copies in the hands of receivers: granted, then acknowledged, failed, timed out or taken back. */
export class Leases {
  readonly timers = this.core.deadlines<Service>((service) => this.#timeOut(service), steadyNow);
  readonly suspensions = new Suspensions(this.core);

  constructor(readonly core: Partition) {}

  grant(copy: Copy, consumer: Consumer, body: Span, headers: Span | undefined): void {
    const { service } = consumer;
    const { message } = copy;
    const time = steadyTaskTime();
    copy.state = consumer.newestLease?.since === time ? consumer.newestLease : this.#newLease(consumer, time);
    copy.tag = ++service.lastTag;
    service.leases.add(copy as Held);
    if (++consumer.held > consumer.concurrency) this.#notePrefetch(copy as Held, consumer);
    consumer.heldBytes += message.size;
    if (consumer.meters.length > 0) this.core.quotas.count(consumer, copy.queue.address, 1);
    if (message.route.aliveMs !== 0) this.#armBy(service, dueAtOf(copy as Held));
    if (consumer.pull) service.pullers.find((puller) => puller.matches(copy))!.take(handedOf(copy, body, headers));
    else service.attachment!.link.deliver(copy, body, headers);
    if (message.details !== undefined) this.core.outcomes.delivered(copy, consumer);
    if (copy.isUndelivered) copy.history = 'delivered';
  }

  /** A tag that the service no longer holds is a late answer, which changes nothing. */
  acknowledge(service: Service, tag: number, reply?: Span): void {
    const copy = service.leases.get(tag);
    if (copy === undefined) return;
    const consumer = this.#end(copy);
    const problem = copy.message.route.replies ? checkReply(consumer, reply) : undefined;
    if (problem === undefined) this.core.outcomes.succeed(copy, reply);
    else this.core.outcomes.fail(copy, ...failureOf(consumer, { reason: problem, retryable: false }, false));
  }

  refuse(service: Service, tag: number, refusal: Refusal): void {
    const copy = service.leases.get(tag);
    if (copy !== undefined)
      this.#failAttempt(copy, ...failureOf(copy.state.consumer, refusal, this.core.policy.hidesErrors));
  }

  /** A sign of life from a handler, perhaps with a value for the sender. */
  progress(service: Service, tag: number, value: Span | undefined): void {
    const copy = service.leases.get(tag);
    if (copy === undefined) return;
    const { message, state } = copy;
    const lease = (copy.state = state instanceof LiveLease ? state : new LiveLease(state.consumer, state.since));
    lease.heardAt = steadyTaskTime();
    if (value === undefined) return;
    lease.progress = detach(value);
    const link = message.route.lane.attachment?.link;
    if (message.route.until !== 'accepted' && !message.details?.answered && link?.congested === false)
      link.notify('progress', { id: sendIdOf(message), value: decode(value) });
  }

  /** Sets how far a consumer reads ahead, and takes back what it has not started from `recallFrom` on. */
  prefetch(service: Service, event: string, count: number, recallFrom: number | undefined): void {
    const isIt = (consumer: Consumer) => consumer.event === event && !consumer.pull;
    const consumer = service.consumers.find(isIt);
    if (consumer !== undefined) consumer.prefetch = consumer.timeoutMs < MIN_TIMEOUT_FOR_PREFETCH_MS ? 0 : count;
    this.core.dispatcher.together(() => {
      this.core.dispatcher.wake(service);
      if (recallFrom === undefined) return;
      if (consumer !== undefined) consumer.recalls++;
      service.attachment!.link.notify('recalled', { event });
      for (const copy of service.leases.all()) {
        if (copy.tag < recallFrom || !isIt(copy.state.consumer)) continue;
        this.#end(copy);
        this.giveBack(copy);
      }
    });
  }

  /**
   * The service's link is gone. What it can be running stays with it for `graceMs`, or until its own time is up if that
   * is Infinity. What it has only prefetched returns at once, at no cost in attempts.
   */
  interrupt(service: Service, graceMs = this.core.limits.requestGraceMs): void {
    const graceEnd = steadyNow() + (graceMs === Infinity ? this.core.limits.requestGraceMs : graceMs);
    this.#arm(service, Infinity);
    for (const consumer of service.consumers) Object.assign(consumer, { prefetch: 0, newestLease: undefined });
    for (const { copy, started } of holdings(service)) {
      const until = started && graceMs === Infinity ? Math.max(graceEnd, dueAtOf(copy)) : graceEnd;
      this.#end(copy);
      this.suspensions.add(copy, started || copy.message.route.request ? until : undefined, timeoutOf(copy));
    }
    this.suspensions.wait(service);
  }

  /** The process of a service that has lost its link has ended, so nothing need be kept for it. */
  processEnded({ id }: Service): void {
    this.suspensions.abandon(id);
  }

  /** Returns whether it was the last. */
  countAttempt(copy: Held): boolean {
    this.core.segments.touch(copy.message);
    return ++copy.attempts >= copy.state.consumer.maxAttempts || copy.message.route.request;
  }

  giveBack(copy: Held): void {
    this.untake(copy);
    this.core.backlog.requeue(copy);
  }

  untake(copy: Held): void {
    if (isOneOfSeveral(copy)) this.core.siblings.untaken(copy.message, copy.state.consumer.service.id);
  }

  #newLease(consumer: Consumer, time: number): Lease {
    const { service } = consumer;
    service.lastMailAt = taskTime();
    this.#armBy(service, time + consumer.timeoutMs);
    return (consumer.newestLease = new Lease(consumer, time));
  }

  #end(copy: Held): Consumer {
    const { consumer } = copy.state;
    consumer.service.leases.delete(copy);
    consumer.held--;
    noteRoom(consumer.service);
    consumer.heldBytes -= copy.message.size;
    if (consumer.prefetchedAt.length > 0) this.#endPrefetch(copy, consumer);
    if (consumer.meters.length > 0) this.core.quotas.count(consumer, copy.queue.address, -1);
    return consumer;
  }

  #notePrefetch(copy: Held, consumer: Consumer): void {
    const { address } = copy.queue;
    if (address.prefetched === undefined) consumer.prefetchedAt.push(address);
    address.prefetched = copy;
  }

  /** Lets newcomers go on at the addresses where the consumer no longer holds anything unstarted. */
  #endPrefetch(copy: Held, consumer: Consumer): void {
    const allStarted = consumer.held <= consumer.concurrency;
    if (!allStarted && copy.queue.address.prefetched !== copy) return;
    const free = allStarted ? consumer.prefetchedAt : [copy.queue.address];
    consumer.prefetchedAt = consumer.prefetchedAt.filter((address) => !free.includes(address));
    for (const address of free) {
      address.prefetched = undefined;
      for (const { service } of address.crew.working)
        if (service !== consumer.service) this.core.dispatcher.wakeLater(service);
    }
  }

  #failAttempt(copy: Held, reason: Failure, thrown?: Thrown): void {
    const consumer = this.#end(copy);
    // The client may have turned it down for being late, which is no attempt.
    if (this.core.outcomes.expireIfDue(copy)) return;
    if (this.countAttempt(copy) || !reason.retryable) return this.core.outcomes.fail(copy, reason, thrown);
    this.untake(copy);
    this.core.backlog.retryLater(copy, consumer.backoffMs(copy.attempts));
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
    this.core.dispatcher.together(() => {
      for (const { copy, started } of holdings(service)) {
        const { consumer } = copy.state;
        // A prefetched message has not started, so its time has not either.
        if (!started) copy.state = new Lease(consumer, time);
        const dueAt = dueAtOf(copy);
        if (dueAt > time) {
          next = Math.min(next, dueAt);
          continue;
        }
        const timeoutMs = timeoutOf(copy);
        const cause =
          copy.state.since + timeoutMs <= time
            ? `"${consumer.event}" was not acknowledged within its timeoutMs of ${timeoutMs}`
            : `the handler of "${consumer.event}" missed ${MISSED_HEARTBEATS} signs of life (aliveMs)`;
        const reason = failure('TIMEOUT', cause, { outcome: 'unknown' });
        service.attachment!.link.notify('cancel', { tag: copy.tag, id: copy.message.id, reason, revoked: true });
        this.#failAttempt(copy, reason);
      }
      this.#arm(service, next);
      this.core.dispatcher.wake(service);
    });
  }
}

/** What a service holds, oldest first. Of each event, only the first `concurrency` can have started. */
function holdings(service: Service): { copy: Held; started: boolean }[] {
  const counts = new Map<Consumer, number>();
  return service.leases.all().map((copy) => {
    const { consumer } = copy.state;
    counts.set(consumer, (counts.get(consumer) ?? 0) + 1);
    return { copy, started: counts.get(consumer)! <= consumer.concurrency };
  });
}

function timeoutOf({ message, state }: Held): number {
  return handlerTimeoutMs(state.consumer.terms.declaration.timeoutMs, message.route.params.aliveMs);
}

function dueAtOf(copy: Held): number {
  const { state, message } = copy;
  const heardAt = state instanceof LiveLease ? state.heardAt : state.since;
  return Math.min(state.since + timeoutOf(copy), heardAt + MISSED_HEARTBEATS * (message.route.aliveMs || Infinity));
}

function checkReply({ terms }: Consumer, reply: Span | undefined): string | undefined {
  try {
    const value = reply === undefined ? undefined : decode(reply, terms.replyValidator?.reads ?? 'outline');
    return terms.replyValidator?.check(value, 'reply');
  } catch (error) {
    return `its reply is ${messageOf(error)}`;
  }
}
