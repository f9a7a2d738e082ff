import { findBySeq } from '../../sdk/base/search.js';
import { now } from '../../sdk/base/time.js';
import { detach } from '../../sdk/protocol/bytes.js';
import { failure, type Failure } from '../../sdk/protocol/errors.js';
import { taskTime } from '../base/clock.js';
import { findCandidates } from './candidates.js';
import { effort } from './effort.js';
import { groupOf } from './forward.js';
import type { Lane } from './lane.js';
import type { Message } from './message.js';
import type { Partition } from './partition.js';

/** A promise says when to try again. */
type Verdict = Failure | undefined | Promise<unknown>;

/** Behind this many in its queue, a stored message's body is left to the disk. */
const NEAR_THE_HEAD = 2048;

/** A sender whose message took longer than this to check waits for as long, by whatever way its mail comes. */
const COSTLY_MS = 50;

/** Decides on each arriving message, and lets its copies go once it is safe. */
export class Intake {
  /** Arrivals that are refused already, kept only so that their refusal takes its turn in the lane. */
  readonly spoiled = new WeakMap<Message, Failure>();

  constructor(readonly core: Partition) {}

  /**
   * Accepts the message or finds the reason to refuse it, and tells its lane in the same step, so that no commit
   * comes between the two. Its copies do not move until `release`.
   */
  admit(message: Message): void {
    if (message.route.lane.restUntil !== 0) return this.#afterRest(message);
    const verdict = message.body === undefined ? this.spoiled.get(message) : this.core.policy.screen(message);
    if (verdict instanceof Promise) this.#whenScreened(message, verdict);
    else this.#screened(message, verdict);
  }

  // The waits are methods of their own, since a closure in a method costs every call of it an allocation.
  #whenScreened(message: Message, verdict: Promise<Failure | undefined>): void {
    void verdict.then((reason) => this.#screened(message, this.spoiled.get(message) ?? reason));
  }

  #afterRest(message: Message): void {
    const { lane } = message.route;
    const leftMs = lane.restUntil - now();
    lane.restUntil = 0;
    if (leftMs <= 0) this.admit(message);
    else
      this.#whenReady(
        message,
        this.core.conditions.within(leftMs, () => this.core.stopped),
      );
  }

  #whenReady(message: Message, ready: Promise<unknown>): void {
    void ready.then(() => this.#readmit(message));
  }

  #screened(message: Message, refusal: Failure | undefined): void {
    if (this.core.stopped) return;
    const before = effort.ms;
    const verdict = refusal ?? this.accept(message);
    if (effort.ms - before > COSTLY_MS) message.route.lane.restUntil = now() + effort.ms - before;
    if (verdict instanceof Promise) this.#whenReady(message, verdict);
    else this.core.lanes.decided(message, verdict);
  }

  /** Whoever arrived during a wait may bring reflexes that have not seen the message. */
  #readmit(message: Message): void {
    if (this.spoiled.has(message)) this.#screened(message, this.spoiled.get(message));
    else if (!this.core.stopped) this.admit(message);
  }

  /** Clears a message, also one that has not had its turn yet. Returns whether any of it still waited. */
  retract(lane: Lane, seq: number): boolean {
    const early = lane.deciding?.seq === seq ? lane.deciding : findBySeq(lane.undecided, seq);
    const message = lane.find(seq);
    const group = message === undefined ? [] : groupOf(message);
    if (early === undefined) return group.filter((one) => this.core.outcomes.clear(one)).length > 0;
    // A reflex may still be reading the one whose turn it is.
    if (early !== lane.deciding) early.body = undefined;
    this.spoiled.set(early, failure('CLEARED', `message ${early.id} was cleared`));
    return true;
  }

  /** Lets an accepted message's copies go, once it is on disk if it needs to be. */
  release(message: Message): void {
    const { backlog, outcomes, segments, policy } = this.core;
    policy.observers.accepted(message);
    if (message.details !== undefined) outcomes.watchExpiry(message);
    // Where no part is waited for, being accepted is the end.
    if (message.details?.part?.optional) outcomes.answer(message, undefined);
    if (!message.route.stored && message.copy!.queue.length > 0) this.core.capacity.pace(message);
    let shortest = Infinity;
    for (let copy = message.copy; copy !== undefined; copy = copy.sibling) {
      if (copy.state === 'new') backlog.enter(copy);
      else if (copy.state !== 'ended') outcomes.released(copy);
      if (copy.state !== 'ended' && typeof copy.state === 'string') shortest = Math.min(shortest, copy.queue.length);
    }
    if (shortest === Infinity || message.body === undefined) return;
    // It waits, so it must not keep its whole frame alive.
    if (message.details?.headers !== undefined) message.details.headers = detach(message.details.headers);
    if (message.segment === undefined || shortest <= NEAR_THE_HEAD) segments.shelve(message);
    else message.body = undefined;
  }

  protected accept(message: Message): Verdict {
    const { capacity, idempotency, limits, outcomes } = this.core;
    const { route, details } = message;
    const earlier = details?.idempotencyKey === undefined ? undefined : idempotency.find(details.idempotencyKey);
    if (earlier?.uncommitted) return this.core.committer.flush();
    if (earlier !== undefined) return idempotency.repeat(earlier, message);
    if (details?.idempotencyKey !== undefined && idempotency.bytes >= limits.idempotencyBytes)
      return capacity.full('the server', 'idempotencyBytes');
    if (route.lane.graceUntil > taskTime() && this.#lacksAddressee(message)) return this.#awaitAddressee(message);

    const note = this.core.issuer.issue(message);
    if (note !== undefined && 'code' in note) return note;
    if (note !== undefined) route.lane.report(message.seq, note, true);
    if (details?.idempotencyKey !== undefined) idempotency.remember(message, note);
    if (message.open === 0 && groupOf(message).every(({ open }) => open === 0)) outcomes.answer(message, undefined);
    return undefined;
  }

  #lacksAddressee(message: Message): boolean {
    return groupOf(message).some((one) => {
      if (one.details?.part?.optional) return false;
      const candidates = findCandidates(one, this.core.addresses.of(one.route));
      const late = one.details !== undefined && one.details.expiresAt !== 0 && one.details.expiresAt <= taskTime();
      return !one.route.persistent && !late && Array.isArray(candidates) && candidates.length === 0;
    });
  }

  /** After a failover the sender may simply have got here before its addressee. */
  #awaitAddressee(message: Message): Promise<void> {
    const { registry, conditions } = this.core;
    const { version } = registry;
    const until = Math.min(message.route.lane.graceUntil, message.details?.expiresAt || Infinity);
    return conditions.within(until - now() + 1, () => registry.version !== version || this.core.stopped);
  }
}
