export type Scalar = string | number | boolean | null;
export type Properties = Record<string, Scalar | Scalar[]>;

/** Who a service is. */
export interface Identity {
  id: string;
  name?: string;
  user?: string;
  machine?: string;
  type?: string;
  properties?: Properties;
}

/** Matches the services that fit every field given. `*` in a string stands for any text. */
export interface ProfileFields extends Partial<Identity> {
  /** A group: its name is any of these. */
  names?: readonly string[];
  /** The only field in the address of a publication, as reflexes and traces see it. */
  room?: string;
}

/** A service name, or fields to match. */
export type Profile = string | ProfileFields;

export const identityFields = ['id', 'name', 'user', 'machine', 'type'] as const;

export function fieldsOf(profile: Profile): ProfileFields {
  return typeof profile === 'string' ? { name: profile } : profile;
}

export function isPattern(value: unknown): value is string {
  return typeof value === 'string' && value.includes('*');
}

/** Never backtracks, so no pattern can make it slow. */
export function matchesText(pattern: string, text: string): boolean {
  if (pattern === '*') return true;
  if (!pattern.includes('*')) return pattern === text;
  const parts = pattern.split('*');
  const first = parts.shift()!;
  const last = parts.pop()!;
  let at = first.length;
  for (const part of parts) {
    at = text.indexOf(part, at);
    if (at < 0) return false;
    at += part.length;
  }
  return text.startsWith(first) && text.endsWith(last) && at <= text.length - last.length;
}

/** Whether some text matches both patterns. */
export function patternsOverlap(a: string, b: string): boolean {
  if (!a.includes('*')) return matchesText(b, a);
  if (!b.includes('*')) return matchesText(a, b);
  // With a wildcard on each side the middles can always be satisfied, so only the ends can disagree.
  const [startA, startB] = [a, b].map((pattern) => pattern.slice(0, pattern.indexOf('*'))) as [string, string];
  const [endA, endB] = [a, b].map((pattern) => pattern.slice(pattern.lastIndexOf('*') + 1)) as [string, string];
  return (startA.startsWith(startB) || startB.startsWith(startA)) && (endA.endsWith(endB) || endB.endsWith(endA));
}

function matchesValue(wanted: Scalar, actual: Scalar | Scalar[] | undefined): boolean {
  if (Array.isArray(actual))
    return isPattern(wanted) ? actual.some((member) => matchesValue(wanted, member)) : actual.includes(wanted);
  return typeof wanted === 'string' && typeof actual === 'string' ? matchesText(wanted, actual) : wanted === actual;
}

/** An array in `actual` matches by membership; an array in `wanted` asks for all of its values. */
export function matchesProperties(wanted: Properties, actual: Properties = {}): boolean {
  return Object.entries(wanted).every(([key, value]) => {
    const has = (one: Scalar) => Object.hasOwn(actual, key) && matchesValue(one, actual[key]);
    return Array.isArray(value) ? value.length > 0 && value.every(has) : has(value);
  });
}

export function matchesProfile(profile: ProfileFields, identity: Identity): boolean {
  for (const field of identityFields) {
    const wanted = profile[field];
    if (wanted !== undefined && wanted !== '*' && !matchesValue(wanted, identity[field])) return false;
  }
  if (profile.names?.some((name) => matchesValue(name, identity.name)) === false) return false;
  return profile.properties === undefined || matchesProperties(profile.properties, identity.properties);
}

/** The same text for the same profile, in whatever order its fields were written. */
export function canonical({ id, name, user, machine, type, properties = {}, names, room }: ProfileFields): string {
  if (room !== undefined) return JSON.stringify(room);
  return JSON.stringify([
    id,
    name,
    user,
    machine,
    type,
    Object.entries(properties).sort(([a], [b]) => (a < b ? -1 : 1)),
    ...(names?.toSorted() ?? []),
  ]);
}

/** For error messages: `named "billing"` or `matching {"type":"screen"}`. */
export function describeProfile(profile: ProfileFields): string {
  const byName = profile.name !== undefined && Object.keys(profile).length === 1;
  return byName ? `named ${JSON.stringify(profile.name)}` : `matching ${JSON.stringify(profile)}`;
}
