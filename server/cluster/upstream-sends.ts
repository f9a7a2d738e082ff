import { Fifo } from '../../sdk/base/fifo.js';
import { findBySeq } from '../../sdk/base/search.js';
import { now } from '../../sdk/base/time.js';
import { Span } from '../../sdk/protocol/bytes.js';
import { failure, type Failure } from '../../sdk/protocol/errors.js';
import { pack, writeSend } from '../../sdk/protocol/frames.js';
import type { Outcome } from '../../sdk/protocol/operations.js';
import { RouteSlots } from '../../sdk/protocol/route-slots.js';
import type { Session } from '../../sdk/session.js';
import { taskTime } from '../base/clock.js';
import type { Route } from '../core/model/route.js';
import { SequenceRanges } from '../core/model/sequence-ranges.js';
import { lifetimeMsOf, packMetadata } from './send-metadata.js';
import type { PendingSend } from './pending-sends.js';
import type { TunnelRoute, TunnelWelcome } from './tunnel.js';
import type { Upstream } from './upstream.js';

const FORGOTTEN = failure('DISCONNECTED', 'the server that had this message went away before its outcome came', {
  outcome: 'unknown',
});
const OVERTAKEN = failure(
  'DISCONNECTED',
  'its way changed during a reconnect, and later mail got there first. Send it again.',
);

const describe = ({ params }: Route) => pack(params);
const describeUnscreened = ({ params }: Route) => pack({ ...params, unscreened: true } satisfies TunnelRoute);

/** What one client has sent to one partition, kept until that confirms it and given again to a new owner. */
export class UpstreamSends {
  /** What the partition had when the tunnel opened, and the highest number among that. */
  taken = new SequenceRanges([0]);
  received = 0;
  readonly #unconfirmed = new Fifo<PendingSend>();
  /** Transient sends whose end is yet to be told, which an owner takes with it when it goes. */
  readonly #awaited = new Set<number>();
  readonly #paced = new Set<number>();
  #confirmed = 0;
  #memory: string | undefined;
  /** Whether the last owner confirmed all that it took before it went. */
  #leftInOrder = false;
  #slots: RouteSlots<Route> | undefined;
  #unscreened = false;

  constructor(readonly upstream: Upstream) {}

  get awaiting(): number {
    return this.#awaited.size + this.#unconfirmed.length;
  }

  pass(send: PendingSend): void {
    const { session } = this.upstream;
    if (session !== undefined) this.#offer(session, send);
    if (send.state !== 'confirmed') this.#unconfirmed.push(send);
  }

  /** Withdraws a message that no partition has had yet. Returns whether it was one. */
  retract(seq: number): boolean {
    const send = this.#unconfirmed.toArray().find(({ message, state }) => message.seq === seq && state === 'waiting');
    if (send !== undefined) this.#refuse(send, failure('CLEARED', `message ${send.message.id} was cleared`));
    this.upstream.relay.pendingSends.confirm();
    return send !== undefined;
  }

  resume(session: Session, { taken, received, memory, awaited }: TunnelWelcome): void {
    const forgotten = this.#memory !== undefined && this.#memory !== memory;
    [this.taken, this.received, this.#memory, this.#confirmed] = [new SequenceRanges(taken), received, memory, 0];
    this.#slots = new RouteSlots<Route>(session.frames, (route) =>
      (this.#unscreened ? describeUnscreened : describe)(route),
    );
    const sends = this.#unconfirmed.drain().filter(({ state }) => state !== 'confirmed');
    if (forgotten) this.#forget(sends);
    for (const seq of awaited) this.#awaited.add(seq);
    for (const send of sends) if (send.state !== 'confirmed') this.pass(send);
    this.upstream.relay.pendingSends.confirm();
  }

  lost(inOrder: boolean): void {
    this.#leftInOrder = inOrder;
  }

  /** While there is no owner, nobody else keeps the time of the messages that wait for one. */
  expire(): void {
    const time = now();
    for (const send of this.#unconfirmed.toArray()) {
      const { details, route } = send.message;
      const expired = details !== undefined && details.expiresAt !== 0 && details.expiresAt <= time;
      if (!expired || send.state === 'confirmed') continue;
      const outcome = send.state === 'waiting' ? 'refused' : 'unknown';
      this.#refuse(
        send,
        failure('TIMEOUT', `"${route.event}" ran out of time while its partition had no owner`, { outcome }),
      );
    }
    this.upstream.relay.pendingSends.confirm();
  }

