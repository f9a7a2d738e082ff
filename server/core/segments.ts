import { Fifo } from '../../sdk/base/fifo.js';
import { Chunk, detach, Span, Writer } from '../../sdk/protocol/bytes.js';
import { type Failure, ReflexError } from '../../sdk/protocol/errors.js';
import type { Committer, Contributor } from '../store/committer.js';
import type { Change } from '../store/journal.js';
import type { Message } from './message.js';
import { encodeEnvelopes } from './records.js';

const SEGMENT_MESSAGES = 128;
const SEGMENT_COPIES = 1024;
const SEGMENT_BYTES = 120 * 1024;
/** What a message is taken to cost beside its body, on disk and in the cache. */
export const OVERHEAD_BYTES = 128;
const CACHE_BYTES = 32 * 1024 * 1024;
const SHELVE_AFTER_MS = 5;
const COMPACTIONS_PER_SWEEP = 64;

/** Messages that arrived together and share two rows: their bodies, written once, and their envelopes. */
export class Segment {
  /** Those that have ended or moved are dropped at the next write. */
  messages: Message[] = [];
  bytes = 0;
  liveBytes = 0;
  copies = 0;
  /** Its bodies, until they are on disk. */
  unwritten: Span[] | undefined = undefined;
  dirty = false;

  constructor(readonly key: string) {}

  hasRoomFor({ size }: Message): boolean {
    return (
      this.messages.length < SEGMENT_MESSAGES && this.copies < SEGMENT_COPIES && this.bytes + size <= SEGMENT_BYTES
    );
  }
}

/** Keeps stored mail in the journal. A row for each message would cost several times the rest of its handling. */
export class Segments implements Contributor {
  #lastKey = 0;
  #open: Segment | undefined;
  #dirty: Segment[] = [];
  /** Mostly ended, so that they pin more disk than they use. Marked in one sweep and compacted in the next. */
  readonly #sparse = new Map<Segment, 'new' | 'old'>();
  /** Messages whose bodies are in memory as well, oldest first. */
  readonly #cache = new Fifo<Message>();
  #cacheBytes = 0;
  #removedSinceSweep = false;
  readonly #toShelve: Message[] = [];

  constructor(readonly committer: Committer) {}

  add(message: Message): void {
    if (!this.#open?.hasRoomFor(message)) {
      this.#open = new Segment(`${++this.#lastKey}`.padStart(16, '0'));
      this.#open.unwritten = [];
    }
    const segment = this.#open;
    this.adopt(segment, message, segment.bytes);
    segment.unwritten!.push(message.body!);
    segment.bytes += message.size;
    segment.copies += message.kept;
    this.touch(message);
  }

  restore(key: string): Segment {
    this.#lastKey = Math.max(this.#lastKey, Number(key));
    return new Segment(key);
  }

  adopt(segment: Segment, message: Message, offset: number): void {
    message.segment = segment;
    message.offset = offset;
    segment.messages.push(message);
    segment.liveBytes += message.size;
  }

  /** Has the next commit write the message's state as it is then. */
  touch({ segment }: Message): void {
    if (segment === undefined || segment.dirty) return;
    segment.dirty = true;
    this.#dirty.push(segment);
    this.committer.request();
  }

  remove(message: Message): void {
    if (message.segment === undefined) return;
    this.touch(message);
    message.segment.liveBytes -= message.size;
    message.segment = undefined;
    this.#removedSinceSweep = true;
  }

  /** Drops ended messages from the cache, where each would keep its headers, its route and its sender alive. */
  sweep(): void {
    if (!this.#removedSinceSweep) return;
    this.#removedSinceSweep = false;
    for (const message of this.#cache.drain()) {
      if (message.body === undefined) this.#cacheBytes -= costOf(message);
      else this.#cache.push(message);
    }
  }

  /**
   * For a message that has to wait: its body lets go of the frame that it came in and, if stored, may be evicted.
   * That happens a moment later, since under load most are on their way again by then, and need no copying.
   */
  shelve(message: Message): void {
    if (this.#toShelve.push(message) === 1) setTimeout(this.#shelveNow, SHELVE_AFTER_MS).unref();
  }

  readonly #shelveNow = (): void => {
    for (const message of this.#toShelve.splice(0)) {
      if (message.body === undefined) continue;
      if (message.segment === undefined) message.body = detach(message.body);
      else this.#keep(message, detach(message.body));
    }
  };

  /** Keeps a committed message's body in memory until newer ones need the room. */
  #keep(message: Message, body: Span): void {
    message.body = body;
    this.#cache.push(message);
    this.#cacheBytes += costOf(message);
    while (this.#cacheBytes > CACHE_BYTES && this.#cache.length > 1) {
      const oldest = this.#cache.shift()!;
      this.#cacheBytes -= costOf(oldest);
      oldest.body = undefined;
    }
  }

