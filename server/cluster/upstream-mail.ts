import { Ring } from '../../sdk/base/ring.js';
import { AckRun } from '../../sdk/protocol/acks.js';
import type { Reader, Span } from '../../sdk/protocol/bytes.js';
import { decode } from '../../sdk/protocol/decode.js';
import { failure } from '../../sdk/protocol/errors.js';
import { Kind, Weight } from '../../sdk/protocol/frames.js';
import { parseId } from '../../sdk/protocol/ids.js';
import type { Handed, Heading } from '../../sdk/protocol/operations.js';
import { nextSerial } from '../../sdk/protocol/route-slots.js';
import type { Session } from '../../sdk/session.js';
import type { Delivery } from '../core/model/link.js';
import type { Upstream } from './upstream.js';

type DeliveryRoute = Delivery['message']['route'];

const deliveryRouteOf = (heading: Heading): DeliveryRoute => ({
  serial: nextSerial(),
  heading,
  request: heading.request,
});

/** A partition's delivery that a client holds. Each of the two knows it by a tag of its own. */
export class RelayedDelivery implements Delivery {
  /** Given when it goes on to the client. */
  tag = 0;
  readonly message = this;
  details: { expiresAt: number } | undefined = undefined;

  constructor(
    /** Absent once its tunnel has ended. The partition then hands it out again, and this one settles nothing. */
    public from: UpstreamMail | undefined,
    readonly upstreamTag: number,
    readonly route: DeliveryRoute,
    readonly seq: number,
    readonly attempts: number,
  ) {}
}

const upstreamTagOf = ({ upstreamTag }: RelayedDelivery) => upstreamTag;

/** What one partition has delivered for one client, and the client's answers on their way back. */
export class UpstreamMail {
  held = new Ring(upstreamTagOf);
  acks = new AckRun();
  /** Replies to stored mail that have been passed on, and how many of them the partition has said are on disk. */
  replied = 0;
  flushed = 0;
  lastProgress: Promise<null> | undefined;
  #routes: DeliveryRoute[] = [];
  #lastTag = 0;
  /** By event, the recalls that the partition has yet to answer. Deliveries until then are void. */
  readonly #recalling = new Map<string, number>();

  constructor(readonly upstream: Upstream) {}

  read(session: Session, kind: number, reader: Reader): void {
    const slot = reader.uint();
    if (kind === Kind.Route) {
      const heading = decode(reader.span(), 'frozen') as Heading;
      return void (this.#routes[slot] = deliveryRouteOf(heading));
    }
    const route = this.#routes[slot]!;
    const relayed = new RelayedDelivery(this, (this.#lastTag = reader.uint()), route, reader.uint(), reader.uint() - 1);
    const timeLeft = reader.uint();
    if (timeLeft !== 0) relayed.details = { expiresAt: session.frames.peerClock.writtenAt! + timeLeft };
    const headers = reader.optionalSpan();
    const written = reader.span();
    const body = this.upstream.bodies?.take() ?? written;
    if (this.#recalling.size > 0 && this.#recalling.has(route.heading.event)) return;
    this.held.add(relayed);
    this.upstream.relay.inFlight.give(relayed, body, headers);
  }

  /** Takes what `get` has brought. */
  pulled({ id, tag, attempt, event, to, from, request, aliveMs }: Handed): RelayedDelivery {
    const { origin, seq } = parseId(id);
    const heading = { origin, event, to, from, request, aliveMs, stored: true };
    const relayed = new RelayedDelivery(this, tag, deliveryRouteOf(heading), seq, attempt - 1);
    this.held.add(relayed);
    return relayed;
  }

  acknowledge(relayed: RelayedDelivery, reply: Span | undefined): void {
    const { frames } = this.upstream.session!;
    if (reply === undefined) return this.acks.add(frames, relayed.upstreamTag);
    if (relayed.route.heading.stored) this.replied++;
    frames.record(Kind.Reply, relayed.upstreamTag, reply, Weight.RoundTrip);
  }

  /** `recalled` are the client's unstarted deliveries from this partition, if it wants to hand them back. */
  prefetch(event: string, count: number, recalled?: RelayedDelivery[]): void {
    const { session } = this.upstream;
    if (session === undefined) return;
    if (recalled !== undefined) this.#recalling.set(event, (this.#recalling.get(event) ?? 0) + 1);
    session.tell('prefetch', { event, count, recallFrom: recalled && (recalled[0]?.upstreamTag ?? this.#lastTag + 1) });
  }

  recalled(event: string): void {
    const left = this.#recalling.get(event)! - 1;
    if (left > 0) this.#recalling.set(event, left);
    else this.#recalling.delete(event);
  }

  lost(inOrder: boolean): void {
    const { relay } = this.upstream;
    const orphans = this.held.all();
    const jobs = orphans.some(({ route: { heading } }) => heading.stored && heading.request);
    const unsaved = !inOrder && this.replied > this.flushed;
    [this.held, this.acks, this.#routes, this.#lastTag] = [new Ring(upstreamTagOf), new AckRun(), [], 0];
    this.#recalling.clear();
    relay.inFlight.orphan(orphans);
    // The SDK keeps a job's reply for its next delivery only when it sees the link break.
    if ((jobs || unsaved) && relay.resumable) relay.end(failure('DISCONNECTED', 'a partition changed hands'));
  }
}
