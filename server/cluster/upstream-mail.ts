import { Ring } from '../../sdk/base/ring.js';
import { AckRun } from '../../sdk/protocol/acks.js';
import type { Reader, Span } from '../../sdk/protocol/bytes.js';
import { decode } from '../../sdk/protocol/decode.js';
import { Kind, Weight } from '../../sdk/protocol/frames.js';
import { formatId, parseId } from '../../sdk/protocol/ids.js';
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
  hasSteps = false;
  readonly message = this;
  details: { expiresAt: number } | undefined = undefined;

  constructor(
    /** Absent once its tunnel has ended. The partition then hands it out again, and this one settles nothing. */
    public from: UpstreamMail | undefined,
    public upstreamTag: number,
    readonly route: DeliveryRoute,
    readonly seq: number,
    readonly attempts: number,
  ) {}

  get id(): string {
    return formatId(this.route.heading.origin, this.seq);
  }

  get isJob(): boolean {
    return this.route.heading.stored && this.route.heading.request === true;
  }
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
  /** By id: what the client held when the partition was handed over. Its new owner delivers that once more. */
  #carried = new Map<string, RelayedDelivery>();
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
    if (this.#carried.size > 0 && this.#rebind(relayed)) return;
    this.held.add(relayed);
    this.upstream.relay.inFlight.give(relayed, body, headers);
  }

  /** Takes what `get` has brought. */
  pulled(handed: Handed): RelayedDelivery {
    const relayed = this.#relayedOf(handed);
    this.held.add(relayed);
    return relayed;
  }

  /** The client still has what `get` had brought through an earlier tunnel. */
  kept(handed: Handed): void {
    if (this.#rebind(this.#relayedOf(handed))) return;
    const { connection, inFlight } = this.upstream.relay;
    connection.link.notify('kept', { ...handed, tag: inFlight.add(this.pulled(handed)).tag });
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
    [this.held, this.acks, this.#routes, this.#lastTag] = [new Ring(upstreamTagOf), new AckRun(), [], 0];
    this.#recalling.clear();
    relay.inFlight.orphan(orphans);
    const carried = [...this.#carried.values(), ...orphans].filter(
      (one) => one.route.heading.stored && relay.inFlight.held.get(one.tag) === one,
    );
    this.#carried = new Map(inOrder ? carried.map((one) => [one.id, one]) : []);
    if (this.replied > this.flushed || (!inOrder && carried.some(({ isJob }) => isJob))) relay.askAgain();
  }

  #relayedOf({ id, tag, attempt, event, to, from, request, aliveMs }: Handed): RelayedDelivery {
    const { origin, seq } = parseId(id);
    const heading = { origin, event, to, from, request, aliveMs, stored: true };
    return new RelayedDelivery(this, tag, deliveryRouteOf(heading), seq, attempt - 1);
  }

  /** Lets a delivery that the client still holds stand for its repeat, if there is one. The client notices nothing. */
  #rebind({ id, upstreamTag }: RelayedDelivery): boolean {
    const earlier = this.#carried.get(id);
    this.#carried.delete(id);
    if (earlier === undefined || this.upstream.relay.inFlight.held.get(earlier.tag) !== earlier) return false;
    this.held.add(Object.assign(earlier, { from: this, upstreamTag }));
    return true;
  }
}
