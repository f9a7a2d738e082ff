import type { Deadline } from '../../sdk/base/deadlines.js';
import { toSystemTime } from '../../sdk/base/time.js';
import type { Span } from '../../sdk/protocol/bytes.js';
import { decode, type DecodeMode } from '../../sdk/protocol/decode.js';
import { encode } from '../../sdk/protocol/encode.js';
import type { Failure } from '../../sdk/protocol/errors.js';
import { formatId } from '../../sdk/protocol/ids.js';
import type { Handed, Heading } from '../../sdk/protocol/operations.js';
import type { Envelope, Headers, WaitingEnvelope } from '../../sdk/protocol/types.js';
import type { Forward, Part } from './forward.js';
import type { Thrown } from './handler-errors.js';
import type { Remembered } from './idempotency.js';
import type { Delivery } from './link.js';
import type { Queue } from './queue.js';
import type { Route } from './route.js';
import type { Validator } from './schemas.js';
import type { Segment } from './segments.js';
import type { Consumer } from './service.js';
import type { StickySession } from './sessions.js';

export const NO_REPLY = encode(undefined);

/** What most messages do without. It is kept apart because a million of them must fit in the heap. */
export class Details {
  headers: Span | undefined = undefined;
  /** Times are 0 when not set. */
  expiresAt = 0;
  expiry: Deadline<Message> | undefined = undefined;
  dueAt = 0;
  orderKey: string | undefined = undefined;
  idempotencyKey: string | undefined = undefined;
  remembered: Remembered | undefined = undefined;
  /** For a seed or several limited copies: the ids of the services that have one. */
  takenBy: Set<string> | undefined = undefined;
  /** Limited copies are made one at a time, each when the one before it has a receiver. */
  unissued = 0;
  /** For `until: 'delivered'`. */
  undelivered = 0;
  /** Copies of a broadcast that `onDeliver` has rejected. */
  skipped = 0;
  sticky: string | undefined = undefined;
  session: StickySession | undefined = undefined;
  forward: Forward | undefined = undefined;
  part: Part | undefined = undefined;
  /** The sender has been told how it ended. */
  answered = false;
}

let instant = { time: 0 };

export class Message {
  /** Its place in time among all the server's messages. */
  rank = 0;
  /** Shared with the messages of the same instant, since a fraction in a field is one more object. */
  #accepted = instant;
  size: number;
  details: Details | undefined = undefined;
  /** A schema that is known to accept the body. */
  acceptedBy: Validator | undefined = undefined;
  /** The newest copy. The others follow by `sibling`. */
  copy: Copy | undefined = undefined;
  /** Copies that have not been settled, and those plus the dead letters. */
  open = 0;
  kept = 0;
  segment: Segment | undefined = undefined;
  offset = 0;

  constructor(
    public route: Route,
    readonly seq: number,
    /** Absent while it is only on disk. */
    public body: Span | undefined,
  ) {
    this.size = body === undefined ? 0 : body.length;
  }

  get id(): string {
    return this.route.ids.of(this.seq);
  }

  get acceptedAt(): number {
    return this.#accepted.time;
  }

  set acceptedAt(time: number) {
    this.#accepted = instant.time === time ? instant : (instant = { time });
  }

  /** Its details, made if it had none. */
  get more(): Details {
    return (this.details ??= new Details());
  }

  /** Forgets the ended copies but the first and last, for a seed that makes new ones without end. */
  pruneCopies(): void {
    for (let copy = this.copy; copy !== undefined; copy = copy.sibling) {
      while (copy.sibling?.state === 'ended' && copy.sibling.sibling !== undefined) copy.sibling = copy.sibling.sibling;
    }
  }

  /** Those that are open or dead. */
  copies(): Copy[] {
    const copies = [];
    for (let copy = this.copy; copy !== undefined; copy = copy.sibling) if (copy.state !== 'ended') copies.push(copy);
    return copies.reverse();
  }
}

/** Where a copy is, when it is neither leased nor dead. `aside` is for one that some part of the core has parked. */
export type Place = 'new' | 'queued' | 'aside' | 'seed' | 'ended';

export class Copy {
  state: Place | Lease | Death = 'new';
  previous: Copy | undefined = undefined;
  next: Copy | undefined = undefined;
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
    public queue: Queue,
  ) {
    this.sibling = message.copy;
    message.copy = this;
  }

  get isUndelivered(): boolean {
    return this.history === 'fresh' || this.history === 'restored';
  }

  get settled(): boolean {
    return this.state === 'ended' || this.state instanceof Death;
  }

  /** Whether it is neither settled nor with a receiver. */
  get waits(): boolean {
    return typeof this.state === 'string' && this.state !== 'ended';
  }
}

/** A consumer's hold on the copies that it was given at one moment. They share it, which halves a broadcast's garbage. */
export class Lease {
  constructor(
    readonly consumer: Consumer,
    readonly since: number,
  ) {}
}

/** The lease of one copy whose handler has given a sign of life. */
export class LiveLease extends Lease {
  heardAt = 0;
  progress: Span | undefined = undefined;
}

/** A copy in the hands of a receiver. */
export type Held = Copy & { state: Lease };

export class Death {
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

/** The id that its sender knows it by, also if a reflex has forwarded it as one of several. */
export function sendIdOf({ route, seq }: Message): string {
  return formatId(route.lane.origin, seq);
}

export function headersOf(headers: Span | undefined): Headers {
  return headers === undefined ? {} : (decode(headers) as Headers);
}

function envelopeOf(
  { origin, event, to, from }: Heading,
  { message, attempts }: Delivery,
  headers: Span | undefined,
): Envelope {
  return { id: formatId(origin, message.seq), event, to, from, headers: headersOf(headers), attempt: attempts + 1 };
}

export function handedOf(copy: Delivery, body: Span, headers: Span | undefined, mode?: DecodeMode): Handed {
  const { heading } = copy.message.route;
  const { request, aliveMs } = heading;
  // A spread that is followed by more keys is many times slower.
  return Object.assign(envelopeOf(heading, copy, headers), {
    tag: copy.tag,
    request,
    aliveMs,
    body: decode(body, mode),
  });
}

export function waitingEnvelopeOf(copy: Copy, headers: Span | undefined): WaitingEnvelope {
  const { route, acceptedAt, size } = copy.message;
  return {
    ...envelopeOf(route.heading, copy, headers),
    priority: route.priority,
    acceptedAt: Math.floor(toSystemTime(acceptedAt)),
    size,
  };
}
