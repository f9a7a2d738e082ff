import { Lru } from '../base/lru.js';
import { type Conditions, MAX_TIMER_MS, now } from '../base/time.js';
import type { EventOptions } from '../contract.js';
import type { DirectPort } from '../platform/direct/port.js';
import { type Reader, Span } from '../protocol/bytes.js';
import { failure, type Failure } from '../protocol/errors.js';
import { Kind } from '../protocol/frames.js';
import type { Notices } from '../protocol/operations.js';
import { handlerTimeoutMs } from '../protocol/types.js';
import type { Session } from '../session.js';
import { type Answer, encodeReply, refusalOf } from './answer.js';
import { DeliveryChannel } from './delivery-channel.js';
import { Handled, Origin } from './handled.js';
import type { Delivery, StepRunner } from './delivery.js';
import { Runner } from './runner.js';

const MAX_LOST_ANSWERS = 16_384;
/** Any later, a message that failed here is more likely back by a redrive, which is meant to run it again. */
const LOST_FAILURE_MS = 30_000;

/** Brings the deliveries of every session to their handlers, and sees to it that no id runs twice. */
export class Inbox {
  readonly handled = new Handled();
  readonly channels = new Set<DeliveryChannel>();
  /** How many calls of `ack()` and `nack()` wait for a reconnect. */
  settling = 0;
  /** Whether some answer can reach no server until there is a new session. */
  owesAnswers = false;
  /** Whether mail that has not started goes back to its server. */
  refusing = false;
  direct: DirectPort | undefined;
  readonly #runners = new Map<string, Runner>();
  /** By id: answers that went down with their link, to give when the message comes again. */
  readonly #lostAnswers = new Lru<string, { attempt: number; answer: Answer; at: number }>(MAX_LOST_ANSWERS);
  readonly #orphanTimers = new Set<ReturnType<typeof setTimeout>>();

  constructor(
    readonly conditions: Conditions,
    readonly stepRunner: (parent: Delivery) => StepRunner,
    readonly onHandlerError: (delivery: Delivery, error: unknown) => void,
  ) {}

