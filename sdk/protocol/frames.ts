import { platform } from '#platform';
import { malformed, Reader, Span, type Writer } from './bytes.js';
import { decode } from './decode.js';
import { encode } from './encode.js';
import { PeerClock } from './peer-clock.js';
import { borrowWriter, returnWriter } from './spare-writers.js';
import { MAX_WRAPPED_DEPTH } from './tags.js';

/** The first byte of each record in a binary frame. docs/reference/protocol.md gives their fields. */
export const Kind = {
  Call: 1,
  Result: 2,
  Error: 3,
  Route: 4,
  Message: 5,
  Reply: 6,
  Ack: 7,
  Confirm: 8,
  Outcome: 9,
  Deflated: 10,
  Clock: 11,
  Batch: 12,
} as const;

/** Frames are capped so that the two ends work side by side, not in turns. Requests and replies weigh more. */
const FRAME_WEIGHT = 512;
export const Weight = { Message: 1, RoundTrip: 10 } as const;
const FRAME_BYTES = 500 * 1024;

export function pack(value: unknown): Span {
  return encode(value, 'params', MAX_WRAPPED_DEPTH);
}

export function unpack(span: Span): unknown {
  return decode(span, 'own', MAX_WRAPPED_DEPTH);
}

/** How long a frame takes more records: to the end of the current task, or of this turn of the event loop. */
type Wait = 'task' | 'turn';

export interface FrameSink {
  /** Returns whether it is done with `frame`. If not, it keeps it. */
  send(frame: Uint8Array): boolean;
  schedule(flush: () => void, wait: Wait): void;
  /** Adds the records that are held back until a frame leaves, so that one of them covers many messages. */
  finish(): void;
}

/** One connection's frames. Each starts with a count of the frames received, so both ends know what has arrived. */
export class Frames {
  /** How many frames the other end is known to have. */
  arrived = 0;
  received = 0;
  /** Set by an end that passes frames on, and says that it has one only when the next end does. */
  receipt: number | undefined = undefined;
  /** A frame is deflated if one of its records is larger than this. Deflating small ones costs more than routing them. */
  compressAbove = Infinity;
  /** The largest frame that may come compressed. */
  maxInflated = 0;
  readonly peerClock = new PeerClock();
  #stampedAt = 0;
  #sent = 0;
  #writer: Writer | undefined;
  #weight = 0;
  /** The frame's length after its last record, and the size of its largest. */
  #filled = 0;
  #largest = 0;
  #scheduled = false;
  readonly #sink: FrameSink;

  constructor(sink: FrameSink) {
    this.#sink = sink;
  }

  /** The number of the frame that the next record goes into. */
  get current(): number {
    return this.#sent + 1;
  }

  /** Counts an incoming frame and returns a reader at its first record. */
  read(frame: Uint8Array): Reader {
    const reader = new Reader(Span.of(frame[0] === 0 && frame[1] === Kind.Deflated ? this.#inflate(frame) : frame));
    this.arrived = reader.uint();
    this.received++;
    return reader;
  }

  /** Makes sure that a frame leaves soon, even an empty one. */
  open(wait: Wait = 'task'): Writer {
    if (this.#writer !== undefined) return this.#writer;
    const writer = (this.#writer = borrowWriter());
    writer.uint(this.receipt ?? this.received);
    if (!this.#scheduled) this.#sink.schedule(this.#flushScheduled, wait);
    this.#scheduled = true;
    return writer;
  }

  begin(kind: number): Writer {
    const writer = this.open();
    writer.byte(kind);
    return writer;
  }

  /** Gives this end's time, unless it just has. Comes before a record with a time limit, and with each heartbeat. */
  stamp(time: number): void {
    if (Math.abs(time - this.#stampedAt) >= 1) this.begin(Kind.Clock).uint(Math.floor((this.#stampedAt = time)));
  }

  /** Follows each record, and sends the frame if that filled it. */
  end(weight: number): void {
    const { length } = this.#writer!;
    this.#largest = Math.max(this.#largest, length - this.#filled);
    this.#filled = length;
    this.#weight += weight;
    if (this.#weight >= FRAME_WEIGHT || length >= FRAME_BYTES) this.flush();
  }

  /** Writes a whole record of the common form: a number and a value. */
  record(kind: number, id: number, value: Span, weight: number = Weight.Message): void {
    const writer = this.begin(kind);
    writer.uint(id);
    writer.span(value);
    this.end(weight);
  }

  flush(): void {
    const writer = this.#writer;
    if (writer === undefined) return;
    this.#sink.finish();
    this.#writer = undefined;
    if (this.#largest > this.compressAbove) deflate(writer);
    this.#weight = this.#filled = this.#largest = 0;
    this.#sent++;
    const reusable = this.#sink.send(writer.bytes.subarray(writer.start, writer.at));
    writer.discard();
    if (reusable && writer.bytes.length <= FRAME_BYTES * 3) returnWriter(writer);
  }

  #inflate(frame: Uint8Array): Uint8Array {
    if (this.maxInflated === 0) throw malformed('a compressed frame came, and compression is not on');
    const reader = new Reader(Span.of(frame.subarray(2)));
    const size = reader.uint();
    if (size > this.maxInflated) throw malformed(`a compressed frame may hold at most ${this.maxInflated} bytes`);
    try {
      return platform.inflate(reader.span().toBytes(), size);
    } catch {
      throw malformed('a compressed frame is damaged, or larger than it says');
    }
  }

  readonly #flushScheduled = (): void => {
    this.#scheduled = false;
    this.flush();
  };
}

/** Replaces the frame in `writer` by its compressed form, if that is smaller. Each is compressed alone. */
function deflate(writer: Writer): void {
  const size = writer.length;
  const packed = platform.deflate(writer.bytes.subarray(writer.start, writer.at));
  if (packed.length + 16 >= size) return;
  writer.discard();
  writer.uint(0);
  writer.byte(Kind.Deflated);
  writer.uint(size);
  writer.span(Span.of(packed));
}

/** A `Message` record from a sender. */
export function writeSend(
  frames: Frames,
  slot: number,
  seq: number,
  lifetimeMs: number,
  extras: Span | undefined,
  body: Span,
  request: boolean,
): void {
  const writer = frames.begin(Kind.Message);
  writer.uint(slot);
  writer.uint(seq);
  writer.uint(lifetimeMs);
  writer.span(extras);
  writer.span(body);
  frames.end(request ? Weight.RoundTrip : Weight.Message);
}
