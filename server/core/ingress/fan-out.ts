import { now } from '../../../sdk/base/time.js';
import { encode } from '../../../sdk/protocol/encode.js';
import { failure, type Failure } from '../../../sdk/protocol/errors.js';
import type { Outcome } from '../../../sdk/protocol/operations.js';
import { STICKY_HEADER } from '../../../sdk/protocol/types.js';
import { taskTime } from '../../base/clock.js';
import type { Address } from '../model/address.js';
import type { Consumer } from '../model/consumer.js';
import { DeadLetterInfo } from '../model/copy.js';
import type { Forward } from '../model/forward.js';
import { headersOf, type Message } from '../model/message.js';
import type { Runtime } from '../model/runtime.js';
import { OVERHEAD_BYTES } from '../model/segment.js';
import type { Segments } from '../persistence/segments.js';
import type { Backlog } from '../queues/backlog.js';
import { type Checking, findCandidates, noAddressee } from '../queues/candidates.js';
import type { Capacity } from '../queues/capacity.js';
import type { CopyStates } from '../queues/copy-states.js';
import type { Addresses } from '../registry/addresses.js';
import type { Registry } from '../registry/registry.js';
import { directRefusal } from '../sessions/direct.js';
import type { Sessions } from '../sessions/sessions.js';
import type { MissedBroadcasts } from '../settlement/missed-broadcasts.js';
import type { Outcomes } from '../settlement/outcomes.js';
import type { Results } from '../settlement/results.js';

interface Deps extends Runtime {
  readonly addresses: Addresses;
  readonly backlog: Backlog;
  readonly capacity: Capacity;
  readonly copies: CopyStates;
  readonly missed: MissedBroadcasts;
  readonly outcomes: Outcomes;
  readonly registry: Registry;
  readonly results: Results;
  readonly segments: Segments;
  readonly sessions: Sessions;
}

/** Makes the copies of a message that has been screened, if somebody would take it and there is room. */
export class FanOut {
  constructor(readonly deps: Deps) {}

  /** Gives the reason that it cannot, or what the sender is to know of the copies. */
  makeCopies(message: Message): Failure | Outcome | undefined | Checking {
    if (message.details?.forward !== undefined) return this.#makeAll(message.details.forward);
    const candidates = this.#candidatesFor(message);
    return candidates instanceof Promise ? candidates : this.#make(message, candidates);
  }

