import { identityFields, isPattern, type ProfileFields } from '../../../sdk/protocol/profile.js';

/** The term that everything in a namespace has. */
function namespaceTerm(namespace: string): string {
  return JSON.stringify([namespace]);
}

const MAX_PREFIX_LENGTHS = 8;

/**
 * Turns identities and profiles into strings, so that one that matches another shares a string with it. A pattern for a
 * name gives its start, and names give their starts of the lengths that patterns have had, so others cost nothing.
 */
export class SearchTerms {
  /** Longest first. */
  #prefixLengths: number[] = [];

  ofIdentity(namespace: string, identity: ProfileFields): string[] {
    const prefixes = this.#prefixLengths.flatMap((length) => prefixTerm(namespace, identity.name, length) ?? []);
    return [...exactTerms(namespace, identity, () => true), ...prefixes, namespaceTerm(namespace)];
  }

  /** Most selective first. */
  ofProfile(namespace: string, profile: ProfileFields): string[] {
    const start = isPattern(profile.name) ? profile.name.indexOf('*') : 0;
    const length = this.#prefixLengths.find((one) => one <= start);
    const prefix = length === undefined ? [] : [prefixTerm(namespace, profile.name, length)!];
    return [...exactTerms(namespace, profile, (value) => !isPattern(value)), ...prefix, namespaceTerm(namespace)];
  }

  /** Returns the length of the profile's prefix, if names are to give terms of that length from now on. */
  learn({ name }: ProfileFields): number | undefined {
    const length = isPattern(name) ? name.indexOf('*') : 0;
    const known = this.#prefixLengths;
    if (length === 0 || known.length === MAX_PREFIX_LENGTHS || known.includes(length)) return undefined;
    this.#prefixLengths = [...known, length].sort((a, b) => b - a);
    return length;
  }
}

export function prefixTerm(namespace: string, name: string | undefined, length: number): string | undefined {
  return name === undefined || name.length < length
    ? undefined
    : JSON.stringify([namespace, '^', name.slice(0, length)]);
}

function exactTerms(namespace: string, fields: ProfileFields, counts: (value: unknown) => boolean): string[] {
  const terms: string[] = [];
  const add = (field: string, value: unknown) => {
    if (value !== undefined && counts(value)) terms.push(JSON.stringify([namespace, field, value]));
  };
  for (const field of identityFields) add(field, fields[field]);
  for (const [key, value] of Object.entries(fields.properties ?? {}))
    for (const one of [value].flat()) add(`.${key}`, one);
  return terms;
}

const NONE: ReadonlySet<never> = new Set();

/** Finds items by term, so that matching does not scan them all. */
export class TermsIndex<T> {
  /** Most terms have a single item, and a Set for each would be a large part of an idle connection's memory. */
  readonly #items = new Map<string, T | Set<T>>();

  get(term: string): ReadonlySet<T> {
    const items = this.#items.get(term);
    return items === undefined ? NONE : items instanceof Set ? items : new Set([items]);
  }

  add(term: string, item: T): void {
    const items = this.#items.get(term);
    if (items instanceof Set) items.add(item);
    else this.#items.set(term, items === undefined ? item : new Set([items, item]));
  }

  delete(term: string, item: T): void {
    const items = this.#items.get(term);
    if (items === item || (items instanceof Set && items.delete(item) && items.size === 0)) this.#items.delete(term);
  }
}
