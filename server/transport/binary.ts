import { malformed, type Reader, Span } from '../../sdk/protocol/bytes.js';
import { decode } from '../../sdk/protocol/decode.js';
import { failure, type Failure, ReflexError, toFailure } from '../../sdk/protocol/errors.js';
import { Frames, Kind, pack, unpack } from '../../sdk/protocol/frames.js';
import { ROUTE_SLOTS, SHORT_ROUTE_BYTES, WIDE_SLOTS } from '../../sdk/protocol/route-slots.js';
import type { Extras } from '../../sdk/protocol/types.js';
import { taskTime } from '../base/clock.js';
import { hasMoreValues } from '../base/values.js';
import { Route } from '../core/model/route.js';
import { type Answer, type Connection, isMethod } from '../operations/connection.js';
import type { Connections } from '../operations/connections.js';
import { checkExtras, checkRoute, routeOf, submit, submitRefusal } from '../operations/sends.js';
import { ShortRoutes } from '../operations/short-routes.js';
import { maxCallValues, tooManyValues } from '../operations/sizes.js';
import type { Peer } from '../operations/peer.js';
import { BinaryWire } from './binary-wire.js';
import { type Channel, type Encoding, maxHelloBytes, type Remainder } from './channel.js';

/** As for any duration. Near 2^53, the time left would round to a number that its receiver cannot read. */
const MAX_LIFETIME_MS = 2 ** 48;
/** Leaves room to count on from any number that is taken, which a server does for a client that resumes in JSON-RPC. */
const MAX_SEQ = 2 ** 52;
const MAX_ACK_RUN = 65_536;

/** How much of a frame is handled between readings of the clock, which is too slow to read for each message. */
const RECORDS_PER_CHECK = 16;
const BYTES_PER_CHECK = 16 * 1024;

/** Reads the compact encoding that the SDK speaks. `BinaryWire` writes it. */
export class BinaryEncoding implements Encoding {
  readonly connection: Connection;
  readonly #channel: Channel;
  readonly #wire: BinaryWire;
  readonly #frames: Frames;
  /** A route that was refused keeps its slot, so that each message on it gets the reason. */
  readonly #routes: (Route | Failure)[] = [];
  #shortRoutes: ShortRoutes | undefined;
  #acknowledged = 0;
  /** Of the calls that wait for the welcome. */
  #earlyBytes = 0;

