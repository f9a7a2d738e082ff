import { Fifo } from '../../sdk/base/fifo.js';
import type { Batch } from '../../sdk/protocol/batch.js';
import { Span } from '../../sdk/protocol/bytes.js';
import { type Failure, ReflexError } from '../../sdk/protocol/errors.js';
import { Frames, type FrameSink, Kind, pack, Weight } from '../../sdk/protocol/frames.js';
import type { Notices, Outcome } from '../../sdk/protocol/operations.js';
import { RouteSlots } from '../../sdk/protocol/route-slots.js';
import { taskTime } from '../base/clock.js';
import { afterTurn } from '../base/turn.js';
import { type Limits, maxFrameBytes } from '../config/limits.js';
import type { Lane } from '../core/model/lane.js';
import type { Delivery } from '../core/model/link.js';
import type { Connection, Wire } from '../operations/connection.js';
import { type Channel, CONGESTED_BYTES } from './channel.js';
import { busyPoll } from './busy-poll.js';

const PING = Span.of(new Uint8Array(pack(['ping', null]).toBytes()));
/** How long a confirmation that nobody waits for looks for a frame to ride in. */
const LATE_CONFIRM_MS = 10;
/** Past this many outcomes without a receipt, a client must give one before it sends much more. */
const MAX_UNSEEN = 65_536;

const describe = (route: Delivery['message']['route']) => pack(route.heading);

/** Every member of a room is given the same object. */
const packedLists = new WeakMap<Notices['members'], Span>();

function packedOnce(change: Notices['members']): Span {
  if (!packedLists.has(change)) packedLists.set(change, pack(['members', change]));
  return packedLists.get(change)!;
}

/** The writing half of the binary encoding, and what its client is known to have seen of that. */
export class BinaryWire implements Wire, FrameSink {
  readonly frames = new Frames(this);
  readonly #channel: Channel;
  readonly #limits: Limits;
  #headings: RouteSlots<Delivery['message']['route']> | undefined;
  #unconfirmed = 0;
  #confirmTimer: NodeJS.Timeout | undefined;
  #onSeen: Fifo<{ position: number; call: () => void }> | undefined;
  /** Where both directions stood when the client was found to be past `MAX_UNSEEN`. */
  #behind: { position: number; received: number } | undefined;

  constructor(channel: Channel, limits: Limits) {
    this.#channel = channel;
    this.#limits = limits;
  }

  get position(): number {
    return this.frames.current;
  }

  get seen(): number {
    return this.frames.arrived;
  }

  get congested(): boolean {
    return this.#channel.unsent > CONGESTED_BYTES;
  }

  deliver(copy: Delivery, body: Span, headers: Span | undefined): void {
    const { route, seq, details } = copy.message;
    const expiresAt = details?.expiresAt ?? 0;
    const slot = (this.#headings ??= new RouteSlots(this.frames, describe)).slotOf(route);
    if (expiresAt !== 0) this.#stamp();
    const writer = this.frames.begin(Kind.Message);
    writer.uint(slot);
    writer.uint(copy.tag);
    writer.uint(seq);
    writer.uint(copy.attempts + 1);
    writer.uint(expiresAt === 0 ? 0 : Math.max(1, Math.floor(expiresAt - taskTime())));
    writer.span(headers);
    writer.span(this.#channel.bodies?.put(body) ?? body);
    this.frames.end(route.request ? Weight.RoundTrip : Weight.Message);
    if (route.request) busyPoll();
  }

  deliverBatch(join: number, _room: string, { span, publications }: Batch): void {
    this.frames.record(Kind.Batch, join, span, publications.length);
  }

  confirm(seq: number, urgent: boolean): void {
    this.#unconfirmed = seq;
    if (urgent) return void this.frames.open();
    this.#confirmTimer ??= setTimeout(() => {
      this.#confirmTimer = undefined;
      if (this.#unconfirmed !== 0) this.frames.open();
    }, LATE_CONFIRM_MS);
  }

  report(seq: number, outcome: Outcome | Span): void {
    if (!(outcome instanceof Span)) return this.frames.record(Kind.Outcome, seq, pack(outcome));
    this.frames.record(Kind.Reply, seq, outcome, Weight.RoundTrip);
    busyPoll();
  }

  notify<Name extends keyof Notices>(name: Name, params: Notices[Name], onSeen?: () => void): void {
    if (onSeen !== undefined) this.#awaitReceipt(onSeen);
    this.frames.record(
      Kind.Call,
      0,
      name === 'members' ? packedOnce(params as Notices['members']) : pack([name, params]),
    );
    if (onSeen !== undefined) this.frames.record(Kind.Call, 0, PING);
  }

  /** A record, not a WebSocket ping, because a page cannot see those and must notice their absence. */
  beat(): boolean {
    // So that a connection that has gone quiet costs no more than a new one.
    this.#headings = undefined;
    this.#stamp();
    this.frames.record(Kind.Call, 0, PING);
    return this.#channel.heard();
  }

  compressAbove(bytes: number): void {
    this.notify('compress', { above: bytes === Infinity ? null : bytes });
    // The notice itself must not come in a deflated frame.
    this.frames.flush();
    this.frames.compressAbove = bytes;
    // Never lowered again, since compressed frames may still be on their way.
    this.frames.maxInflated = maxFrameBytes(this.#limits);
  }

  welcomed(): void {
    this.#channel.welcomed();
  }

  end(reason: Failure): void {
    clearTimeout(this.#confirmTimer);
    this.finish();
    this.notify('closing', reason);
    this.frames.flush();
    this.#channel.close(reason);
  }

  send(frame: Uint8Array): boolean {
    return this.#channel.send(frame);
  }

  schedule(flush: () => void): void {
    afterTurn(flush);
  }

  finish(): void {
    if (this.#unconfirmed === 0) return;
    this.frames.begin(Kind.Confirm).uint(this.#unconfirmed);
    this.#unconfirmed = 0;
  }

  /** Lets go of what the client's last frame shows it to have. Throws if it goes on without ever saying so. */
  takeReceipt(connection: Connection | undefined): void {
    if (connection !== undefined && connection.broker.trimReports(connection) > MAX_UNSEEN)
      this.#requireReceipt(connection.lane);
    while (this.#onSeen?.length && this.#onSeen.at(0)!.position <= this.seen) this.#onSeen.shift()!.call();
  }

  /** Such notices are of dead letters. One whose receipt is not waited for comes again at the next connection. */
  #awaitReceipt(call: () => void): void {
    const waiting = (this.#onSeen ??= new Fifo());
    if (waiting.length >= this.#limits.deadLetters) waiting.shift();
    waiting.push({ position: this.position, call });
  }

  /** A client that keeps to its window cannot send on without seeing confirmations, and the outcomes before them. */
  #requireReceipt({ received }: Lane): void {
    const { position } = this;
    if (this.#behind === undefined || this.#behind.position <= this.seen) this.#behind = { position, received };
    else if (received - this.#behind.received > 2 * this.#limits.sendWindow)
      throw new ReflexError('PROTOCOL_ERROR', 'the client does not count the frames it gets', { retryable: true });
  }

  /** Only for a client that gives its own time, so that a simple one need not know the record. */
  #stamp(): void {
    if (this.frames.peerClock.writtenAt !== undefined) this.frames.stamp(taskTime());
  }
}
