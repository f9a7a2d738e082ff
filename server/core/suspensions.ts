import type { Deadline, Deadlines } from '../../sdk/base/deadlines.js';
import { failure } from '../../sdk/protocol/errors.js';
import { NO_TAG } from '../../sdk/protocol/operations.js';
import { steadyNow } from '../base/clock.js';
import type { Held } from './message.js';
import type { Partition } from './partition.js';
import type { Consumer, Service } from './service.js';
import { sessionLost } from './sessions.js';

const TAKEN_BACK = failure('DISCONNECTED', 'the server took this message back while the link was down', {
  outcome: 'unknown',
});

/** A copy that its worker may still be running. It keeps its place in the quotas. */
interface Kept {
  readonly copy: Held;
  readonly until: number;
  readonly vacate: () => void;
}

/** What one process held when its link ended. It may outlast the registration. */
interface Suspension {
  readonly service: Service;
  readonly processId: string;
  kept: Kept[];
  /** The ids that the process is to stop working on, should it return. */
  readonly takenBack: string[];
  /** By then its SDK has timed all of them out by itself. */
  forgetAt: number;
  timer?: Deadline<Suspension>;
}

/** Keeps running messages for a worker that has lost its link, so that they do not start on a second one. */
export class Suspensions {
  readonly #byService = new Map<string, Suspension>();
  readonly #timers: Deadlines<Suspension>;
  readonly #claims: Deadlines<() => void>;

  constructor(readonly core: Partition) {
    this.#timers = core.deadlines((suspension) => this.#due(suspension), steadyNow);
    this.#claims = core.deadlines((end) => end(), steadyNow);
  }

  /** Takes a copy whose lease has just ended. It stays with its worker `until` then, or not at all. */
  add(copy: Held, until: number | undefined, timeoutMs: number): void {
    const { consumer } = copy.state;
    const { service } = consumer;
    const suspension = this.#byService.get(service.id) ?? this.#begin(service);
    suspension.forgetAt = Math.max(suspension.forgetAt, steadyNow() + timeoutMs);
    copy.history = 'suspect';
    if (until === undefined) {
      suspension.takenBack.push(copy.message.id);
      this.core.leases.giveBack(copy);
    } else {
      suspension.kept.push({ copy, until, vacate: this.core.quotas.reserve(consumer, copy.queue.address) });
    }
  }

  /** Starts the wait for a service that has no link. */
  wait({ id }: Service): void {
    const suspension = this.#byService.get(id);
    if (suspension !== undefined) this.#arm(suspension);
  }

  /** A process has said hello as this service. If it is another, the first is not coming back. */
  joined({ id, processId }: Service): void {
    const suspension = this.#byService.get(id);
    if (suspension?.processId === processId) this.#timers.cancel(suspension?.timer);
    else this.abandon(id);
  }

  /** The process is back, and is given again what it may be running. Its SDK runs no id twice. */
  resume(service: Service): void {
    const suspension = this.#byService.get(service.id);
    if (suspension === undefined) return;
    const evicted = suspension.kept.map(({ copy }) => copy.message).filter(({ body }) => body === undefined);
    if (evicted.length === 0) return this.#resume(suspension, service);
    const { attachment } = service;
    const { segments, dispatcher } = this.core;
    const goOn = () => {
      service.stalls--;
      const isCurrent = service.attachment === attachment && this.#byService.get(service.id) === suspension;
      if (isCurrent && !this.core.stopped) this.#resume(suspension, service);
      dispatcher.wake(service);
    };
    service.stalls++;
    // One that cannot be read goes back to its queue, where that is dealt with.
    segments.load(evicted).then(goOn, goOn);
  }

  /** The process is known to run nothing more. */
  abandon(serviceId: string): void {
    const suspension = this.#byService.get(serviceId);
    if (suspension === undefined) return;
    this.#takeBack(suspension, Infinity);
    this.#forget(suspension);
  }

