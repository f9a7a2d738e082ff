import { Reader, type Span, Writer } from './bytes.js';
import { decode } from './decode.js';
import { encode } from './encode.js';
import { formatId } from './ids.js';
import { formatPosition, type Publisher, type RoomMessage } from './rooms.js';
import type { Headers } from './types.js';

/** What the messages of a batch have in common. */
export interface BatchHeading {
  origin: string;
  event: string;
  from: Publisher;
  /** In milliseconds since 1970. */
  at: number;
  /** The number of the room's last stored message before these. */
  after: number;
  /** The first part of their positions. Transient messages have none. */
  term: string | undefined;
  excludeSelf: boolean | undefined;
}

export interface Publication {
  /** Its number among its sender's messages. */
  seq: number;
  headers: Span | undefined;
  body: Span;
}

/** A heading as it is written: a list, since most batches have one message, and keys would be a fifth of its bytes. */
type Fields = [string, string, number, number, string | null, boolean, string, string | null, string | null];

const writer = new Writer(16 * 1024);

/** Consecutive messages of one sender in one room. The same bytes are stored, and sent to every member. */
export class Batch {
  /** The number of the room's last stored message once these are counted. */
  readonly last: number;

  private constructor(
    readonly heading: BatchHeading,
    readonly publications: readonly Publication[],
    readonly span: Span,
  ) {
    this.last = heading.after + (heading.term === undefined ? 0 : publications.length);
  }

  static of(heading: BatchHeading, publications: readonly Publication[]): Batch {
    const { origin, event, at, after, term = null, excludeSelf = false, from } = heading;
    const fields: Fields = [origin, event, at, after, term, excludeSelf, from.id, from.name ?? null, from.user ?? null];
    writer.span(encode(fields));
    for (const { seq, headers, body } of publications) {
      writer.uint(seq);
      writer.span(headers);
      writer.span(body);
    }
    return new Batch(heading, publications, writer.take());
  }

  static read(span: Span): Batch {
    const reader = new Reader(span);
    const [origin, event, at, after, term, excludeSelf, id, name, user] = decode(reader.span()) as Fields;
    const from: Publisher = { id };
    if (name !== null) from.name = name;
    if (user !== null) from.user = user;
    const heading = { origin, event, from, at, after, term: term ?? undefined, excludeSelf };
    const publications: Publication[] = [];
    while (reader.at < reader.end)
      publications.push({ seq: reader.uint(), headers: reader.optionalSpan(), body: reader.span() });
    return new Batch(heading, publications, span);
  }

  messageAt(index: number, room: string): RoomMessage {
    const { origin, event, from, at, after, term } = this.heading;
    const { seq, headers, body } = this.publications[index]!;
    return {
      id: formatId(origin, seq),
      room,
      event,
      from: { ...from },
      headers: headers === undefined ? {} : (decode(headers) as Headers),
      body: decode(body),
      position: term && formatPosition(term, after + index + 1),
      publishedAt: at,
    };
  }
}
