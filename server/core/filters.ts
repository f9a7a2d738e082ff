import { crc32 } from 'node:zlib';
import { fieldsOf, isPattern, matchesProfile, matchesProperties, matchesText } from '../../sdk/protocol/profile.js';
import type { DeadLetterProfile, Headers, MessageProfile, Sender } from '../../sdk/protocol/types.js';
import { type Copy, headersOf } from './message.js';
import type { Route } from './route.js';

/** A test for copies. Most of it depends on the route alone, and neighbours in a queue mostly share theirs. */
export function filterOf({ id, event, from, to, headers }: DeadLetterProfile): (copy: Copy) => boolean {
  let lastRoute: Route | undefined;
  let routeMatches = false;
  return ({ message }) => {
    const { route } = message;
    if (route !== lastRoute) {
      lastRoute = route;
      routeMatches =
        (event === undefined || matchesText(event, route.event)) &&
        (from === undefined || matchesProfile(fieldsOf(from), route.from)) &&
        (to === undefined || matchesProfile(fieldsOf(to), { id: '', ...route.profile }));
    }
    if (!routeMatches || (id !== undefined && !matchesText(id, message.id))) return false;
    return headers === undefined || matchesProperties(headers, headersOf(message.details?.headers));
  };
}

/** What a filter can be looked up by. All the mail that it matches has its key, and little else. */
export interface Clue {
  /** Filters of one kind differ only in their exact values, and give each copy the same key. */
  readonly kind: string;
  readonly key: number;
  /** Undefined if no filter of the kind would match. */
  readonly keyOf: (copy: Copy) => number | undefined;
}

const SENDER_FIELDS = ['id', 'name', 'user', 'machine'] as const;

const isExact = (value: unknown) => value !== undefined && !isPattern(value);

/** Undefined if it matches all the mail of an event. */
export function clueOf({ id, from, headers }: MessageProfile): Clue | undefined {
  if (id === undefined && from === undefined && headers === undefined) return undefined;
  if (isExact(id)) return { kind: 'id', key: crc32(id!), keyOf: ({ message }) => crc32(message.id) };
  const sender = fieldsOf(from ?? {});
  const ofSender = SENDER_FIELDS.filter((field) => isExact(sender[field]));
  const ofHeaders = Object.keys(headers ?? {}).filter((name) => isExact(headers![name]));
  if (ofSender.length + ofHeaders.length === 0) return clueOfPatterns({ id, from, headers });
  const kind = JSON.stringify([ofSender, ofHeaders.sort()]);
  const seed = crc32(kind);
  const keyFor = (who: Partial<Sender>, all: Headers = {}) => {
    const values = [...ofSender.map((field) => who[field]), ...ofHeaders.map((name) => all[name])];
    return values.includes(undefined) ? undefined : crc32(JSON.stringify(values), seed);
  };
  const keyOf = ({ message: { route, details } }: Copy) => {
    if (ofHeaders.length === 0) return keyFor(route.from);
    return details?.headers === undefined ? undefined : keyFor(route.from, headersOf(details.headers));
  };
  return { kind, key: keyFor(sender, headers)!, keyOf };
}

/** With no exact value, a filter is a kind of its own. */
function clueOfPatterns(match: MessageProfile): Clue {
  const kind = JSON.stringify(match);
  const key = crc32(kind);
  const matches = filterOf(match);
  return { kind, key, keyOf: (copy) => (matches(copy) ? key : undefined) };
}
