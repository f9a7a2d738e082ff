import { Deadlines } from '../../sdk/base/deadlines.js';
import { now } from '../../sdk/base/time.js';
import type { Span } from '../../sdk/protocol/bytes.js';
import { decode } from '../../sdk/protocol/decode.js';
import { failure, type Failure, messageOf } from '../../sdk/protocol/errors.js';
import { type Copy, Lease } from './message.js';
import type { Partition } from './partition.js';
import type { Consumer, Service } from './service.js';

/** Below this, time spent waiting at the client would count for too much of a message's `timeoutMs`. */
const MIN_TIMEOUT_FOR_PREFETCH_MS = 1000;

/** Copies in the hands of receivers: granted, then acknowledged, failed, timed out or taken back. */
export class Leases {
  readonly timers = new Deadlines<Service>((service) => this.#timeOut(service));
  count = 0;

  constructor(readonly core: Partition) {}

  grant(copy: Copy, consumer: Consumer, body: Span, headers: Span | undefined): void {
    const { service } = consumer;
    const { message } = copy;
    const time = (service.lastMailAt = now());
    const lease = new Lease(copy, consumer, ++service.lastTag, time + consumer.timeoutMs, body, headers);
    copy.state = lease;
    service.leases.set(lease.tag, lease);
    consumer.held++;
    consumer.heldBytes += message.size;
    this.count++;
    if (service.leaseTimer === undefined || lease.dueAt < service.leaseTimer.at) this.#arm(service, lease.dueAt);
    if (consumer.pull) service.pullers.find((puller) => puller.matches(copy))!.take(lease);
    else service.attachment!.link.deliver(lease);
    if (message.details !== undefined) this.core.outcomes.delivered(copy, consumer);
    if (copy.history === 'fresh') copy.history = 'delivered';
  }

  /** Returns false for a tag that the service no longer holds: a late answer changes nothing. */
  acknowledge(service: Service, tag: number, reply?: Span): boolean {
    const lease = service.leases.get(tag);
    if (lease === undefined) return false;
    this.#end(lease);
    const problem = lease.copy.message.route.request ? checkReply(lease, reply) : undefined;
    if (problem === undefined) this.core.outcomes.succeed(lease.copy, reply);
    else this.core.outcomes.fail(lease.copy, handlerFailure(lease, problem, false));
    return true;
  }

  refuse(service: Service, tag: number, reason: string, retryable: boolean): boolean {
    const lease = service.leases.get(tag);
    if (lease !== undefined) this.#failAttempt(lease, handlerFailure(lease, reason, retryable), retryable);
    return lease !== undefined;
  }

  /** Sets how far a consumer reads ahead, and takes back what it has not started from `recallFrom` on. */
  prefetch(service: Service, event: string, count: number, recallFrom: number | undefined): void {
    const consumer = service.consumers.find((one) => one.event === event && !one.pull);
    if (consumer !== undefined) consumer.prefetch = consumer.timeoutMs < MIN_TIMEOUT_FOR_PREFETCH_MS ? 0 : count;
    this.core.dispatcher.together(() => {
      this.core.dispatcher.wake(service);
      if (recallFrom === undefined) return;
      service.attachment!.link.notify('recalled', { event });
      for (const lease of [...service.leases.values()].reverse()) {
        if (lease.tag < recallFrom || lease.consumer.event !== event || lease.consumer.pull) continue;
        this.#end(lease);
        this.#giveBack(lease);
      }
    });
  }

  /** The service's link is gone. Only what it can have been running counts as an attempt, not what it prefetched. */
  interrupt(service: Service): void {
    const running = new Map<Consumer, number>();
    const leases = [...service.leases.values()].map((lease) => {
      const position = running.get(lease.consumer) ?? 0;
      running.set(lease.consumer, position + 1);
      return { lease, started: position < lease.consumer.concurrency };
    });
    this.timers.cancel(service.leaseTimer);
    service.leaseTimer = undefined;
    for (const consumer of service.consumers) consumer.prefetch = 0;
    for (const { lease, started } of leases.reverse()) {
      const { copy } = lease;
      this.#end(lease);
      copy.history = 'suspect';
      if (copy.message.route.request || (started && isLastAttempt(lease))) {
        service.suspended.push(lease);
        continue;
      }
      if (started) this.#countAttempt(copy);
      this.#giveBack(lease);
    }
  }

  /** The same process is back, so it did not crash: it gets its last attempts again, and knows what became of them. */
  resume(service: Service): void {
    for (const lease of service.suspended.splice(0)) {
      const { copy, consumer } = lease;
      const others = copy.queue.address.consumers.filter((other) => other.service !== service);
      if (copy.message.route.request) this.core.backlog.move(copy, this.core.addresses.ownOf(consumer).main);
      else this.core.backlog.move(copy, copy.queue.address.excluding(others));
      this.#giveBack(lease);
    }
  }

  /** The process that held the last attempts is not coming back. */
  abandon(service: Service, asSuccess = false): void {
    for (const { copy, consumer } of service.suspended.splice(0).reverse()) {
      const { request } = copy.message.route;
      this.#countAttempt(copy);
      const cause = `the service that was handling "${consumer.event}" went away`;
      if (asSuccess && !request) this.core.outcomes.succeed(copy, undefined);
      else this.core.outcomes.fail(copy, failure('DISCONNECTED', cause, { outcome: 'unknown' }));
    }
  }

  #end({ consumer, tag, copy }: Lease): void {
    consumer.service.leases.delete(tag);
    consumer.held--;
    consumer.heldBytes -= copy.message.size;
    this.count--;
  }

