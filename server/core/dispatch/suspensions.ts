import type { Deadline, Deadlines } from '../../../sdk/base/deadlines.js';
import { failure } from '../../../sdk/protocol/errors.js';
import { NO_TAG } from '../../../sdk/protocol/operations.js';
import { steadyNow } from '../../base/clock.js';
import { digest } from '../../base/digest.js';
import type { Agenda } from '../model/agenda.js';
import type { Consumer } from '../model/consumer.js';
import { Attempt, type Copy, type CopyState, Lease, Reservation } from '../model/copy.js';
import type { Message } from '../model/message.js';
import type { Runtime } from '../model/runtime.js';
import type { Service } from '../model/service.js';
import type { Segments } from '../persistence/segments.js';
import type { CopyStates } from '../queues/copy-states.js';
import type { SeveralCopies } from '../queues/several-copies.js';
import type { Addresses } from '../registry/addresses.js';
import { sessionLost } from '../sessions/sessions.js';
import type { Outcomes } from '../settlement/outcomes.js';
import type { DeliveryPipeline } from './delivery.js';
import { dueAtOf, type Leases, timeoutOf } from './leases.js';

const TAKEN_BACK = failure('DISCONNECTED', 'the server took this message back while the link was down', {
  outcome: 'unknown',
});

/** A copy that its worker may still be running. */
interface Kept {
  readonly copy: Copy;
  readonly consumer: Consumer;
  readonly until: number;
  /** It comes from the partition's last owner. A stop is no fault of the worker's, and costs no attempt. */
  readonly inherited?: true;
}

/** What one process held when its link ended. It may outlast the registration. */
interface Suspension {
  readonly service: Service;
  /** A digest of its id, which may also be its secret. */
  readonly process: string;
  kept: Kept[];
  /** The ids that the process is to stop working on, should it return. */
  readonly takenBack: string[];
  /** By then its SDK has timed all of them out by itself. */
  forgetAt: number;
  timer?: Deadline<Suspension>;
}

/** The stored mail that one process held when its partition stopped in good order. */
export interface Claim {
  service: string;
  process: string;
  /** Oldest first. */
  ids: string[];
  takenBack: string[];
}

interface Deps extends Runtime {
  readonly addresses: Addresses;
  readonly agenda: Agenda;
  readonly copies: CopyStates;
  readonly delivery: DeliveryPipeline;
  readonly leases: Leases;
  readonly outcomes: Outcomes;
  readonly segments: Segments;
  readonly severalCopies: SeveralCopies;
}

/** Keeps running messages for a worker that has lost its link, so that they do not start on a second one. */
export class Suspensions {
  readonly #byService = new Map<string, Suspension>();
  /** What a process that is back has yet to be given again, since an async `onDeliver` is deciding on it. */
  readonly #undecided = new WeakMap<Service, (Kept & { state: CopyState })[]>();
  readonly #timers: Deadlines<Suspension>;

  constructor(readonly deps: Deps) {
    this.#timers = deps.deadlines((suspension) => this.#due(suspension), steadyNow);
  }

  /**
   * The service's link is gone. What it can be running stays with it for `graceMs`, or until its own time is up if that
   * is Infinity. What it has only prefetched returns at once, at no cost in attempts.
   */
  suspend(service: Service, graceMs = this.deps.limits.requestGraceMs): void {
    const { copies, leases, limits } = this.deps;
    const held = leases.interrupt(service);
    const undecided = this.#undecidedOf(service);
    const suspension =
      this.#byService.get(service.id) ?? (held.length + undecided.length > 0 ? this.#begin(service) : undefined);
    if (suspension === undefined) return;
    const graceEnd = steadyNow() + (graceMs === Infinity ? limits.requestGraceMs : graceMs);
    for (const { copy, consumer, until } of undecided) {
      suspension.forgetAt = Math.max(suspension.forgetAt, steadyNow() + consumer.timeoutMs);
      suspension.kept.push({ copy, consumer, until: Math.max(until, graceEnd) });
      // A new state, so that the hook's answer counts for nothing.
      copies.set(copy, new Attempt(consumer));
    }
    for (const { copy, started } of held) {
      const { consumer } = copy.state;
      const until = started && graceMs === Infinity ? Math.max(graceEnd, dueAtOf(copy)) : graceEnd;
      suspension.forgetAt = Math.max(suspension.forgetAt, steadyNow() + timeoutOf(copy));
      copy.history = 'suspect';
      if (started || copy.message.route.request) {
        suspension.kept.push({ copy, consumer, until });
        copies.set(copy, new Attempt(consumer));
      } else {
        suspension.takenBack.push(copy.message.id);
        leases.giveBack(copy);
      }
    }
    this.#arm(suspension);
  }

  /** A process has said hello as this service. If it is another, the first is not coming back. */
  joined({ id, processId }: Service): void {
    const suspension = this.#byService.get(id);
    if (suspension !== undefined && suspension.process === digest(processId)) this.#timers.cancel(suspension.timer);
    else this.abandon(id);
  }

  /** The process is back, and is given again what it may be running. Its SDK runs no id twice. */
  resume(service: Service): void {
    const suspension = this.#byService.get(service.id);
    if (suspension === undefined) return;
    // What needs no body comes before the answer to any call, so the process can tell when it has heard all of it.
    for (const id of suspension.takenBack.splice(0)) revoke(service, id);
    this.#giveAllAgain(suspension, service, ({ consumer }) => consumer.pull);
    const evicted = suspension.kept.map(({ copy }) => copy.message).filter(({ body }) => body === undefined);
    if (evicted.length === 0) return this.#resume(suspension, service);
    const { attachment } = service;
    const unstall = this.deps.agenda.stall(service);
    const goOn = () => {
      unstall();
      const isCurrent = service.attachment === attachment && this.#byService.get(service.id) === suspension;
      if (isCurrent && !this.deps.stopped) this.#resume(suspension, service);
    };
    // One that cannot be read goes back to its queue, where that is dealt with.
    this.deps.segments.load(evicted).then(goOn, goOn);
  }

