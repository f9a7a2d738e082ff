import type { Span, Writer } from '../../sdk/protocol/bytes.js';
import { taskTime } from '../base/clock.js';
import type { Delivery } from '../core/model/link.js';

/** Past this, copying the body is all of the cost. */
const MAX_REPEATED_BYTES = 1024;

const scratch = new Uint8Array(MAX_REPEATED_BYTES + 32);

/** The body that was last written bare, and from its second time on, all that was written with it. */
const last: { body: Span | undefined; seq: number; bytes: Uint8Array | undefined } = {
  body: undefined,
  seq: 0,
  bytes: undefined,
};

/** The fields of a `Message` record behind its slot and tag. The copies of a broadcast have them in common. */
export function writeDelivery(
  writer: Writer,
  { message, attempts }: Delivery,
  body: Span,
  headers: Span | undefined,
): void {
  const { seq, details } = message;
  const bare = attempts === 0 && details === undefined && headers === undefined && body.length <= MAX_REPEATED_BYTES;
  const repeated = bare && body === last.body && seq === last.seq;
  if (repeated && last.bytes !== undefined) return writer.append(last.bytes);

  const offset = writer.length;
  const expiresAt = details?.expiresAt ?? 0;
  writer.uint(seq);
  writer.uint(attempts + 1);
  writer.uint(expiresAt === 0 ? 0 : Math.max(1, Math.floor(expiresAt - taskTime())));
  writer.span(headers);
  writer.span(body);
  last.body = bare ? body : undefined;
  last.seq = seq;
  last.bytes = repeated ? scratch.subarray(0, writer.length - offset) : undefined;
  last.bytes?.set(writer.bytes.subarray(writer.start + offset, writer.at));
}