  #countAttempt(copy: Copy): void {
    copy.attempts++;
    this.core.segments.touch(copy.message);
  }

  #failAttempt(lease: Lease, reason: Failure, retryable: boolean): void {
    const { copy, consumer } = lease;
    const last = !retryable || isLastAttempt(lease);
    this.#end(lease);
    this.#untake(lease);
    // The client may have turned it down for being late, which is no attempt.
    if (this.core.outcomes.expireIfDue(copy)) return;
    this.#countAttempt(copy);
    if (last) this.core.outcomes.fail(copy, reason);
    else this.core.backlog.retryLater(copy, consumer.backoffMs(copy.attempts));
  }

  #giveBack(lease: Lease): void {
    this.#untake(lease);
    this.core.backlog.requeue(lease.copy);
  }

  #untake({ copy, consumer }: Lease): void {
    const { route, details } = copy.message;
    if (route.copies !== 'all' && details?.takenBy !== undefined) this.core.backlog.untaken(copy, consumer);
  }

  #arm(service: Service, at: number): void {
    this.timers.cancel(service.leaseTimer);
    service.leaseTimer = at === Infinity ? undefined : this.timers.add(at, service);
  }

  #timeOut(service: Service): void {
    const time = now();
    const positions = new Map<Consumer, number>();
    let next = Infinity;
    this.core.dispatcher.together(() => {
      for (const lease of service.leases.values()) {
        const { consumer, tag, copy } = lease;
        const position = positions.get(consumer) ?? 0;
        positions.set(consumer, position + 1);
        // A prefetched message has not started, so its time has not either.
        if (position >= consumer.concurrency) lease.dueAt = time + consumer.timeoutMs;
        if (lease.dueAt > time) {
          next = Math.min(next, lease.dueAt);
          continue;
        }
        const cause = `"${consumer.event}" was not acknowledged within its timeoutMs of ${consumer.timeoutMs}`;
        const reason = failure('TIMEOUT', cause, { outcome: 'unknown' });
        service.attachment!.link.notify('cancel', { tag, id: copy.message.id, reason, revoked: true });
        this.#failAttempt(lease, reason, true);
      }
      this.#arm(service, next);
      this.core.dispatcher.wake(service);
    });
  }
}

function isLastAttempt({ copy, consumer }: Lease): boolean {
  return copy.message.route.request || copy.attempts + 1 >= consumer.maxAttempts;
}

function handlerFailure({ consumer }: Lease, reason: string, retryable: boolean): Failure {
  const { name, id } = consumer.service.identity;
  const message = `the "${consumer.event}" handler of ${name === undefined ? id : `"${name}"`} failed: ${reason}`;
  return failure('HANDLER_FAILED', message, { outcome: 'unknown', retryable });
}

function checkReply({ consumer }: Lease, reply: Span | undefined): string | undefined {
  try {
    const value = reply === undefined ? undefined : decode(reply, 'peek');
    return consumer.terms.replyValidator?.check(value, 'reply');
  } catch (error) {
    return `its reply is ${messageOf(error)}`;
  }
}