  /** The bodies of `messages`, each in its place. One that has ended or moved meanwhile has none. */
  async read(messages: readonly Message[]): Promise<(Span | undefined)[]> {
    const places = messages.map(({ segment, offset, body }) => ({ segment, offset, body }));
    const segments = [...new Set(places.flatMap(({ segment, body }) => (body || !segment ? [] : [segment])))];
    const unwritten = segments.map((segment) => segment.unwritten && join(segment));
    const rows = await this.committer.journal.readBodies(segments.map(({ key }) => key));
    const chunks = new Map(
      segments.map((segment, index) => {
        const bytes = unwritten[index] ?? rows[index];
        return [segment, bytes && new Chunk(bytes)];
      }),
    );
    return places.map(({ segment, offset, body }, index) => {
      const message = messages[index]!;
      if (body !== undefined || segment === undefined) return body;
      const chunk = chunks.get(segment);
      if (chunk !== undefined && offset + message.size <= chunk.bytes.length)
        return new Span(chunk, offset, offset + message.size);
      if (message.segment !== segment) return undefined;
      throw new ReflexError('STORE_FAILED', `the store has lost the body of message ${message.id}`);
    });
  }

  /** Brings the bodies of `messages` back into memory. */
  async load(messages: readonly Message[]): Promise<void> {
    const bodies = await this.read(messages);
    const used = new Map<Chunk, number>();
    for (const body of bodies) if (body !== undefined) used.set(body.chunk, (used.get(body.chunk) ?? 0) + body.length);
    // Last to first, so that the one needed first is the last to be evicted.
    for (let index = messages.length - 1; index >= 0; index--) {
      const [message, body] = [messages[index]!, bodies[index]];
      if (body === undefined || message.body !== undefined || message.kept === 0) continue;
      // Copied, if it would keep a row of mostly other mail alive.
      this.#keep(message, used.get(body.chunk)! * 2 < body.chunk.bytes.length ? detach(body) : body);
    }
  }

  contribute(batch: Change[]): (error: Failure | undefined) => void {
    const segments = this.#dirty;
    this.#dirty = [];
    this.#open = undefined;
    for (const segment of segments) {
      const { key } = segment;
      segment.dirty = false;
      segment.messages = segment.messages.filter((message) => message.segment === segment);
      const empty = segment.messages.length === 0;
      batch.push({ table: 'envelopes', key, value: empty ? undefined : encodeEnvelopes(segment) });
      if (empty || segment.unwritten)
        batch.push({ table: 'bodies', key, value: empty ? undefined : join(segment), holdsBodies: true });
      if (empty) this.#sparse.delete(segment);
      else this.noteIfSparse(segment);
    }
    return (error) => {
      for (const segment of segments) {
        if (error === undefined) segment.unwritten = undefined;
        else if (!segment.dirty) this.#dirty.push(Object.assign(segment, { dirty: true }));
      }
    };
  }

  noteIfSparse(segment: Segment): void {
    if (segment.liveBytes * 2 < segment.bytes && segment.bytes > 4096 && !this.#sparse.has(segment))
      this.#sparse.set(segment, 'new');
  }

  /** Moves the stragglers of sparse segments into a fresh one. Both changes go in one commit. */
  async compact(): Promise<void> {
    const due = [...this.#sparse].filter(([, age]) => age === 'old').slice(0, COMPACTIONS_PER_SWEEP);
    for (const segment of this.#sparse.keys()) this.#sparse.set(segment, 'old');
    const messages = due.flatMap(([segment]) => segment.messages.filter((message) => message.segment === segment));
    const bodies = messages.length === 0 ? [] : await this.read(messages);
    messages.forEach((message, index) => {
      if (message.segment === undefined || bodies[index] === undefined) return;
      const inMemory = message.body;
      this.remove(message);
      message.body = bodies[index];
      this.add(message);
      message.body = inMemory;
    });
  }
}

const costOf = ({ size }: Message) => size + OVERHEAD_BYTES * 4;

function join(segment: Segment): Uint8Array {
  if (segment.unwritten!.length === 1) return segment.unwritten![0]!.toBytes();
  const writer = new Writer(0);
  writer.reserve(segment.bytes);
  for (const body of segment.unwritten!) writer.copy(body);
  return writer.take().toBytes();
}
