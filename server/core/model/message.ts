import type { Deadline } from '../../../sdk/base/deadlines.js';
import { toSystemTime } from '../../../sdk/base/time.js';
import type { Span } from '../../../sdk/protocol/bytes.js';
import { decode, type DecodeMode } from '../../../sdk/protocol/decode.js';
import { encode } from '../../../sdk/protocol/encode.js';
import { formatId } from '../../../sdk/protocol/ids.js';
import type { Handed, Heading } from '../../../sdk/protocol/operations.js';
import type { Envelope, Headers, Step, WaitingEnvelope } from '../../../sdk/protocol/types.js';
import type { Validator, Verdict } from '../../schema/validator.js';
import type { Copy } from './copy.js';
import type { Forward, Part } from './forward.js';
import type { IdempotencyEntry } from './idempotency-record.js';
import type { Delivery } from './link.js';
import type { Exclusion } from './queue.js';
import type { Route } from './route.js';
import type { Segment } from './segment.js';
import type { Parenthood } from './step.js';
import type { StickySession } from './sticky-session.js';

export const NO_REPLY = encode(undefined);

/** What most messages do without. It is kept apart because a million of them must fit in the heap. */
export class Details {
  headers: Span | undefined = undefined;
  /** Times are 0 when not set. */
  expiresAt = 0;
  expiry: Deadline<Message> | undefined = undefined;
  dueAt = 0;
  /** The end of the wait that a handler has asked for with `retryAfterMs`. */
  retryAt = 0;
  orderKey: string | undefined = undefined;
  idempotencyKey: string | undefined = undefined;
  remembered: IdempotencyEntry | undefined = undefined;
  /** For a seed or several limited copies: the ids of the services that have one. */
  takenBy: Set<string> | undefined = undefined;
  /** For several limited copies: the service of each that is open and has one, and who has refused any of them. */
  assigned: Map<Copy, string> | undefined = undefined;
  refusedBy: Set<Exclusion> | undefined = undefined;
  /** Limited copies are made one at a time, each when the one before it has a receiver. */
  unissued = 0;
  /** For `until: 'delivered'`. */
  undelivered = 0;
  /** For a broadcast with an `until`: whether any copy has got that far. */
  reached = false;
  sticky: string | undefined = undefined;
  session: StickySession | undefined = undefined;
  forward: Forward | undefined = undefined;
  part: Part | undefined = undefined;
  /** The sender has been told how it ended. */
  answered = false;
  /** It was cancelled while it ran. It is no longer on disk, and ends with this attempt. */
  cancelled = false;
  /** Set if it is a step, and if it has steps. */
  step: Step | undefined = undefined;
  parenthood: Parenthood | undefined = undefined;
}

export class Message {
  /** Its place in time among all the server's messages. */
  rank = 0;
  acceptedAt = 0;
  size: number;
  details: Details | undefined = undefined;
  /** A schema that is known to accept the body. */
  acceptedBy: Validator | undefined = undefined;
  /** Once a check has had to wait: what each schema has said since. */
  verdicts: Map<Validator, Verdict> | undefined = undefined;
  /** The newest copy. The others follow by `sibling`. */
  copy: Copy | undefined = undefined;
  /** Copies that have not been settled, and those plus the dead letters. */
  open = 0;
  kept = 0;
  segment: Segment | undefined = undefined;
  offset = 0;
  /** What it was counted as in memory, without its copies. */
  footprint = 0;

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

/** The id that its sender knows it by, also if a reflex has forwarded it as one of several. */
export function sendIdOf({ route, seq }: Message): string {
  return formatId(route.lane.origin, seq);
}

/** Whether it is of a kind that can wait on disk alone. */
export function isPageable({ route, details }: Message): boolean {
  if (!route.stored || route.copies !== 1 || route.request) return false;
  return (details?.orderKey ?? details?.sticky ?? details?.forward) === undefined;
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
