import { detach, type Span } from '../../../sdk/protocol/bytes.js';
import { failure, type Failure } from '../../../sdk/protocol/errors.js';
import { DeadLetterInfo } from './copy.js';
import { type Message, NO_REPLY } from './message.js';

/** What the sender of a forwarded message wants of one of the messages that it became. */
export interface Part {
  /** The sender neither waits for it nor fails with it. */
  readonly optional: boolean;
  /** Its reply may be the sender's. */
  readonly answers: boolean;
}

const REPLY_LOST = failure(
  'DISCONNECTED',
  'no reply is to be had: the server restarted after it came, or a reflex kept the message from those who give one',
  { outcome: 'unknown' },
);

/** The messages that a reflex made of one send, the original first. They end together for their sender. */
export class Forward {
  readonly messages: Message[] = [];
  /** Kept apart from the parts, since after a restart the message that answers may be gone. */
  expectsReply = false;
  #reply: Span | undefined;
  #failure: Failure | undefined;
  /** Optional parts of a request whose time has run out while they ran. */
  readonly #late: Message[] = [];

  /** The forward that `message` belongs to, which is begun if there is none. */
  static of(message: Message): Forward {
    return message.details?.forward ?? new Forward().add(message, { optional: false, answers: true });
  }

  add(message: Message, part: Part): this {
    this.messages.push(message);
    message.more.forward = this;
    message.more.part = part;
    return this;
  }

  /** Returns whether this is the reply that the sender gets: the first of those that may be. */
  offer({ details }: Message, reply: Span): boolean {
    if (this.#reply !== undefined || !details!.part!.answers) return false;
    this.#reply = detach(reply);
    return true;
  }

  stopWaitingFor(message: Message): void {
    this.#late.push(message);
  }

  /** How the send has ended, now that `message` has ended or failed. `held`: a job's reply is on disk already. */
  end(message: Message, reason: Failure | undefined, held: boolean): Failure | Span | undefined | 'open' {
    const { optional, answers } = message.details!.part!;
    if (reason !== undefined && !optional) return reason;
    if (reason !== undefined && answers) this.#failure ??= reason;

    const open = this.messages
      .filter((one) => one.open > 0 && !this.#late.includes(one))
      .map(({ details }) => details!.part!);
    if (open.some((part) => !part.optional)) return 'open';
    if (!message.route.replies) return undefined;
    const death = message.route.submit ? this.#requiredDeath() : undefined;
    if (death !== undefined) return death.shown;
    if (this.#reply !== undefined || held) return this.#reply ?? NO_REPLY;
    if (open.some((part) => part.answers)) return 'open';
    return this.#failure ?? (this.expectsReply ? REPLY_LOST : NO_REPLY);
  }

  /** A job may have been redriven only in part. */
  #requiredDeath(): DeadLetterInfo | undefined {
    const copies = this.messages.flatMap((one) => (one.details!.part!.optional ? [] : one.copies()));
    return copies.map(({ state }) => state).find((state) => state instanceof DeadLetterInfo);
  }
}

/** All that one send became. */
export function groupOf(message: Message): readonly Message[] {
  return message.details?.forward?.messages ?? [message];
}
