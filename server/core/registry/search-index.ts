import { identityFields, isPattern, type ProfileFields } from '../../../sdk/protocol/profile.js';

/** The key that everything in a namespace has. */
function namespaceKey(namespace: string): string {
  return JSON.stringify([namespace]);
}

const MAX_PREFIX_LENGTHS = 8;

/**
 * Gives identities and profiles their index keys, so that a profile shares a key with each identity that it matches. A
 * name pattern is indexed by its prefix, and a name by its prefixes of the lengths that patterns have used.
 */
export class IndexKeys {
  /** Longest first. */
  #prefixLengths: number[] = [];

  ofIdentity(namespace: string, identity: ProfileFields): string[] {
    const prefixes = this.#prefixLengths.flatMap((length) => prefixKey(namespace, identity.name, length) ?? []);
    return [...exactKeys(namespace, identity, () => true), ...prefixes, namespaceKey(namespace)];
  }

  /** Most selective first. */
  ofProfile(namespace: string, profile: ProfileFields): string[] {
    const start = isPattern(profile.name) ? profile.name.indexOf('*') : 0;
    const length = this.#prefixLengths.find((one) => one <= start);
    const prefix = length === undefined ? [] : [prefixKey(namespace, profile.name, length)!];
    return [...exactKeys(namespace, profile, (value) => !isPattern(value)), ...prefix, namespaceKey(namespace)];
  }

  /** Returns the length of the profile's prefix, if names are to give keys of that length from now on. */
  learn({ name }: ProfileFields): number | undefined {
    const length = isPattern(name) ? name.indexOf('*') : 0;
    const known = this.#prefixLengths;
    if (length === 0 || known.length === MAX_PREFIX_LENGTHS || known.includes(length)) return undefined;
    this.#prefixLengths = [...known, length].sort((a, b) => b - a);
    return length;
  }
}

export function prefixKey(namespace: string, name: string | undefined, length: number): string | undefined {
  return name === undefined || name.length < length
    ? undefined
    : JSON.stringify([namespace, '^', name.slice(0, length)]);
}

function exactKeys(namespace: string, fields: ProfileFields, counts: (value: unknown) => boolean): string[] {
  const keys: string[] = [];
  const add = (field: string, value: unknown) => {
    if (value !== undefined && counts(value)) keys.push(JSON.stringify([namespace, field, value]));
  };
  for (const field of identityFields) add(field, fields[field]);
  for (const [name, value] of Object.entries(fields.properties ?? {}))
    for (const one of [value].flat()) add(`.${name}`, one);
  return keys;
}

const NONE: ReadonlySet<never> = new Set();

/** Finds items by key, so that matching does not scan them all. */
export class SearchIndex<T> {
  /** Most keys have a single item, and a Set for each would be a large part of an idle connection's memory. */
  readonly #items = new Map<string, T | Set<T>>();

  get(key: string): ReadonlySet<T> {
    const items = this.#items.get(key);
    return items === undefined ? NONE : items instanceof Set ? items : new Set([items]);
  }

  add(key: string, item: T): void {
    const items = this.#items.get(key);
    if (items instanceof Set) items.add(item);
    else this.#items.set(key, items === undefined ? item : new Set([items, item]));
  }

  delete(key: string, item: T): void {
    const items = this.#items.get(key);
    if (items === item || (items instanceof Set && items.delete(item) && items.size === 0)) this.#items.delete(key);
  }
}
