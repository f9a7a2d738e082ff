import { invalid, refuseUndefined } from '../options.js';
import type { Span } from '../protocol/bytes.js';
import { encode } from '../protocol/encode.js';
import { ReflexError } from '../protocol/errors.js';
import { MAX_ROUTE_BYTES } from '../protocol/operations.js';
import type { Profile } from '../protocol/profile.js';
import { nextSerial, ROUTE_SLOTS } from '../protocol/route-slots.js';
import { deliveryOf, type RouteParams, type Verb } from '../protocol/types.js';
import type { AnySendOptions } from './send-options.js';

/** What many sends have in common, described once. The server has a `Route` of its own for each. */
export class Route {
  readonly serial = nextSerial();
  readonly request: boolean;
  readonly stored: boolean;
  /** Whether a confirmation leaves the sender still waiting. */
  readonly awaitsEnd: boolean;

  constructor(readonly params: RouteParams) {
    this.request = params.verb === 'request';
    this.stored = deliveryOf(params) !== 'transient';
    this.awaitsEnd = this.request || (params.until ?? 'accepted') !== 'accepted';
    if (this.encode().length > MAX_ROUTE_BYTES) {
      throw new ReflexError('TOO_LARGE', `the addressee and event take more than ${MAX_ROUTE_BYTES} bytes`);
    }
  }

  /** Not kept, since each would keep alive the chunk of bodies that it was written among. */
  encode(): Span {
    return encode(this.params, 'options');
  }

  /** Whether a call to its addressee and event may use it. */
  serves(verb: Verb, options: AnySendOptions): boolean {
    const { params } = this;
    return (
      params.verb === verb &&
      params.delivery === options.delivery &&
      params.copies === options.copies &&
      params.until === options.until &&
      params.priority === options.priority &&
      params.excludeSelf === options.excludeSelf &&
      params.aliveMs === options.aliveMs &&
      params.keepMs === options.keepMs &&
      params.direct === options.direct
    );
  }
}

const NO_OPTIONS: AnySendOptions = {};

/** Finds the one `Route` object for calls that differ only in their body. */
export class Routes {
  /** By event, then by name or by the JSON of a profile. */
  readonly #byName = new Map<string, Map<string, Route[]>>();
  readonly #byProfile = new Map<string, Map<string, Route[]>>();
  #count = 0;
  #last: Route | undefined;

  find(verb: Verb, to: Profile, event: string, options = NO_OPTIONS): Route {
    const last = this.#last;
    if (last !== undefined && last.params.to === to && last.params.event === event && last.serves(verb, options))
      return last;
    return (this.#last = this.#lookUp(verb, to, event, options));
  }

  #lookUp(verb: Verb, to: Profile, event: string, options: AnySendOptions): Route {
    const table = typeof to === 'string' ? this.#byName : this.#byProfile;
    const key = typeof to === 'string' ? to : profileKey(to);
    const known = table.get(event)?.get(key) ?? [];
    for (const route of known) if (route.serves(verb, options)) return route;
    const { delivery, copies, until, priority, excludeSelf, aliveMs, keepMs, direct } = options;
    const snapshot = typeof to === 'string' ? to : (JSON.parse(key) as Profile);
    const settings = { delivery, copies, until, priority, excludeSelf, aliveMs, keepMs, direct };
    const route = new Route({ verb, to: snapshot, event, ...settings });
    if (++this.#count > ROUTE_SLOTS) {
      this.#byName.clear();
      this.#byProfile.clear();
      this.#count = 0;
    }
    table.set(event, (table.get(event) ?? new Map<string, Route[]>()).set(key, [...known, route]));
    return route;
  }
}

function profileKey(profile: Profile): string {
  if (typeof profile === 'object' && profile !== null) {
    refuseUndefined(profile);
    refuseUndefined(profile.properties ?? {});
    return JSON.stringify(profile);
  }
  throw invalid(`the addressee must be a service name or a profile, not ${profile}`);
}
