import { Reader, type Span } from '../../sdk/protocol/bytes.js';
import { Tag } from '../../sdk/protocol/tags.js';

/** How many values and keys `decode` would make before it ended or failed. Builds none of them. */
export function countValues(span: Span): number {
  const reader = new Reader(span);
  let count = 0;
  try {
    for (; reader.at < reader.end; count++) {
      const tag = reader.byte();
      if (tag < Tag.Null) reader.skip(Math.max(0, tag - Tag.ShortText));
      else if (tag === Tag.Array || tag === Tag.Object) reader.uint();
      else if (tag === Tag.Int32 || tag === Tag.Float64) reader.skip(tag === Tag.Int32 ? 4 : 8);
      else if (tag === Tag.Bytes) reader.skip(reader.uint());
      else if (tag === Tag.Utf8 || tag === Tag.Utf16) reader.skip(span.chunk.view.getUint32(reader.skip(4), true));
    }
  } catch {
    // Saying what is wrong with it is the decoder's job.
  }
  return count;
}

/** A value takes at least a byte, so only a large span is looked into. */
export function hasMoreValues(span: Span, max: number): boolean {
  return span.length > max && countValues(span) > max;
}
