import { Fifo } from '../base/fifo.js';
import { AckRun } from '../protocol/acks.js';
import { type Reader, Span } from '../protocol/bytes.js';
import { decode } from '../protocol/decode.js';
import { Kind, Weight } from '../protocol/frames.js';
import type { Heading } from '../protocol/operations.js';
import type { Session } from '../session.js';
import type { Answer } from './answer.js';
import { Origin } from './handled.js';
import type { Inbox } from './inbox.js';
import { Delivery, type InboundRoute } from './delivery.js';

interface SentAnswer {
  delivery: Delivery;
  answer: Answer;
  frame: number;
}

/** The mail of one session: reads its deliveries and writes their acknowledgements. */
export class DeliveryChannel {
  readonly serverName: string;
  /** Events whose deliveries are dropped until the server says that it has taken them back. */
  readonly recalling = new Set<string>();
  lastTag = 0;
  readonly #routes: InboundRoute[] = [];
  /** Answers that a broken link would lose. A plain success needs no copy: `Handled` has it. */
  readonly #unseen = new Fifo<SentAnswer>();
  /** Replies to stored mail, until the server has them on disk: after a crash it would ask for them again. */
  readonly #unsaved = new Fifo<SentAnswer>();
  #saving = false;
  #caughtUp: Promise<unknown> | undefined;
  readonly #acks = new AckRun();

  constructor(
    readonly session: Session,
    readonly inbox: Inbox,
  ) {
    this.serverName = session.server.name;
  }

  get open(): boolean {
    return this.session.ended === undefined;
  }

  /** Resolves once the notices about earlier sessions' mail have been read. `id` is any that this client holds. */
  caughtUp(id: string): Promise<unknown> {
    // A listing changes nothing, and in a cluster it passes through every partition that may send such a notice.
    return (this.#caughtUp ??= this.session.call('envelopes', { match: { id } }).catch(() => {}));
  }

  readHeading(reader: Reader): void {
    const slot = reader.uint();
    // Frozen, because every message of the route shares its `from` and `to`.
    const heading = decode(reader.span(), 'frozen') as Heading;
    this.#routes[slot] = { heading, origin: new Origin(heading.origin, this.inbox.handled), channel: this };
  }

  readDelivery(reader: Reader): Delivery {
    const delivery = new Delivery(this.#routes[reader.uint()]!, reader.uint(), reader.uint(), reader.uint());
    const timeLeft = reader.uint();
    // 0 stands for no limit, so one whose time is up comes with 1.
    if (timeLeft !== 0) delivery.expiresAt = this.session.frames.peerClock.writtenAt! + timeLeft - 1;
    delivery.headers = reader.optionalSpan();
    delivery.body = reader.span();
    this.lastTag = delivery.tag;
    return delivery;
  }

  acknowledge(tag: number): void {
    this.#acks.add(this.session.frames, tag);
  }

  writeAcks(): void {
    this.#acks.write(this.session.frames);
  }

  answer(delivery: Delivery, answer: Answer): void {
    const { frames } = this.session;
    const kept = answer instanceof Span && delivery.route.heading.stored;
    (kept ? this.#unsaved : this.#unseen).push({ delivery, answer, frame: frames.current });
    if (answer instanceof Span) frames.record(Kind.Reply, delivery.tag, answer, Weight.RoundTrip);
    else this.session.tell('nack', { tag: delivery.tag, ...answer });
    if (kept && !this.#saving) void this.#save();
  }

  /** Answers a delivery whose id has succeeded here before. */
  settleHandled(delivery: Delivery): void {
    if (!delivery.route.heading.request) return this.acknowledge(delivery.tag);
    // Its reply may have gone down a link that this one has replaced, and whose end this client has yet to see.
    const sent = [...this.inbox.channels]
      .flatMap((other) => (other === this ? [] : other.#unsaved.toArray().concat(other.#unseen.toArray())))
      .find(
        (one) => one.answer instanceof Span && one.delivery.seq === delivery.seq && one.delivery.id === delivery.id,
      );
    this.answer(delivery, sent?.answer ?? { unrun: 'handled', retryable: false });
  }

  /** Drops the answers that have arrived. */
  frameRead(): void {
    const unseen = this.#unseen;
    while (unseen.length > 0 && unseen.at(0)!.frame <= this.session.frames.arrived) unseen.shift();
  }

  /** The reply to stored mail that was given under this tag, if the server may not have it. */
  unsaved(tag: number): SentAnswer | undefined {
    return this.#unsaved.toArray().find(({ delivery }) => delivery.tag === tag);
  }

  takeUnseen(): SentAnswer[] {
    // The frame that closed the session may have the receipt for some.
    this.frameRead();
    return [...this.#unsaved.drain(), ...this.#unseen.drain()];
  }

  async #save(): Promise<void> {
    this.#saving = true;
    try {
      for (let count; (count = this.#unsaved.length) > 0;) {
        await this.session.call('flush', {});
        while (count-- > 0) this.#unsaved.shift();
      }
    } catch {
      // A later flush that succeeds says nothing about these.
      for (const { delivery, answer } of this.#unsaved.drain()) this.inbox.keepLost(delivery, answer);
    }
    this.#saving = false;
  }
}
