import { Lru } from '../../../sdk/base/lru.js';
import { Route } from '../../core/model/route.js';
import type { MessageChange } from '../api.js';

const MAX_ROUTES = 64;

/** The routes that reflexes have lately changed one route into, so that messages changed alike share one. */
export class ChangedRoutes {
  readonly #byKey = new Lru<string, Route>(MAX_ROUTES);

  constructor(readonly original: Route) {}

  after(change: MessageChange, branch: number): Route {
    const { lane, from, params } = this.original;
    const { to = params.to, event = params.event, copies = params.copies, priority = params.priority } = change;
    const key = JSON.stringify([to, event, copies, priority, branch]);
    const route = this.#byKey.get(key) ?? new Route(lane, from, { ...params, to, event, copies, priority }, branch);
    this.#byKey.set(key, route);
    return route;
  }
}
