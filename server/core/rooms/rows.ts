// A room's log in the table `bodies`. A row has the batches of one commit.
import { crc32 } from 'node:zlib';
import { Batch, type Publication } from '../../../sdk/protocol/batch.js';
import { Reader, Span, Writer } from '../../../sdk/protocol/bytes.js';
import type { Change } from '../../store/journal.js';

/** A row, and so a batch, is full at either. A reader of a few messages then has little else to read. */
export const ROW_MESSAGES = 128;
export const ROW_BYTES = 64 * 1024;

/** About what a message takes in the store beside its body and headers. */
const OVERHEAD_BYTES = 128;
const CHECKSUM_BYTES = 4;

export const sizeOf = ({ body, headers }: Publication): number => body.length + (headers?.length ?? 0) + OVERHEAD_BYTES;

const writer = new Writer(64 * 1024);

/** With a checksum, since not every store has its own. */
export function rowOf(key: string, batches: readonly Batch[]): Change {
  writer.append(new Uint8Array(CHECKSUM_BYTES));
  for (const { span } of batches) writer.span(span);
  const row = writer.take();
  const value = row.toBytes();
  row.chunk.view.setUint32(row.start, crc32(value.subarray(CHECKSUM_BYTES)));
  return { table: 'bodies', key, value, holdsBodies: true };
}

/** Throws if it is not what was written. */
export function batchesIn(value: Uint8Array): Batch[] {
  const reader = new Reader(Span.of(value));
  if (reader.chunk.view.getUint32(reader.skip(CHECKSUM_BYTES)) !== crc32(value.subarray(CHECKSUM_BYTES)))
    throw new Error('it fails its checksum');
  const batches: Batch[] = [];
  while (reader.at < reader.end) batches.push(Batch.read(reader.span()));
  return batches;
}

/** The part of a stored batch that follows the number `after` and ends with `last`, if there is any. */
export function between(batch: Batch, after: number, last: number): Batch[] {
  const { heading, publications } = batch;
  if (after <= heading.after && last >= batch.last) return [batch];
  const skipped = Math.max(0, after - heading.after);
  const part = publications.slice(skipped, Math.max(0, last - heading.after));
  return part.length === 0 ? [] : [Batch.of({ ...heading, after: heading.after + skipped }, part)];
}