  #begin(service: Service): Suspension {
    const suspension = { service, processId: service.processId!, kept: [], takenBack: [], forgetAt: 0 };
    if (this.#byService.size >= this.core.limits.services) this.abandon(this.#byService.keys().next().value!);
    this.#byService.set(service.id, suspension);
    return suspension;
  }

  #arm(suspension: Suspension): void {
    const { kept, forgetAt, timer } = suspension;
    const at = kept.length === 0 ? forgetAt : kept.reduce((first, { until }) => Math.min(first, until), Infinity);
    this.#timers.cancel(timer);
    suspension.timer = this.#timers.add(at, suspension);
  }

  #due(suspension: Suspension): void {
    if (suspension.kept.length === 0) return this.#forget(suspension);
    this.#takeBack(suspension, steadyNow());
    this.#arm(suspension);
  }

  #forget({ service, timer }: Suspension): void {
    this.#timers.cancel(timer);
    this.#byService.delete(service.id);
  }

  /** Ends the attempts that were kept until `time` or less. */
  #takeBack(suspension: Suspension, time: number): void {
    const due = suspension.kept.filter(({ until }) => until <= time);
    suspension.kept = suspension.kept.filter(({ until }) => until > time);
    this.core.dispatcher.together(() => {
      for (const { copy, vacate } of due) {
        vacate();
        suspension.takenBack.push(copy.message.id);
        this.#endAttempt(copy, suspension.service.declaration.disconnect === 'success');
      }
    });
  }

  #endAttempt(copy: Held, asSuccess: boolean): void {
    const { leases, outcomes } = this.core;
    const { replies, event } = copy.message.route;
    const session = copy.message.details?.session;
    const wasLast = leases.countAttempt(copy);
    const cause = `the service that was handling "${event}" went away`;
    if (session !== undefined) outcomes.fail(copy, sessionLost(session, 'unknown'));
    else if (!wasLast) leases.giveBack(copy);
    else if (asSuccess && !replies) outcomes.succeed(copy, undefined);
    else outcomes.fail(copy, failure('DISCONNECTED', cause, { outcome: 'unknown' }));
  }

  #resume(suspension: Suspension, service: Service): void {
    this.#forget(suspension);
    for (const id of suspension.takenBack) revoke(service, id);
    this.core.dispatcher.together(() => {
      for (const { copy, vacate } of suspension.kept) {
        vacate();
        if (!this.#giveAgain(copy, service)) revoke(service, copy.message.id);
      }
    });
  }

  /** Returns whether the copy is still the service's. It passes the queue, since its handler has its place already. */
  #giveAgain(copy: Held, service: Service): boolean {
    const { addresses, backlog, handover, leases } = this.core;
    const { route, body } = copy.message;
    // A request is never to reach a second worker.
    if (route.request) backlog.move(copy, addresses.get(service.namespace, { id: service.id }, route.event).main);
    const consumer = service.consumers.find((one) => one.addresses.has(copy.queue.address));
    if (consumer === undefined || body === undefined) {
      leases.giveBack(copy);
      return route.request;
    }
    if (consumer.pull) {
      this.#reserveForGet(copy, consumer);
    } else {
      leases.untake(copy);
      handover.offer(copy, consumer, true);
    }
    return !copy.settled;
  }

  /** What `get()` had taken cannot be pushed. It waits for a moment for that service to ask for it by its id. */
  #reserveForGet(copy: Held, consumer: Consumer): void {
    const { backlog, leases, limits } = this.core;
    const { address, excluded } = copy.queue;
    backlog.move(copy, address.excluding([...excluded], consumer));
    leases.giveBack(copy);
    this.#claims.add(steadyNow() + limits.requestGraceMs, () => {
      if (!copy.settled && copy.queue.chosen === consumer) backlog.transfer(copy, address.excluding([...excluded]));
    });
  }
}

function revoke({ attachment }: Service, id: string): void {
  attachment!.link.notify('cancel', { tag: NO_TAG, id, reason: TAKEN_BACK, revoked: true });
}
