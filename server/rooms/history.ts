import { Batch } from '../../sdk/protocol/batch.js';
import { Span } from '../../sdk/protocol/bytes.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import type { HistoryOptions, RoomMessage } from '../../sdk/protocol/rooms.js';
import type { Service } from '../core/model/service.js';
import type { LogPage, LogQuery } from '../core/rooms/reader.js';
import { numberIn } from '../core/rooms/record.js';
import type { Feeds } from './feeds.js';
import { inspected } from './inspection.js';

const DEFAULT_LIMIT = 50;
const COUNTED_AT_ONCE = 512;

export type ReadPage = (query: Omit<LogQuery, 'room'>) => Promise<LogPage>;

/** The position that a room's newest `count` messages follow. It goes further back for each that has been cleared. */
export async function startOfLast(count: number, read: ReadPage): Promise<string> {
  for (let from: string | undefined; ;) {
    const limit = Math.min(count, COUNTED_AT_ONCE);
    const { start, end, batches, isFirst, gap } = await read({ from, back: limit, limit });
    if (isFirst || gap) return start;
    const found = batches.reduce((sum, bytes) => sum + Batch.read(Span.of(bytes)).publications.length, 0);
    const cleared = numberIn(end) - numberIn(start) - found;
    count -= limit - cleared;
    if (count === 0) return start;
    from = start;
  }
}

/** One call's reading of a room's history. A page is short only at the end, whatever has been cleared or refused. */
export class History {
  #bytes = 0;

  constructor(
    readonly feeds: Feeds,
    readonly namespace: string,
    readonly room: string,
    readonly maxBytes: number,
    /** Who `onDeliver` is asked about. With none, it is not asked. */
    readonly reader?: Service,
  ) {}

  /** Oldest first. */
  async read({ before, after, limit = DEFAULT_LIMIT }: HistoryOptions): Promise<RoomMessage[]> {
    if (before !== undefined && after !== undefined)
      throw new ReflexError('INVALID_ARGUMENT', 'history takes "before" or "after", not both');
    if (after !== undefined) return this.#forward(await this.#page({ from: after, limit }), Infinity, limit);
    const messages: RoomMessage[] = [];
    // `before` is left out itself.
    for (let from = before, skipped = before === undefined ? 0 : 1; ;) {
      const wanted = limit - messages.length;
      const page = await this.#page({ from, back: wanted + skipped, limit: wanted });
      from ??= page.head;
      messages.unshift(...(await this.#forward(page, numberIn(from) - skipped, wanted)));
      if (messages.length === limit || page.isFirst) return messages;
      skipped += wanted;
    }
  }

  /** Reads on from a page, up to the message with the number `last`. */
  async #forward(page: LogPage, last: number, limit: number): Promise<RoomMessage[]> {
    const messages: RoomMessage[] = [];
    for (;;) {
      for (const bytes of page.batches) messages.push(...(await this.#messagesIn(Batch.read(Span.of(bytes)), last)));
      const left = Math.min(limit - messages.length, Math.min(last, numberIn(page.head)) - numberIn(page.end));
      if (left <= 0) return messages;
      page = await this.#page({ from: page.end, limit: left });
    }
  }

  async #messagesIn(batch: Batch, last: number): Promise<RoomMessage[]> {
    const { room, reader } = this;
    const { inspector } = this.feeds;
    const isInspected = reader !== undefined && inspector.inspects(room, batch);
    const messages: RoomMessage[] = [];
    if ((this.#bytes += batch.span.length) > this.maxBytes)
      throw new ReflexError('TOO_LARGE', `the messages are over limits.listBytes of ${this.maxBytes}. Lower "limit".`);
    for (let index = 0; index < Math.min(batch.last, last) - batch.heading.after; index++) {
      const message = isInspected
        ? (await inspected(inspector, room, batch, index, reader))?.messageAt(0, room)
        : batch.messageAt(index, room);
      if (message !== undefined) messages.push(message);
    }
    return messages;
  }

  #page(query: Omit<LogQuery, 'room'>): Promise<LogPage> {
    return this.feeds.read(this.namespace, { room: this.room, ...query });
  }
}
