// What the operator is looking at is in the URL, as in #dead-letters?search=billing, so that it can be kept and shared.
import { useWatched } from './hooks.js';

type Changes = Record<string, string | readonly string[] | undefined>;

export interface Place {
  page: string;
  params: URLSearchParams;
}

function placeOf(hash: string): Place {
  const [page = '', ...query] = hash.slice(1).split('?');
  return { page, params: new URLSearchParams(query.join('?')) };
}

export const usePlace = (): Place => placeOf(useWatched(window, 'hashchange', () => location.hash));

export const useParam = (name: string): string => usePlace().params.get(name) ?? '';

/** A link to a page. An empty value takes its name out of `params`. */
export function linkTo(page: string, changes: Changes = {}, params = new URLSearchParams()): string {
  for (const [name, values = ''] of Object.entries(changes)) {
    params.delete(name);
    for (const value of [values].flat()) if (value !== '') params.append(name, value);
  }
  return `#${page}${params.size > 0 ? '?' : ''}${params.toString()}`;
}

/** A link to this page, with some of its params changed. */
export function linkWith(changes: Changes): string {
  const { page, params } = placeOf(location.hash);
  return linkTo(page, changes, params);
}

/** Changes them without a step in the browser's history. */
export const setParams = (changes: Changes): void => location.replace(linkWith(changes));
