import type { Span } from '../../../sdk/protocol/bytes.js';
import type { Failure } from '../../../sdk/protocol/errors.js';
import type { HandlerError } from '../../../sdk/protocol/types.js';
import type { Consumer } from './consumer.js';
import type { Message } from './message.js';
import type { Queue } from './queue.js';

/** Why a copy is with no receiver. */
export type Waiting =
  /** Its message is yet to be committed, or to have its turn in its sender's lane. */
  | 'new'
  | 'delayed'
  | 'backoff'
  /** An earlier message has its `orderKey`. */
  | 'locked'
  | 'queued'
  /** An async `choose` is deciding on it. */
  | 'choosing'
  /** A hook has failed on it, or on earlier mail of its sender. */
  | 'hookFailed'
  /** It stands for the copies of a persistent message to all that are yet to be made. */
  | 'seed';

export type CopyState = Waiting | Reservation | DeadLetterInfo | 'ended';

/** One delivery that is owed. Only `CopyStates` changes its `state` and `queue`. */
export class Copy {
  state: CopyState = 'ended';
  /** Its neighbours while it is queued. */
  previous: Copy | undefined = undefined;
  next: Copy | undefined = undefined;
  /** The copy of its message that was made before it. */
  sibling: Copy | undefined;
  /** What its holder settles it by. */
  tag = 0;
  /** Failed so far. */
  attempts = 0;
  /**
   * `restored`: it may have been handed out before a restart. `suspect`: a receiver went away with it, so it is not
   * prefetched again and a second crash is plainly its own.
   */
  history: 'fresh' | 'restored' | 'delivered' | 'suspect' = 'fresh';

  constructor(
    readonly message: Message,
    /** Where it waits, or would return to. */
    public queue: Queue,
  ) {
    this.sibling = message.copy;
    message.copy = this;
  }

  get isUndelivered(): boolean {
    return this.history === 'fresh' || this.history === 'restored';
  }

  /** For its failure: whether it may have had an effect. */
  get outcome(): Failure['outcome'] {
    return this.history === 'fresh' ? 'refused' : 'unknown';
  }

  get settled(): boolean {
    return !isOpen(this.state);
  }

  /** Whether it is neither settled nor with a receiver. */
  get waits(): boolean {
    return isOpen(this.state) && !(this.state instanceof Attempt);
  }
}

export function isOpen(state: CopyState): boolean {
  return typeof state === 'string' ? state !== 'ended' : state instanceof Reservation;
}

/** A place in a consumer's quotas. By itself it is the state of a copy that an async `onDeliver` is deciding on. */
export class Reservation {
  constructor(readonly consumer: Consumer) {}
}

/** A consumer may be running the copy. By itself: its consumer has lost its link, or its reply is being checked. */
export class Attempt extends Reservation {}

/** A connected consumer's hold on the copies that it was given at one moment. They share it, to spare garbage. */
export class Lease extends Attempt {
  constructor(
    consumer: Consumer,
    readonly since: number,
  ) {
    super(consumer);
  }
}

/** The lease of one copy whose handler has given a sign of life. */
export class LiveLease extends Lease {
  heardAt = 0;
  progress: Span | undefined = undefined;
  /** For a job: where that is in its `ProgressLog`. */
  progressSerial = 0;
}

export type Leased = Copy & { state: Lease };

/** What administrators are told beyond a failure's reason, and what its sender is told in place of that. */
export interface Thrown {
  error?: HandlerError;
  shown?: Failure;
}

export class DeadLetterInfo {
  constructor(
    readonly reason: Failure,
    readonly diedAt: number,
    /** Whether the sender has been told. */
    public noticed: boolean,
    /** For one of several limited copies: the id of the service that it failed at, which gets no other. */
    readonly holder?: string,
    readonly thrown?: Thrown,
  ) {}

  /** The reason as its sender may see it. */
  get shown(): Failure {
    return this.thrown?.shown ?? this.reason;
  }
}

/** Whether it comes first in a queue: highest priority first, and then oldest first. */
export function precedes({ message: a }: Copy, { message: b }: Copy): boolean {
  return a.route.priority === b.route.priority ? a.rank < b.rank : a.route.priority > b.route.priority;
}

export function earlierOf(a: Copy | undefined, b: Copy | undefined): Copy | undefined {
  return a === undefined || (b !== undefined && precedes(b, a)) ? b : a;
}

/** A seed is always its message's first copy. */
export function isSeed({ message: { route }, sibling }: Copy): boolean {
  return route.persistent && route.copies === 'all' && sibling === undefined;
}

/** Whether it is a limited copy of a message that has more than one. */
export function isOneOfSeveral({ message: { route, details } }: Copy): boolean {
  return details?.takenBy !== undefined && route.copies !== 'all';
}

/** The id of the service that a broadcast's copy is for. */
export function boundTo(copy: Copy): string | undefined {
  return copy.message.route.copies === 'all' && !isSeed(copy) ? copy.queue.address.profile.id : undefined;
}
