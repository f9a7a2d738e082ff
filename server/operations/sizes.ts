// Bounds on what input costs once it is decoded: two bytes on the wire can be an object of sixty.
import type { Span } from '../../sdk/protocol/bytes.js';
import { decode } from '../../sdk/protocol/decode.js';
import { encode } from '../../sdk/protocol/encode.js';
import { messageOf, ReflexError } from '../../sdk/protocol/errors.js';
import { MAX_ROUTE_BYTES } from '../../sdk/protocol/operations.js';
import { isPattern, type Profile } from '../../sdk/protocol/profile.js';
import { MAX_BODY_DEPTH, TOO_DEEP } from '../../sdk/protocol/tags.js';
import type { Limits } from '../config/limits.js';
import { listTooLarge } from '../core/dispatch/gets.js';

/** Each is tried on every member of a service's array. */
const MAX_PATTERNS = 64;

/** Room for the largest body or declaration, and the call or batch around it. */
export function maxCallValues({ bodyValues, declarationBytes }: Limits): number {
  return Math.max(bodyValues, declarationBytes) + 64 * 1024;
}

export function tooManyValues({ bodyValues }: Limits): ReflexError {
  const advice = 'Send less at a time, or pack it into bytes.';
  return new ReflexError('TOO_LARGE', `it has more values and keys than limits.bodyValues of ${bodyValues}. ${advice}`);
}

/** The codec itself refuses what is past the most, so only a tighter limit costs a look. A level takes two bytes. */
export function excessDepthOf(body: Span, { bodyDepth }: Limits): ReflexError | undefined {
  if (bodyDepth === MAX_BODY_DEPTH || body.length <= 2 * bodyDepth) return undefined;
  try {
    decode(body, 'outline', bodyDepth);
  } catch (error) {
    if (messageOf(error).endsWith(TOO_DEEP))
      return new ReflexError('INVALID_BODY', `it is nested deeper than limits.bodyDepth of ${bodyDepth}. Flatten it.`);
  }
  return undefined;
}

/** Only for what a client has just chosen: what is stored or passed on by a server may be from under a wider limit. */
export function checkNames(names: readonly (string | undefined)[], { nameLength }: Limits): void {
  const long = names.find((name = '') => name.length > nameLength && Array.from(name).length > nameLength);
  if (long === undefined) return;
  const message = `a name, type, key or event has more characters than limits.nameLength of ${nameLength}. Shorten it.`;
  throw new ReflexError('INVALID_ARGUMENT', message);
}

/** Throws for a profile, or a `match` with profiles in it, that is too costly to keep or to match. */
export function checkProfile(profile: Profile | object, label: string): void {
  if (typeof profile === 'string') return;
  if (weigh(profile, MAX_ROUTE_BYTES) > MAX_ROUTE_BYTES || encode(profile).length > MAX_ROUTE_BYTES)
    throw new ReflexError('TOO_LARGE', `${label} takes more than ${MAX_ROUTE_BYTES} bytes`);
  if (patternsIn(profile) > MAX_PATTERNS)
    throw new ReflexError('TOO_LARGE', `${label} has more than ${MAX_PATTERNS} strings with a * in them`);
}

function patternsIn(value: unknown): number {
  if (typeof value !== 'object' || value === null) return isPattern(value) ? 1 : 0;
  return Object.values(value).reduce((sum: number, part) => sum + patternsIn(part), 0);
}

/** Throws rather than let a listing be encoded that is too large. Its items may share parts, and its encoding cannot. */
export function checkListing(items: unknown, limits: Limits): void {
  if (weigh(items, limits.listBytes) > limits.listBytes) throw listTooLarge(limits);
}

/** The least that a value takes when it is encoded. Stops once that is past `max`. */
function weigh(value: unknown, max: number): number {
  if (typeof value === 'string' || value instanceof Uint8Array) return 1 + value.length;
  if (typeof value !== 'object' || value === null) return value === undefined ? 0 : 1;
  let bytes = 2;
  if (Array.isArray(value)) {
    for (let index = 0; index < value.length && bytes <= max; index++) bytes += weigh(value[index], max - bytes);
    return bytes;
  }
  for (const key in value) {
    const part = weigh((value as Record<string, unknown>)[key], max - bytes);
    if (part > 0 && (bytes += 1 + key.length + part) > max) break;
  }
  return bytes;
}
