import { Route } from '../../core/model/route.js';
import type { MessageChange } from '../api.js';

const MAX_ROUTES = 64;

/** The routes that reflexes have lately changed one route into, so that messages changed alike share one. */
export class ChangedRoutes {
  readonly #byKey = new Map<string, Route>();
  /** By branch. Most changes repeat the last, and comparing with it is far cheaper than spelling out a key. */
  readonly #latest: Route[] = [];

  constructor(readonly original: Route) {}

  after(change: MessageChange, branch: number): Route {
    const { lane, from, params } = this.original;
    const { to = params.to, event = params.event, copies = params.copies, priority = params.priority } = change;
    const last = this.#latest[branch]?.params;
    if (last?.event === event && last.copies === copies && last.priority === priority && isSameData(last.to, to))
      return this.#latest[branch]!;
    const key = JSON.stringify([to, event, copies, priority, branch]);
    if (!this.#byKey.has(key)) {
      if (this.#byKey.size === MAX_ROUTES) this.#byKey.clear();
      this.#byKey.set(key, new Route(lane, from, { ...params, to, event, copies, priority }, branch));
    }
    return (this.#latest[branch] = this.#byKey.get(key)!);
  }
}

/** `isDeepStrictEqual` costs more than the key that this saves. */
function isSameData(known: unknown, given: unknown): boolean {
  if (known === given) return true;
  if (typeof known !== 'object' || typeof given !== 'object' || known === null || given === null) return false;
  if (Array.isArray(known)) {
    if (!Array.isArray(given) || given.length !== known.length) return false;
    for (let index = 0; index < known.length; index++) if (known[index] !== given[index]) return false;
    return true;
  }
  const keys = Object.keys(given) as (keyof object)[];
  return (
    keys.length === Object.keys(known).length &&
    keys.every((key) => Object.hasOwn(known, key) && isSameData(known[key], given[key]))
  );
}