  /** All that is required of a forwarded message, or none of it. An optional part that is refused is left out. */
  #makeAll(forward: Forward): Failure | Outcome | undefined | Checking {
    const { policy } = this.deps;
    // First for all, since there is no waiting once a copy is made.
    const found = new Map<Message, Consumer[] | Failure>();
    for (const message of forward.messages) {
      const candidates = this.#candidatesFor(message);
      if (candidates instanceof Promise) return candidates;
      found.set(message, candidates);
    }
    const total = { copies: 0, overflowed: 0 };
    const skipped: [Message, Failure][] = [];
    for (const [message, candidates] of found) {
      const note = this.#make(message, candidates);
      const { optional, answers } = message.details!.part!;
      forward.expectsReply ||= answers;
      if (note === undefined || !('code' in note)) {
        total.copies += note?.copies ?? 1;
        total.overflowed += note?.overflowed ?? 0;
      } else if (optional) {
        skipped.push([message, note]);
      } else {
        return this.#unmake(forward, note);
      }
    }
    // With none left, or none that could give the reply, nothing should start.
    const left = forward.messages.filter((message) => !skipped.some(([one]) => one === message));
    const matters = ({ route, details }: Message) => !route.replies || !forward.expectsReply || details!.part!.answers;
    if (!left.some(matters)) return this.#unmake(forward, skipped.find(([one]) => matters(one))![1]);
    for (const [message, reason] of skipped) policy.observers.refusedMessage(message, reason);
    return total.overflowed === 0 ? { copies: total.copies } : total;
  }

  #unmake({ messages }: Forward, reason: Failure): Failure {
    for (const message of messages) this.deps.outcomes.withdraw(message);
    return reason;
  }

  #candidatesFor(message: Message): Consumer[] | Failure | Checking {
    const { addresses } = this.deps;
    const { route, details } = message;
    message.acceptedAt = taskTime();
    if (details !== undefined && details.expiresAt !== 0 && details.expiresAt <= message.acceptedAt) {
      return failure('TIMEOUT', `"${route.event}" ran out of time before it was accepted`);
    }
    addresses.sweep();
    const address = addresses.of(route);
    const detour = route.direct ? directRefusal(this.deps.policy, route, address.consumers) : undefined;
    return detour ?? findCandidates(message, address);
  }

  #make(message: Message, candidates: Consumer[] | Failure): Failure | Outcome | undefined {
    if (!Array.isArray(candidates)) return candidates;
    const { addresses, capacity } = this.deps;
    const { route, details } = message;
    const address = addresses.of(route);
    const { copies, persistent } = route;
    // First, so that a session is known to be lost also when its instance was the only one.
    const place = details?.sticky === undefined ? address : this.#placeInSession(message);
    if ('code' in place) return place;
    if (candidates.length === 0 && !persistent && (copies !== 'all' || route.replies))
      return noAddressee(route, this.deps.registry);
    const count = copies === 'all' ? 1 : persistent ? copies : candidates.length;
    const isBroadcast = copies === 'all' && !persistent;
    const made = copies === 'all' ? candidates.length : count;
    const refusal =
      (capacity.refusalFor(message, made) && this.#refusalAfterShedding(message, made)) ??
      (isBroadcast ? this.#refusalAtAll(message, candidates) : capacity.refusalAt(place, message, count)) ??
      (route.submit ? this.deps.results.refusal() : undefined);
    if (refusal !== undefined) return refusal;

    message.rank = ++this.deps.backlog.lastRank;
    const note =
      copies === 'all' ? this.#copyForAll(message, address, candidates) : this.#copyForSome(message, place, count);
    if (message.kept === 0 || !route.stored) return note;
    this.deps.segments.add(message);
    capacity.diskRoom -= message.size + OVERHEAD_BYTES;
    return note;
  }

  #refusalAfterShedding(message: Message, copies: number): Failure | undefined {
    const refusal = () => this.deps.capacity.refusalFor(message, copies);
    this.deps.missed.shedWhile(() => refusal() !== undefined);
    return refusal();
  }

  /** A sender that waits for a broadcast's end must not hear of success when no mailbox had room. */
  #refusalAtAll(message: Message, candidates: Consumer[]): Failure | undefined {
    const { addresses, capacity, missed } = this.deps;
    const refusalAt = (consumer: Consumer) => {
      const own = addresses.ownOf(consumer);
      if (missed.isFull(consumer.service, own, message)) return capacity.full(own, 'absentCopies');
      return capacity.refusalAt(own, message);
    };
    if (message.route.until === 'accepted' || candidates.length === 0) return undefined;
    return candidates.every(refusalAt) ? refusalAt(candidates[0]!) : undefined;
  }

  #placeInSession(message: Message): Address | Failure {
    const { route, more } = message;
    if (route.copies !== 1) return failure('INVALID_ARGUMENT', 'a sticky message has one copy');
    more.headers = encode({ ...headersOf(more.headers), [STICKY_HEADER]: more.sticky });
    return this.deps.sessions.admit(message);
  }

  #copyForSome(message: Message, address: Address, count: number): Outcome | undefined {
    const { copies, until, params } = message.route;
    const copy = this.deps.copies.create(message, address);
    if (message.details?.sticky !== undefined) this.deps.sessions.join(copy);
    if (until === 'delivered') message.more.undelivered = count;
    if (copies === 1) return params.verb === 'broadcast' ? { copies } : undefined;
    message.more.takenBy = new Set();
    this.deps.copies.setUnissued(message, count - 1);
    return { copies: count };
  }

  #copyForAll(message: Message, address: Address, candidates: Consumer[]): Outcome {
    const { addresses, capacity, missed } = this.deps;
    const { route } = message;
    if (route.persistent) {
      this.deps.copies.create(message, address);
      message.more.takenBy = new Set(candidates.map(({ service }) => service.id));
    }
    let overflowed = 0;
    for (const consumer of candidates) {
      const own = addresses.ownOf(consumer);
      if (!missed.admits(consumer.service, own, message)) {
        overflowed++;
        continue;
      }
      const full = capacity.refusalAt(own, message);
      if (full === undefined) this.deps.copies.create(message, own);
      else if (route.stored) this.deps.copies.create(message, own, new DeadLetterInfo(full, now(), false));
      if (full !== undefined) overflowed++;
    }
    const copies = candidates.length - overflowed;
    if (route.until === 'delivered') message.more.undelivered = copies;
    return overflowed === 0 ? { copies } : { copies, overflowed };
  }
}
