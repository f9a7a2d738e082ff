import { now } from '../../../sdk/base/time.js';
import { detach } from '../../../sdk/protocol/bytes.js';
import type { Failure } from '../../../sdk/protocol/errors.js';
import type { Outcome } from '../../../sdk/protocol/operations.js';
import { taskTime } from '../../base/clock.js';
import { effort } from '../../schema/effort.js';
import type { Committer } from '../../store/committer.js';
import type { Dispatcher } from '../dispatch/dispatcher.js';
import { DeadLetterInfo, isOneOfSeveral, Lease } from '../model/copy.js';
import { groupOf } from '../model/forward.js';
import type { Message } from '../model/message.js';
import type { Runtime } from '../model/runtime.js';
import type { Segments } from '../persistence/segments.js';
import type { Backlog } from '../queues/backlog.js';
import { findCandidates } from '../queues/candidates.js';
import type { Capacity } from '../queues/capacity.js';
import { pace } from '../queues/pacing.js';
import type { Addresses } from '../registry/addresses.js';
import type { Registry } from '../registry/registry.js';
import type { Publishing } from '../rooms/publishing.js';
import type { Idempotency } from '../settlement/idempotency.js';
import type { Outcomes } from '../settlement/outcomes.js';
import type { Enqueuer } from './enqueuer.js';
import type { FanOut } from './fan-out.js';
import type { Sequencer } from './sequencer.js';

/** A promise says when to try again. */
type Verdict = Failure | undefined | Promise<unknown>;

/** Behind this many in its queue, a stored message's body is left to the disk. */
const NEAR_THE_HEAD = 2048;

/** A sender whose message took longer than this to decode waits for as long, by whatever way its mail comes. */
const COSTLY_MS = 50;

interface Deps extends Runtime {
  readonly addresses: Addresses;
  readonly backlog: Backlog;
  readonly capacity: Capacity;
  readonly committer: Committer;
  readonly dispatcher: Dispatcher;
  readonly enqueuer: Enqueuer;
  readonly fanOut: FanOut;
  readonly idempotency: Idempotency;
  readonly outcomes: Outcomes;
  readonly publishing: Publishing;
  readonly registry: Registry;
  readonly segments: Segments;
  readonly sequencer: Sequencer;
}

/** Decides on each arriving message, and lets its copies go once it is safe. */
export class Admission {
  /** Arrivals that are refused already, kept only so that their refusal takes its turn in the lane. */
  readonly refusals = new WeakMap<Message, Failure>();

  constructor(readonly deps: Deps) {}

  /**
   * Accepts the message or finds the reason to refuse it, and tells its lane in the same step, so that no commit
   * comes between the two. Its copies do not move until `release`.
   */
  admit(message: Message): void {
    if (message.route.lane.restUntil !== 0) return this.#afterRest(message);
    const verdict = message.body === undefined ? this.refusals.get(message) : this.deps.policy.screen(message);
    if (verdict instanceof Promise) this.#whenScreened(message, verdict);
    else this.#screened(message, verdict);
  }

  // The waits are methods of their own, since a closure in a method costs every call of it an allocation.
  #whenScreened(message: Message, verdict: Promise<Failure | undefined>): void {
    void verdict.then((reason) => this.#screened(message, this.refusals.get(message) ?? reason));
  }

