import type { Deadline } from '../base/deadlines.js';
import { callListener } from '../base/emitter.js';
import { now } from '../base/time.js';
import type { SendOptions } from '../contract.js';
import type { Span } from '../protocol/bytes.js';
import type { ReflexError } from '../protocol/errors.js';
import type { Notice, Notices, Outcome } from '../protocol/operations.js';
import type { Session } from '../session.js';
import type { OutboundRoute } from './routes.js';

/** One send, from the call until it is both confirmed and ended. */
export class Pending {
  /** When it is no longer wanted, or 0. */
  expiresAt = 0;
  extras: Span | undefined = undefined;
  /** Where it was last written to. From then on a failure's outcome is unknown. */
  session: Session | undefined = undefined;
  note: Outcome | undefined = undefined;
  ended = false;
  /** Its call resolves at the confirmation, and it waits for the end only to hear of progress. */
  resolvesEarly = false;
  deadline: Deadline<Pending> | undefined = undefined;
  onNotice: ((notice: Notice, session: Session) => void) | undefined = undefined;
  signal: AbortSignal | undefined = undefined;
  stopListening: (() => void) | undefined = undefined;

  constructor(
    readonly seq: number,
    readonly route: OutboundRoute,
    readonly body: Span,
    readonly resolve: (value: unknown) => void,
    readonly reject: (error: ReflexError) => void,
  ) {}
}

export type TicketListener = (ticket: Notices['ticket'], session: Session) => void;

export function noticeListener(onProgress: SendOptions['onProgress'], onTicket?: TicketListener): Pending['onNotice'] {
  return ([name, params], session) => {
    if (name === 'ticket') onTicket?.(params, session);
    else if (name === 'progress' && onProgress !== undefined) callListener(onProgress, params.value);
  };
}

export function timeLeftOf({ expiresAt }: Pending): number {
  return expiresAt === 0 ? Infinity : expiresAt - now();
}