  confirm(upTo: number): void {
    const unconfirmed = this.#unconfirmed;
    this.#confirmed = upTo;
    this.upstream.owesReceipt = true;
    while (unconfirmed.length > 0 && unconfirmed.at(0)!.message.seq <= upTo) unconfirmed.shift()!.state = 'confirmed';
    this.upstream.relay.pendingSends.confirm();
  }

  report(seq: number, outcome: Outcome | Span): void {
    if (outcome instanceof Span || outcome.done || outcome.error !== undefined) {
      this.#awaited.delete(seq);
      if (this.#paced.size > 0) this.#paced.delete(seq);
    } else if (outcome.paced && !this.#awaited.has(seq)) {
      this.#paced.add(seq);
    }
    // Its sender takes a refusal as final, so a new owner must not be given the message again.
    const refused = outcome instanceof Span || !outcome.error ? undefined : findBySeq(this.#unconfirmed, seq);
    if (refused !== undefined) refused.state = 'confirmed';
    this.upstream.owesReceipt = true;
    this.upstream.relay.lane.report(seq, outcome, false);
  }

  /** A new owner knows nothing of transient mail. What was sent again could run twice, so that is told as well. */
  #forget(unconfirmed: PendingSend[]): void {
    for (const send of unconfirmed) {
      const { seq, route } = send.message;
      if (route.stored || route.until === 'accepted' || send.state === 'waiting') continue;
      if (this.taken.has(seq) || (route.request && !this.#leftInOrder)) this.#refuse(send, FORGOTTEN);
      else this.#awaited.delete(seq);
    }
    for (const seq of this.#awaited) this.report(seq, { error: FORGOTTEN });
    for (const seq of this.#paced) this.report(seq, { done: true });
  }

  #offer(session: Session, send: PendingSend): void {
    const { seq } = send.message;
    if (seq <= this.received && this.taken.has(seq)) send.state = seq <= this.#confirmed ? 'confirmed' : 'resent';
    else if (send.state === 'resent')
      this.upstream.relay.end(failure('DISCONNECTED', 'a partition changed hands during the reconnect'));
    else if (seq <= this.received) this.#refuse(send, OVERTAKEN);
    else this.#write(session, send);
  }

  #write({ frames, welcome }: Session, send: PendingSend): void {
    const { message } = send;
    const { route, seq } = message;
    const time = message.details === undefined ? 0 : taskTime();
    const metadata = packMetadata(message, time);
    if (metadata !== undefined && metadata.length + message.size > 2 * welcome.limits.bodyBytes) {
      return this.#refuse(send, failure('TOO_LARGE', 'the bodies of a forward are over twice limits.bodyBytes in all'));
    }
    if (send.unscreened !== this.#unscreened) this.#slots!.forget();
    this.#unscreened = send.unscreened;
    send.state = 'written';
    if (!route.stored && route.until !== 'accepted') this.#awaited.add(seq);
    const slot = this.#slots!.slotOf(route);
    const lifetimeMs = lifetimeMsOf(message, time);
    if (lifetimeMs !== 0) frames.stamp(time);
    const body = this.upstream.bodies?.put(message.body!) ?? message.body!;
    writeSend(frames, slot, seq, lifetimeMs, metadata, body, route.request);
  }

  #refuse(send: PendingSend, error: Failure): void {
    send.state = 'confirmed';
    this.report(send.message.seq, { error });
  }
}