  #afterRest(message: Message): void {
    const { lane } = message.route;
    const leftMs = lane.restUntil - now();
    lane.restUntil = 0;
    if (leftMs <= 0) this.admit(message);
    else this.#whenReady(message, this.deps.sleep(leftMs));
  }

  #whenReady(message: Message, ready: Promise<unknown>): void {
    void ready.then(() => this.#readmit(message));
  }

  #screened(message: Message, refusal: Failure | undefined): void {
    if (this.deps.stopped) return;
    const before = effort.ms;
    const verdict = refusal ?? this.accept(message);
    if (effort.ms - before > COSTLY_MS) message.route.lane.restUntil = now() + effort.ms - before;
    if (verdict instanceof Promise) this.#whenReady(message, verdict);
    else this.deps.sequencer.decided(message, verdict);
  }

  /** Whoever arrived during a wait may bring reflexes that have not seen the message. */
  #readmit(message: Message): void {
    if (this.refusals.has(message)) this.#screened(message, this.refusals.get(message));
    else if (!this.deps.stopped) this.admit(message);
  }

  /** Lets an accepted message's copies go, once it is on disk if it needs to be. */
  release(message: Message): void {
    const { backlog, dispatcher, enqueuer, outcomes, segments, policy } = this.deps;
    // So that nothing is left which a copy could overtake.
    dispatcher.run();
    policy.observers.accepted(message);
    if (message.details !== undefined) outcomes.watchExpiry(message);
    // Its room has delivered it.
    if (message.route.room !== undefined) return;
    // Where no part is waited for, being accepted is the end.
    if (message.details?.part?.optional) outcomes.answer(message, undefined);
    if (!message.route.stored && message.copy!.queue.length > 0) pace(message, this.deps.limits);
    let shortest = Infinity;
    for (let copy = message.copy; copy !== undefined; copy = copy.sibling) {
      if (copy.state === 'new') {
        if (enqueuer.isReady(copy) && !dispatcher.offerAtOnce(copy)) backlog.enqueue(copy);
      } else if (copy.state instanceof DeadLetterInfo) outcomes.overflowed(copy, copy.state);
      if (!(copy.state instanceof Lease) && copy.waits) shortest = Math.min(shortest, copy.queue.waiting);
    }
    // Further copies of it are yet to leave.
    if (isOneOfSeveral(message.copy!)) shortest = Math.min(shortest, message.copy!.queue.length);
    if (shortest === Infinity || message.body === undefined) return;
    // It waits, so it must not keep its whole frame alive.
    if (message.details?.headers !== undefined) message.details.headers = detach(message.details.headers);
    if (message.segment === undefined || shortest <= NEAR_THE_HEAD) segments.cache.shelve(message);
    else message.body = undefined;
  }

  protected accept(message: Message): Verdict {
    const { capacity, idempotency, limits, outcomes } = this.deps;
    const { route, details } = message;
    const earlier = details?.idempotencyKey === undefined ? undefined : idempotency.earlierOf(message);
    if (earlier?.uncommitted) return this.deps.committer.flush();
    if (earlier !== undefined) return idempotency.repeat(earlier, message);
    if (details?.idempotencyKey !== undefined && idempotency.bytes >= limits.idempotencyBytes)
      return capacity.full('the server', 'idempotencyBytes');

    const note = route.room === undefined ? this.#makeCopies(message) : this.deps.publishing.accept(message);
    if (note instanceof Promise || (note !== undefined && 'code' in note)) return note;
    if (details?.idempotencyKey !== undefined) idempotency.remember(message, note);
    if (message.open === 0 && groupOf(message).every(({ open }) => open === 0)) outcomes.answer(message, undefined);
    return undefined;
  }

  #makeCopies(message: Message): Verdict | Outcome {
    const { lane } = message.route;
    if (lane.graceUntil > taskTime() && this.#lacksAddressee(message)) return this.#awaitAddressee(message);
    const note = this.deps.fanOut.makeCopies(message);
    if (note !== undefined && !(note instanceof Promise) && !('code' in note)) lane.report(message.seq, note, true);
    return note;
  }

  #lacksAddressee(message: Message): boolean {
    return groupOf(message).some((one) => {
      if (one.details?.part?.optional) return false;
      const candidates = findCandidates(one, this.deps.addresses.of(one.route));
      const late = one.details !== undefined && one.details.expiresAt !== 0 && one.details.expiresAt <= taskTime();
      return !one.route.persistent && !late && Array.isArray(candidates) && candidates.length === 0;
    });
  }

  /** After a failover the sender may simply have got here before its addressee. */
  #awaitAddressee(message: Message): Promise<void> {
    const { registry, conditions } = this.deps;
    const { version } = registry;
    const until = Math.min(message.route.lane.graceUntil, message.details?.expiresAt || Infinity);
    return conditions.within(until - now() + 1, () => registry.version !== version || this.deps.stopped);
  }
}
