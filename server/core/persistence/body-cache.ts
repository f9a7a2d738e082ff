import { Fifo } from '../../../sdk/base/fifo.js';
import { detach, type Span } from '../../../sdk/protocol/bytes.js';
import type { Copy } from '../model/copy.js';
import type { Message } from '../model/message.js';
import { Marker } from '../model/paged-run.js';
import { OVERHEAD_BYTES } from '../model/segment.js';

const SHELVE_AFTER_MS = 5;
const READ_AHEAD_MESSAGES = 512;
const READ_AHEAD_BYTES = 1024 * 1024;
/** Bodies are read by the segment, which may be mostly other queues' mail. */
const READ_AHEAD_SEGMENTS = 32;

/** Bounds the stored bodies that are in memory as well. */
export class BodyCache {
  /** Oldest first. */
  readonly #cache = new Fifo<Message>();
  #cacheBytes = 0;
  #removedSinceSweep = false;
  readonly #toShelve: Message[] = [];

  constructor(readonly maxBytes: number) {}

  noteEnded(): void {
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

  clear(): void {
    for (const message of this.#cache.drain()) message.body = undefined;
    this.#cacheBytes = 0;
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
      else this.keep(message, detach(message.body));
    }
  };

  /** Keeps a committed message's body in memory until newer ones need the room. */
  keep(message: Message, body: Span): void {
    message.body = body;
    this.#cache.push(message);
    this.#cacheBytes += costOf(message);
    // Those that have ended go at once, while they are still cheap to collect.
    while (this.#cache.length > 1 && (this.#cacheBytes > this.maxBytes || this.#cache.at(0)!.body === undefined)) {
      const oldest = this.#cache.shift()!;
      this.#cacheBytes -= costOf(oldest);
      oldest.body = undefined;
    }
  }
}

const costOf = ({ size }: Message) => size + OVERHEAD_BYTES * 4;

/** The message of `first` and of those behind it, as many as are worth reading from disk in one go. */
export function readAhead(first: Copy): Message[] {
  const messages: Message[] = [];
  let bytes = 0;
  let segments = 0;
  for (let copy: Copy | undefined = first; copy !== undefined && bytes < READ_AHEAD_BYTES; copy = copy.next) {
    if (copy instanceof Marker) break;
    if (copy.message.segment !== messages.at(-1)?.segment && ++segments > READ_AHEAD_SEGMENTS) break;
    bytes += copy.message.size;
    if (messages.push(copy.message) === READ_AHEAD_MESSAGES) break;
  }
  return messages;
}