  get idle(): boolean {
    return this.settling === 0 && [...this.#runners.values()].every((runner) => runner.idle);
  }

  /** A runner outlives its event's removal, since deliveries may still be on their way. */
  setHandler(event: string, options: EventOptions): void {
    const runner = this.#runners.get(event) ?? new Runner(event, this);
    this.#runners.set(event, runner);
    runner.configure(options);
    runner.forgetPrefetch();
  }

  attach(session: Session): DeliveryChannel {
    for (const runner of this.#runners.values()) runner.forgetPrefetch();
    const channel = new DeliveryChannel(session, this);
    this.owesAnswers = false;
    this.channels.add(channel);
    return channel;
  }

  detach(channel: DeliveryChannel): void {
    this.channels.delete(channel);
    for (const { delivery, answer } of channel.takeUnseen()) this.owe(delivery, answer);
    for (const runner of this.#runners.values()) runner.drop((delivery) => delivery.route.channel === channel);
    for (const delivery of this.handled.deliveries()) {
      delivery.repeats = delivery.repeats?.filter((repeat) => repeat.route.channel !== channel);
      const runner = this.#runners.get(delivery.route.heading.event);
      if (delivery.route.channel === channel && delivery.release !== undefined && runner !== undefined)
        this.#timeOrphan(delivery, runner);
    }
    this.conditions.check();
  }

  read(channel: DeliveryChannel, kind: number, reader: Reader): void {
    if (kind === Kind.Route) return channel.readHeading(reader);
    const delivery = channel.readDelivery(reader);
    const { event } = delivery.route.heading;
    if (channel.recalling.size > 0 && channel.recalling.has(event)) return;
    this.#runners.get(event)!.offer(delivery);
  }

  cancel(channel: DeliveryChannel, { id, tag, reason, revoked }: Notices['cancel']): void {
    const isIt = (delivery: Delivery) => delivery.route.channel === channel && delivery.tag === tag;
    const { origin, seq } = Origin.of(id, this.handled);
    const delivery = origin.delivery(seq);
    const unstarted = [...this.#runners.values()].flatMap((runner) => runner.drop(isIt));
    if (!revoked) {
      for (const one of unstarted) this.expire(one);
      return delivery?.abort(reason);
    }
    // The reply has crossed this notice, and the server has ignored it.
    const late = channel.unsaved(tag);
    if (late !== undefined) this.keepLost(late.delivery, late.answer);
    if (delivery === undefined) return;
    delivery.repeats = delivery.repeats?.filter((repeat) => !isIt(repeat));
    delivery.revoke(reason);
  }

  /** Whether the delivery is to run. If its id is running or has ended here, this takes care of it. */
  isFresh(delivery: Delivery): boolean {
    const { origin, channel } = delivery.route;
    const running = origin.delivery(delivery.seq);
    if (running !== undefined) {
      this.#waitFor(running, delivery);
      return false;
    }
    if (this.#lostAnswers.size > 0 && this.#repeatAnswer(delivery)) return false;
    if (origin.has(delivery.seq)) channel.settleHandled(delivery);
    else if (this.refusing) channel.session.tell('nack', { tag: delivery.tag, unrun: 'unseen' });
    else return true;
    return false;
  }

  succeed(delivery: Delivery, reply: unknown): void {
    const { origin, heading, channel } = delivery.route;
    // A submitted job's reply is not kept on this disk, so after a restart it must run again to have one.
    origin.add(delivery.seq, heading.stored && !heading.request);
    if (heading.request) this.#answer(delivery, encodeReply(reply, channel.session.welcome.limits.bodyBytes));
    else if (delivery.revoked) return;
    else if (channel.open) channel.acknowledge(delivery.tag);
    else this.owe(delivery);
  }

  fail(delivery: Delivery, error: unknown): void {
    this.#answer(delivery, refusalOf(error));
    this.onHandlerError(delivery, error);
  }

  expire(delivery: Delivery): void {
    delivery.route.channel.answer(delivery, { unrun: 'expired' });
  }

  close(reason: Failure): void {
    this.direct?.close();
    for (const timer of this.#orphanTimers) clearTimeout(timer);
    for (const delivery of this.handled.deliveries()) delivery.abort(reason);
  }

  #waitFor(running: Delivery, repeat: Delivery): void {
    const { origin } = running.route;
    (running.repeats ??= []).push(repeat);
    if (running.revoked)
      repeat.keepAliveWhile(() => origin.delivery(running.seq) === running && running.repeats!.includes(repeat));
  }

  #answer(delivery: Delivery, answer: Answer): void {
    const { channel, heading } = delivery.route;
    if (delivery.revoked) {
      // A submitted job that finished too late is tried again, perhaps here, where it will not run twice.
      if (answer instanceof Span && heading.stored) this.keepLost(delivery, answer);
    } else if (channel.open) channel.answer(delivery, answer);
    else this.owe(delivery, answer);
  }

  /** Notes an answer that a broken link has kept from its server. A plain success needs none: `Handled` has it. */
  owe(delivery: Delivery, answer?: Answer): void {
    if (answer !== undefined) this.keepLost(delivery, answer);
    this.owesAnswers = this.channels.size === 0;
  }

  /** Keeps an answer that no server has taken, for when its message comes again. */
  keepLost(delivery: Delivery, answer: Answer): void {
    this.#lostAnswers.set(delivery.id, { attempt: delivery.attempt, answer, at: now() });
  }

  #repeatAnswer(delivery: Delivery): boolean {
    const lost = this.#lostAnswers.get(delivery.id);
    this.#lostAnswers.delete(delivery.id);
    if (lost === undefined) return false;
    const { attempt, answer, at } = lost;
    // A later attempt means that the server has counted the failure, but not that it knows the failure is final.
    const stands =
      answer instanceof Span ||
      attempt === delivery.attempt ||
      (answer.retryable === false && attempt < delivery.attempt);
    if (!stands || (!(answer instanceof Span) && now() - at > LOST_FAILURE_MS)) return false;
    delivery.route.channel.answer(delivery, answer);
    return true;
  }

  /** Its server can no longer time it, and a handler that never ends must not keep its place for ever. */
  #timeOrphan(delivery: Delivery, { options }: Runner): void {
    const timeoutMs = handlerTimeoutMs(options.timeoutMs, delivery.route.heading.aliveMs, delivery.step !== undefined);
    const timer = setTimeout(
      () => {
        this.#orphanTimers.delete(timer);
        if (delivery.release !== undefined)
          delivery.revoke(failure('TIMEOUT', `the handler ran past its ${timeoutMs} ms`));
      },
      Math.min(timeoutMs, MAX_TIMER_MS),
    );
    this.#orphanTimers.add(timer);
  }
}
