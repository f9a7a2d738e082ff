import { findBySeq } from '../../../sdk/base/search.js';
import { failure, type Failure } from '../../../sdk/protocol/errors.js';
import type { Sender } from '../../../sdk/protocol/types.js';
import type { Committer } from '../../store/committer.js';
import { groupOf } from '../model/forward.js';
import type { Lane } from '../model/lane.js';
import type { Message } from '../model/message.js';
import type { Runtime } from '../model/runtime.js';
import type { PageOut } from '../paging/page-out.js';
import type { Lanes } from '../persistence/lanes.js';
import type { Capacity } from '../queues/capacity.js';
import type { Outcomes } from '../settlement/outcomes.js';
import type { Admission } from './admission.js';

interface Deps extends Runtime {
  readonly admission: Admission;
  readonly capacity: Capacity;
  readonly committer: Committer;
  readonly lanes: Lanes;
  readonly outcomes: Outcomes;
  readonly pageOut: PageOut;
  admitsFrom(sender: Sender): boolean;
}

/** Moves each sender's messages through their lane, strictly in order: decide, commit, release, confirm. */
export class Sequencer {
  /** The lanes whose next send waits for a commit with room for it. */
  readonly #held = new Set<Lane>();

  constructor(readonly deps: Deps) {}

  submit(message: Message): void {
    const { lane } = message.route;
    lane.received = message.seq;
    if (!lane.deciding && lane.undecided.length === 0 && !this.deps.draining && !this.#mustWait(message))
      return this.#decide(message);
    lane.undecided.push(message);
    lane.pendingBytes += message.size;
    this.#resume(lane);
  }

  /** Withdraws a message, also one that is yet to be decided. Returns whether there was any of it to withdraw. */
  withdraw(how: 'clear' | 'cancel', lane: Lane, seq: number): boolean {
    const early = lane.deciding?.seq === seq ? lane.deciding : findBySeq(lane.undecided, seq);
    const message = lane.find(seq);
    const group = message === undefined ? [] : groupOf(message);
    if (early === undefined) return group.filter((one) => this.deps.outcomes[how](one)).length > 0;
    // A reflex may still be reading the one that is being decided.
    if (early !== lane.deciding) early.body = undefined;
    this.deps.admission.refusals.set(early, failure('CLEARED', `message ${early.id} was cleared`));
    return true;
  }

  /** A commit has ended that had these lanes' messages up to these numbers. */
  committed(covered: readonly (readonly [Lane, number])[], error: Failure | undefined): void {
    for (const [lane, upTo] of covered) this.#releaseUpTo(lane, upTo, error);
    // One that fills the next commit and must wait again goes to the back.
    for (const lane of this.#held) {
      if (!this.#takesStored) break;
      this.#held.delete(lane);
      this.#resume(lane);
    }
  }

  #resume(lane: Lane): void {
    if (lane.resuming) return;
    lane.resuming = true;
    for (let next; !lane.deciding && (next = lane.undecided.at(0)) && this.deps.admitsFrom(next.route.from);) {
      if (this.#mustWait(next)) {
        this.#held.add(lane);
        break;
      }
      lane.undecided.shift();
      lane.pendingBytes -= next.size;
      this.#decide(next);
    }
    lane.resuming = false;
    this.deps.lanes.dropIfUnused(lane);
  }

  #mustWait({ route }: Message): boolean {
    return route.stored && !this.#takesStored;
  }

  get #takesStored(): boolean {
    const { capacity, committer, pageOut } = this.deps;
    return committer.takesSends && !pageOut.isBehind && !capacity.isCongested;
  }

  #decide(message: Message): void {
    message.route.lane.deciding = message;
    this.deps.admission.admit(message);
  }

  /** Takes the verdict on the message that was being decided, and starts on the next. */
  decided(message: Message, reason: Failure | undefined): void {
    const { lane } = message.route;
    lane.deciding = undefined;
    lane.screening = undefined;
    lane.decided = message.seq;
    if (reason !== undefined) this.#refuse(message, reason);
    else if (message.details?.forward === undefined) this.#releaseInOrder(message);
    else for (const one of groupOf(message)) this.#releaseInOrder(one);
    // A request's confirmation can ride with its reply, which saves the caller a frame.
    lane.confirm(!message.route.request);
    if (lane.undecided.length > 0 || lane.forgotten) this.#resume(lane);
  }

  #refuse(message: Message, reason: Failure): void {
    message.route.lane.report(message.seq, { error: reason }, true);
    this.deps.policy.observers.refusedMessage(message, reason);
  }

  #releaseInOrder(message: Message): void {
    const { lane, stored } = message.route;
    // With no copies it is a broadcast to nobody, or, if it has no rank either, the repeat of an idempotent send.
    if (message.kept === 0) return message.rank === 0 ? undefined : this.deps.policy.observers.accepted(message);
    if (!stored && lane.unreleased.length === 0) return this.deps.admission.release(message);
    lane.unreleased.push(message);
    lane.pendingBytes += message.size;
    if (stored) this.deps.lanes.touch(lane);
  }

  #releaseUpTo(lane: Lane, upTo: number, error: Failure | undefined): void {
    for (let message; (message = lane.unreleased.at(0)) !== undefined;) {
      if (message.route.stored && message.seq > upTo) break;
      lane.unreleased.shift();
      lane.pendingBytes -= message.size;
      if (error === undefined || !message.route.stored) {
        this.deps.admission.release(message);
      } else {
        this.deps.outcomes.withdraw(message);
        this.#refuse(message, error);
      }
    }
    lane.confirm(true);
  }
}