  /** The process is known to run nothing more. */
  abandon(serviceId: string): void {
    const suspension = this.#byService.get(serviceId);
    if (suspension === undefined) return;
    this.#takeBack(suspension, Infinity);
    this.#forget(suspension);
  }

  /** What the processes that can come back hold, whether they are connected or not. */
  claims(services: Iterable<Service>): Claim[] {
    return [...services].flatMap((service) => {
      const suspension = this.#byService.get(service.id);
      if (service.attachment === undefined ? suspension === undefined : !service.attachment.mayReturn) return [];
      const kept = [...this.#undecidedOf(service), ...(suspension?.kept ?? [])].map(({ copy }) => copy);
      const ids = [...service.leases.all(), ...kept].flatMap(({ message }) => (message.route.stored ? message.id : []));
      const takenBack = suspension?.takenBack ?? [];
      if (ids.length + takenBack.length === 0) return [];
      return { service: service.id, process: suspension?.process ?? digest(service.processId), ids, takenBack };
    });
  }

  /** Keeps the claimed mail, which has just been recovered, for long enough that its process can find this server. */
  inherit(service: Service, { process, ids, takenBack }: Claim, messages: ReadonlyMap<string, Message>): void {
    const { copies, limits, severalCopies } = this.deps;
    const suspension = this.#begin(service, process);
    const until = steadyNow() + limits.requestGraceMs + limits.arrivalGraceMs;
    const consumerOf = ({ queue }: Copy) => service.consumers.find(({ addresses }) => addresses.has(queue.address));
    for (const id of takenBack) suspension.takenBack.push(id);
    suspension.forgetAt = until + Math.max(0, ...service.consumers.map(({ timeoutMs }) => timeoutMs));
    for (const id of ids) {
      const copy = messages
        .get(id)
        ?.copies()
        .find((one) => one.state === 'queued' && consumerOf(one) !== undefined);
      if (copy === undefined) continue;
      const consumer = consumerOf(copy)!;
      copies.set(copy, new Attempt(consumer));
      severalCopies.assign(copy, consumer);
      suspension.kept.push({ copy, consumer, until, inherited: true });
    }
    this.#arm(suspension);
  }

  #undecidedOf(service: Service): Kept[] {
    return this.#undecided.get(service)?.filter(({ copy, state }) => copy.state === state) ?? [];
  }

  #begin(service: Service, process = digest(service.processId)): Suspension {
    const suspension = { service, process, kept: [], takenBack: [], forgetAt: 0 };
    if (this.#byService.size >= this.deps.limits.services) this.abandon(this.#byService.keys().next().value!);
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
    for (const kept of due) {
      suspension.takenBack.push(kept.copy.message.id);
      this.#endAttempt(kept, suspension.service.declaration.disconnect === 'success');
    }
  }

  #endAttempt({ copy, consumer, inherited }: Kept, asSuccess: boolean): void {
    const { leases, outcomes } = this.deps;
    if (inherited) return leases.giveBack(copy);
    const { replies, event } = copy.message.route;
    const session = copy.message.details?.session;
    const wasLast = leases.countAttempt(copy, consumer);
    const cause = `the service that was handling "${event}" went away`;
    if (session !== undefined) outcomes.fail(copy, sessionLost(session, 'unknown'));
    else if (!wasLast) leases.giveBack(copy);
    else if (asSuccess && !replies) outcomes.succeed(copy, undefined);
    else outcomes.fail(copy, failure('DISCONNECTED', cause, { outcome: 'unknown' }));
  }

  #resume(suspension: Suspension, service: Service): void {
    this.#forget(suspension);
    this.#giveAllAgain(suspension, service, () => true);
  }

  #giveAllAgain(suspension: Suspension, service: Service, test: (kept: Kept) => boolean): void {
    const picked = suspension.kept.filter(test);
    suspension.kept = suspension.kept.filter((kept) => !test(kept));
    for (const { copy } of picked) if (!this.#giveAgain(copy, service)) revoke(service, copy.message.id);
    const given = picked.map((kept) => ({ ...kept, state: kept.copy.state }));
    this.#undecided.set(
      service,
      given.filter(({ state }) => state instanceof Attempt && !(state instanceof Lease)),
    );
  }

  /** Returns whether the copy is still the service's. It passes the queue, since its handler has its place already. */
  #giveAgain(copy: Copy, service: Service): boolean {
    const { addresses, copies, delivery, leases, outcomes } = this.deps;
    const { route, body, details } = copy.message;
    // Its caller has given up, and the notice of that may have been lost with the link.
    if ((route.request || details?.cancelled) && outcomes.expireIfDue(copy)) return false;
    // A request is never to reach a second worker.
    if (route.request) copies.move(copy, addresses.get(service.namespace, { id: service.id }, route.event).main);
    const consumer = service.consumers.find((one) => one.addresses.has(copy.queue.address));
    if (consumer?.pull) leases.regrant(copy, consumer);
    else if (consumer !== undefined && body !== undefined) delivery.offerAgain(copy, consumer);
    else leases.giveBack(copy);
    return copy.state instanceof Reservation || (route.request && !copy.settled);
  }
}

function revoke({ attachment }: Service, id: string): void {
  attachment!.link.notify('cancel', { tag: NO_TAG, id, reason: TAKEN_BACK, revoked: true });
}
