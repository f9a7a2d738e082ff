// The rows that point to bodies: envelopes, pages and results.
import { Span } from '../../sdk/protocol/bytes.js';
import { messageOf } from '../../sdk/protocol/errors.js';
import { pack, unpack } from '../../sdk/protocol/frames.js';
import { formatId } from '../../sdk/protocol/ids.js';
import type { BodiesRow } from '../core/persistence/damage.js';
import {
  decodeEnvelopes,
  type DetailsRecord,
  type EnvelopesRecord,
  type MessageRecord,
  type RouteRecord,
} from '../core/persistence/records.js';
import type { ResultRecord } from '../core/settlement/results/result.js';
import { replyKey, rowName, segmentIn } from '../store/journal.js';
import { damaged, type Row } from './stored-partition.js';

/** A stored message, apart from its segment. */
export interface Letter {
  route: RouteRecord;
  seq: number;
  rank: number;
  acceptedAt: number;
  offset: number;
  size: number;
  details: DetailsRecord | undefined;
}

function parsed<T>({ table, key, value }: Row, parse: (value: Uint8Array) => T): T {
  try {
    return parse(value);
  } catch (error) {
    throw damaged(table ? rowName(table, key) : key, `cannot be parsed (${messageOf(error)})`);
  }
}

export const recordOf = <T>(row: Row): T => parsed(row, (value) => unpack(Span.of(value)) as T);
export const rowOf = (key: string, record: object): Row => ({ key, value: pack(record).toBytes() });
export const sendIdOf = ({ route, seq }: Letter): string => formatId(route.origin, seq);

export const envelopesIn = (row: Row): EnvelopesRecord => parsed(row, decodeEnvelopes);
export const lettersOf = (row: Row): Letter[] => lettersIn(envelopesIn(row));

export function lettersIn({ routes, messages, headers }: EnvelopesRecord): Letter[] {
  let at = 0;
  const withHeaders = (length: number): DetailsRecord => ({
    copies: [[null, 0]],
    headers: headers!.subarray(at, (at += length)),
  });
  return messages.map(([route, seq, rank, acceptedAt, offset, size, details]) => ({
    route: routes[route]!,
    seq,
    rank,
    acceptedAt,
    offset,
    size,
    details: typeof details === 'number' ? withHeaders(details) : details,
  }));
}

export function envelopesOf(
  { bytes, checksum }: Pick<EnvelopesRecord, 'bytes' | 'checksum'>,
  letters: Letter[],
): EnvelopesRecord {
  const routes = [...new Set(letters.map(({ route }) => route))];
  const messages = letters.map(({ route, seq, rank, acceptedAt, offset, size, details }) => {
    const record: MessageRecord = [routes.indexOf(route), seq, rank, acceptedAt, offset, size];
    if (details !== undefined) record.push(details);
    return record;
  });
  return { bytes, checksum, routes, messages };
}

/** What to ask `StoredPartition.bodies` for, given rows of `envelopes` or `pages`. */
export function segmentsOf(envelopes: Row[]): (BodiesRow & { row: Row })[] {
  return envelopes.map((row) => {
    const { bytes, checksum } = envelopesIn(row);
    return { key: segmentIn(row.key), bytes, checksum, row };
  });
}

/** What to ask `StoredPartition.bodies` for, given rows of `results`. */
export function repliesOf(results: Row[]): (BodiesRow & { id: string })[] {
  return results
    .map((row) => {
      const { size, checksum } = recordOf<ResultRecord>(row);
      return { key: replyKey(row.key), bytes: size, checksum, id: row.key };
    })
    .filter(({ bytes }) => bytes > 0);
}

export function entryOf<K, V>(map: Map<K, V>, key: K, create: () => V): V {
  if (!map.has(key)) map.set(key, create());
  return map.get(key)!;
}