  constructor(connections: Connections, channel: Channel, peer: Peer) {
    this.#channel = channel;
    this.#wire = new BinaryWire(channel, connections.broker.limits);
    this.#frames = this.#wire.frames;
    this.connection = connections.add(this.#wire, peer);
  }

  receive(frame: Uint8Array): Remainder {
    let reader: Reader;
    try {
      reader = this.#frames.read(frame);
    } catch (error) {
      this.#fail(error);
      return undefined;
    }
    // No receipt until all of it is handled, since the connection may end while a part is left for later.
    if (this.#channel.sliceIsOver !== undefined) this.#frames.receipt = this.#frames.received - 1;
    return this.#readRecords(reader, 0);
  }

  protected routeFrom(params: Span): Route {
    return routeOf(this.connection, checkRoute(decode(this.#bounded(params))));
  }

  protected submit(route: Route, seq: number, expiresAt: number, encodedExtras: Span | undefined, body: Span): void {
    let extras: Extras | undefined;
    try {
      if (encodedExtras !== undefined) extras = checkExtras(decode(this.#bounded(encodedExtras)));
    } catch (error) {
      return submitRefusal(this.connection, seq, toFailure(error));
    }
    submit(this.connection, route, seq, expiresAt, extras, body);
  }

  protected call(method: unknown, params: unknown, answer: Answer): void {
    if (isMethod(method)) this.connection.call(method, params, answer);
    else answer(failure('INVALID_ARGUMENT', 'this server has no such operation'));
  }

  protected readOther(kind: number, _number: number): void {
    throw malformed(`unknown record ${kind}`);
  }

  #readRecords(reader: Reader, count: number): Remainder {
    const { connection } = this;
    try {
      const { frameRecords } = connection.broker.limits;
      for (let checkedAt = reader.at, records = 0; reader.at < reader.end && connection.state !== 'closed'; records++) {
        if (records === RECORDS_PER_CHECK || reader.at - checkedAt > BYTES_PER_CHECK) {
          if (this.#channel.sliceIsOver?.()) return this.#remainderOf(reader, count);
          checkedAt = reader.at;
          records = 0;
        }
        // Acknowledgements are bounded by what was delivered, and the SDK puts any number in a frame.
        if (reader.bytes[reader.at] !== Kind.Ack && ++count > frameRecords)
          throw new ReflexError('TOO_LARGE', `a frame has more records than limits.frameRecords of ${frameRecords}`);
        this.#readRecord(reader);
      }
      this.#frames.receipt = undefined;
      this.#wire.takeReceipt(connection.state === 'open' ? connection : undefined);
    } catch (error) {
      this.#fail(error);
    }
    return undefined;
  }

  #remainderOf(reader: Reader, count: number): Remainder {
    return () => this.#readRecords(reader, count);
  }

  #fail(error: unknown): void {
    if (!(error instanceof ReflexError))
      this.connection.broker.log.error({ err: error }, 'a frame could not be handled');
    this.connection.close(toFailure(error));
  }

  #bounded(params: Span): Span {
    const { limits } = this.connection.broker;
    if (hasMoreValues(params, maxCallValues(limits))) throw tooManyValues(limits);
    return params;
  }

  #readRecord(reader: Reader): void {
    const kind = reader.byte();
    if (kind === Kind.Clock) return this.#readClock(reader.uint());
    if (kind === Kind.Call) return this.#readCall(reader.uint(), reader.span());
    const { state } = this.connection;
    if (state === 'left') return void (reader.at = reader.end);
    if (state !== 'open') throw malformed('only calls may come before the welcome');
    if (kind === Kind.Message) return this.#readMessage(reader);
    if (kind === Kind.Route) return this.#readRoute(reader.uint(), reader.span());
    if (kind === Kind.Reply) this.#readReply(reader.uint(), reader.span());
    else if (kind === Kind.Ack) this.#readAcks(reader.uint(), reader.uint());
    else this.readOther(kind, reader.uint());
  }

  #readReply(tag: number, reply: Span): void {
    const { connection } = this;
    const excess = connection.excessOf(reply);
    if (excess === undefined) connection.broker.ackNoWait(connection, tag, reply);
    else connection.broker.nackNoWait(connection, tag, { reason: excess.message, retryable: false, expose: true });
  }

  #readAcks(firstTag: number, count: number): void {
    const { connection } = this;
    const { broker, service } = connection;
    // In all, too: or a small frame of repeated runs could keep the server busy for seconds.
    this.#acknowledged += count;
    const highest = Math.max(firstTag + count - 1, this.#acknowledged - MAX_ACK_RUN);
    if (count === 0 || count > MAX_ACK_RUN || highest > service.lastTag)
      throw malformed('it acknowledges what was never delivered');
    for (let tag = firstTag; tag < firstTag + count; tag++) broker.ackNoWait(connection, tag);
  }

  /** The first reading is answered, so that the client has one from before anything can hold it up. */
  #readClock(peerTime: number): void {
    const { peerClock } = this.#frames;
    if (peerClock.writtenAt === undefined) this.#frames.stamp(taskTime());
    peerClock.read(peerTime);
  }

  #readCall(id: number, packed: Span): void {
    const { state, broker } = this.connection;
    if (state === 'greeting' && (this.#earlyBytes += packed.length) > 2 * maxHelloBytes(broker.limits))
      throw new ReflexError('TOO_LARGE', 'the calls behind hello are far over limits.declarationBytes. Wait for it.');
    if (id !== 0 && state === 'open' && hasMoreValues(packed, maxCallValues(broker.limits)))
      return this.#frames.record(Kind.Error, id, pack(toFailure(tooManyValues(broker.limits))));
    const call = unpack(this.#bounded(packed));
    const [method, params] = Array.isArray(call) ? (call as unknown[]) : [];
    const answer = (error: Failure | undefined, result?: unknown) => {
      if (id !== 0) this.#frames.record(error === undefined ? Kind.Result : Kind.Error, id, pack(error ?? result));
      // Not in one frame with large mail: until it has the welcome, a client on a slow link gives no sign of life.
      if (method === 'hello') this.#frames.flush();
    };
    this.call(method, params, answer);
  }

  #readRoute(slot: number, params: Span): void {
    if (slot < WIDE_SLOTS) return void (this.#routes[slot] = this.#routeOrRefusal(params));
    if (slot >= ROUTE_SLOTS) throw malformed(`route slots end at ${ROUTE_SLOTS - 1}`);
    if (params.length > SHORT_ROUTE_BYTES)
      throw malformed(`a route of over ${SHORT_ROUTE_BYTES} bytes needs a slot below ${WIDE_SLOTS}`);
    const { context, signal } = this.connection;
    this.#shortRoutes ??= new ShortRoutes((short) => this.#routeOrRefusal(short), context.routeBudget, signal);
    this.#shortRoutes.define(slot, params);
  }

  #routeOrRefusal(params: Span): Route | Failure {
    try {
      return this.routeFrom(params);
    } catch (error) {
      return toFailure(error);
    }
  }

  #readMessage(reader: Reader): void {
    const { connection } = this;
    const { lane, broker } = connection;
    const slot = reader.uint();
    const route = slot < WIDE_SLOTS ? this.#routes[slot] : this.#shortRoutes?.get(slot);
    const seq = reader.uint();
    const lifetimeMs = reader.uint();
    const encodedExtras = reader.optionalSpan();
    const written = reader.span();
    const body = this.#channel.bodies?.take() ?? written;
    if (route === undefined) throw malformed('a message names a route that was not defined');
    if (seq <= lane.received) return;
    if (seq > MAX_SEQ) throw malformed('message numbers end at 2^52');
    // Twice the window, since a client that has reconnected no longer counts the sends it gave up on.
    const { sendWindow, sendWindowBytes, bodyBytes } = broker.limits;
    if (
      lane.undecided.length + lane.unreleased.length > 2 * sendWindow ||
      lane.pendingBytes > 2 * (sendWindowBytes + bodyBytes)
    ) {
      throw new ReflexError('PROTOCOL_ERROR', 'the client sent far more than its window', { retryable: true });
    }
    if (!(route instanceof Route)) return submitRefusal(connection, seq, route);
    const expiresAt =
      lifetimeMs === 0 ? 0 : (this.#frames.peerClock.writtenAt ?? taskTime()) + Math.min(lifetimeMs, MAX_LIFETIME_MS);
    this.submit(route, seq, expiresAt, encodedExtras, body);
  }
}
