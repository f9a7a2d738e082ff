import { crc32 } from 'node:zlib';
import { fieldsOf, isPattern, type Scalar } from '../../sdk/protocol/profile.js';
import type { Headers, MessageProfile, Sender } from '../../sdk/protocol/types.js';
import { type Copy, headersOf, type Message } from './message.js';

/** What a filter can be looked up by. All the mail that it matches has its key, and little else. */
export interface Clue {
  /** Filters of one kind give each copy the same key. */
  readonly kind: string;
  readonly key: number;
  /** Undefined if no filter of the kind would match. */
  readonly keyOf: (copy: Copy) => number | undefined;
  /** By its exact values alone, if it also has patterns. More filters share that kind. */
  readonly broader?: Clue;
  /** By the whole filter, if this key leaves a part of it out. No other filter shares that kind. */
  readonly narrower?: Clue;
}

/** What a filter wants of one field. */
interface Term {
  readonly field: string;
  readonly wanted: Scalar;
  readonly read: (message: Message, headers: Headers | undefined) => Scalar | undefined;
}

/** Of the text before a pattern's first `*`, and after its last. */
type Lengths = readonly [head: number, tail: number];

/** Undefined if it matches all the mail of an event. */
export function clueOf(match: MessageProfile, matches: (copy: Copy) => boolean): Clue | undefined {
  const { id } = match;
  if (id !== undefined && !isPattern(id))
    return { kind: 'id', key: crc32(id), keyOf: ({ message }) => crc32(message.id) };
  const terms = termsOf(match);
  if (terms.length === 0) return undefined;
  const keyed = terms.filter(({ wanted }) => isKeyed(wanted));
  if (keyed.length === 0) return ownClueOf(match, matches);
  const exact = keyed.filter(({ wanted }) => !isPattern(wanted));
  const isWhole = keyed.length === terms.length && !keyed.some(({ wanted }) => hasMiddle(wanted));
  return {
    ...clueOfTerms(keyed),
    broader: exact.length > 0 && exact.length < keyed.length ? clueOfTerms(exact) : undefined,
    narrower: isWhole ? undefined : ownClueOf(match, matches),
  };
}

function ownClueOf(match: MessageProfile, matches: (copy: Copy) => boolean): Clue {
  const kind = JSON.stringify(match);
  const key = crc32(kind);
  return { kind, key, keyOf: (copy) => (matches(copy) ? key : undefined) };
}

function termsOf({ id, from = {}, headers = {} }: MessageProfile): Term[] {
  const ofSender = Object.entries(fieldsOf(from)).map(([name, wanted]): Term => ({
    field: `from.${name}`,
    wanted,
    read: ({ route }) => route.from[name as keyof Sender],
  }));
  const ofHeaders = Object.entries(headers).map(([name, wanted]): Term => ({
    field: `headers.${name}`,
    wanted,
    read: (_, all) => all?.[name],
  }));
  const ofId: Term[] = id === undefined ? [] : [{ field: 'id', wanted: id, read: (message) => message.id }];
  return [...ofId, ...ofSender, ...ofHeaders]
    .filter(({ wanted }) => wanted !== undefined)
    .sort((a, b) => (a.field < b.field ? -1 : 1));
}

/** An exact value, or a pattern with some text at either end. */
function isKeyed(wanted: Scalar): boolean {
  if (!isPattern(wanted)) return typeof wanted !== 'object' || wanted === null;
  return !wanted.startsWith('*') || !wanted.endsWith('*');
}

function hasMiddle(wanted: Scalar): boolean {
  return isPattern(wanted) && wanted.indexOf('*') !== wanted.lastIndexOf('*');
}

function clueOfTerms(terms: Term[]): Clue {
  const readsHeaders = terms.some(({ field }) => field.startsWith('headers.'));
  const lengths = terms.map(({ wanted }) => lengthsOf(wanted));
  const kind = JSON.stringify([terms.map(({ field }) => field), lengths]);
  const seed = crc32(kind);
  const keyFor = (values: (Scalar | undefined)[]) => {
    const parts = values.map((value, at) => (lengths[at] === undefined ? value : endsOf(value, lengths[at])));
    return parts.includes(undefined) ? undefined : crc32(JSON.stringify(parts), seed);
  };
  const keyOf = ({ message }: Copy) => {
    const encoded = message.details?.headers;
    if (readsHeaders && encoded === undefined) return undefined;
    const headers = readsHeaders ? headersOf(encoded) : undefined;
    return keyFor(terms.map(({ read }) => read(message, headers)));
  };
  return { kind, key: keyFor(terms.map(({ wanted }) => wanted))!, keyOf };
}

function lengthsOf(wanted: Scalar): Lengths | undefined {
  return isPattern(wanted) ? [wanted.indexOf('*'), wanted.length - wanted.lastIndexOf('*') - 1] : undefined;
}

function endsOf(value: Scalar | undefined, [head, tail]: Lengths): string | undefined {
  if (typeof value !== 'string' || value.length < head + tail) return undefined;
  return value.slice(0, head) + value.slice(value.length - tail);
}
