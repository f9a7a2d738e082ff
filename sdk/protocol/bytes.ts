import { platform } from '#platform';
import { ReflexError } from './errors.js';

/** Bytes with the view that reads them by the word. */
export class Chunk {
  readonly view: DataView;

  constructor(readonly bytes: Uint8Array) {
    this.view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  }
}

/** A run of bytes that nobody changes. Far cheaper to make than a `subarray`. */
export class Span {
  constructor(
    readonly chunk: Chunk,
    readonly start: number,
    readonly end: number,
  ) {}

  static of(bytes: Uint8Array): Span {
    return new Span(new Chunk(bytes), 0, bytes.length);
  }

  get length(): number {
    return this.end - this.start;
  }

  toBytes(): Uint8Array {
    return this.chunk.bytes.subarray(this.start, this.end);
  }
}

/** Of the same class as any other chunk, so that the code that writes to them sees one kind. */
const NOTHING = new Chunk(platform.allocate(0));

export function malformed(what: string): ReflexError {
  return new ReflexError('PROTOCOL_ERROR', `malformed data: ${what}`);
}

/** Writes one piece after another into chunks that it allocates as needed. */
export class Writer {
  chunk = NOTHING;
  bytes = NOTHING.bytes;
  view = NOTHING.view;
  /** Where the current piece began. Only that piece moves when the chunk is outgrown. */
  start = 0;
  at = 0;

  constructor(readonly chunkSize: number) {}

  get length(): number {
    return this.at - this.start;
  }

  reserve(size: number): void {
    if (this.at + size > this.bytes.length) this.#grow(size);
  }

  #grow(size: number): void {
    const piece = this.bytes.subarray(this.start, this.at);
    const needed = Math.max(this.chunkSize, piece.length * 2 + size + 256);
    this.moveTo(new Chunk(platform.allocate(needed)), 0);
    this.append(piece);
  }

  /** Begins a piece there. */
  moveTo(chunk: Chunk, start: number): void {
    ({ bytes: this.bytes, view: this.view } = this.chunk = chunk);
    this.start = this.at = start;
  }

  /** Ends the current piece. Its bytes are never written to again. */
  take(): Span {
    const span = new Span(this.chunk, this.start, this.at);
    this.start = this.at;
    return span;
  }

  discard(): void {
    this.at = this.start;
  }

  byte(value: number): void {
    this.reserve(1);
    this.bytes[this.at++] = value;
  }

  /** LEB128, for whole numbers up to 2^53. */
  uint(value: number): void {
    this.reserve(8);
    const bytes = this.bytes;
    let at = this.at;
    for (; value > 0x3fffffff; value = Math.floor(value / 128)) bytes[at++] = (value % 128) | 128;
    let small = value | 0;
    for (; small > 127; small >>= 7) bytes[at++] = small | 128;
    bytes[at++] = small;
    this.at = at;
  }

  append(bytes: Uint8Array): void {
    this.reserve(bytes.length);
    this.bytes.set(bytes, this.at);
    this.at += bytes.length;
  }

  copy(span: Span): void {
    const { length } = span;
    if (length > MAX_WORDWISE_BYTES) return this.append(span.toBytes());
    this.reserve(length);
    copyWords(span.chunk.view, span.start, span.end, this.view, this.at);
    this.at += length;
  }

  /** A length, then that many bytes. No span is a length of zero. */
  span(span: Span | undefined): void {
    this.uint(span === undefined ? 0 : span.length);
    if (span !== undefined) this.copy(span);
  }
}

/** Up to here, a loop is quicker than making the `subarray` that `set` needs. */
const MAX_WORDWISE_BYTES = 256;

function copyWords(source: DataView, from: number, end: number, target: DataView, at: number): void {
  for (; from + 16 <= end; from += 16, at += 16) {
    target.setInt32(at, source.getInt32(from, true), true);
    target.setInt32(at + 4, source.getInt32(from + 4, true), true);
    target.setInt32(at + 8, source.getInt32(from + 8, true), true);
    target.setInt32(at + 12, source.getInt32(from + 12, true), true);
  }
  for (; from + 4 <= end; from += 4, at += 4) target.setInt32(at, source.getInt32(from, true), true);
  for (; from < end; from++, at++) target.setUint8(at, source.getUint8(from));
}

/** Reads what a `Writer` wrote, and throws rather than pass `end`. */
export class Reader {
  readonly chunk: Chunk;
  readonly bytes: Uint8Array;
  readonly end: number;
  at: number;

  constructor(span: Span) {
    this.chunk = span.chunk;
    this.bytes = span.chunk.bytes;
    this.end = span.end;
    this.at = span.start;
  }

  /** Passes over `size` bytes and returns where they start. */
  skip(size: number): number {
    const start = this.at;
    if (size > this.end - start) throw malformed('it ends early');
    this.at = start + size;
    return start;
  }

  byte(): number {
    if (this.at >= this.end) throw malformed('it ends early');
    return this.bytes[this.at++]!;
  }

  uint(): number {
    let byte = this.byte();
    let value = byte & 127;
    for (let scale = 128; byte > 127; scale *= 128) {
      value += ((byte = this.byte()) & 127) * scale;
      if (scale > 2 ** 49 || value > Number.MAX_SAFE_INTEGER) throw malformed('a number is too large');
    }
    return value;
  }

  span(): Span {
    return new Span(this.chunk, this.skip(this.uint()), this.at);
  }

  optionalSpan(): Span | undefined {
    const size = this.uint();
    return size === 0 ? undefined : new Span(this.chunk, this.skip(size), this.at);
  }
}

const keeper = new Writer(16 * 1024);

/** The same bytes, no longer keeping alive the much larger frame that they came in. */
export function detach(span: Span): Span {
  if (span.length * 2 > span.chunk.bytes.buffer.byteLength) return span;
  keeper.copy(span);
  return keeper.take();
}
