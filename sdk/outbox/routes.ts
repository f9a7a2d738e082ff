import { Lru } from '../base/lru.js';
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
export class OutboundRoute {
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

/** Finds the one `OutboundRoute` object for calls that differ only in their body. */
export class RouteCache {
  readonly #byParams = new Lru<string, OutboundRoute>(ROUTE_SLOTS);
  #last: OutboundRoute | undefined;

  find(verb: Verb, to: Profile, event: string, options = NO_OPTIONS): OutboundRoute {
    const last = this.#last;
    if (last !== undefined && last.params.to === to && last.params.event === event && last.serves(verb, options))
      return last;
    return (this.#last = this.#lookUp(verb, to, event, options));
  }

  #lookUp(verb: Verb, to: Profile, event: string, options: AnySendOptions): OutboundRoute {
    if (typeof to !== 'string') checkProfile(to);
    const { delivery, copies, until, priority, excludeSelf, aliveMs, keepMs, direct } = options;
    const params = { verb, to, event, delivery, copies, until, priority, excludeSelf, aliveMs, keepMs, direct };
    const key = JSON.stringify(params);
    let route = this.#byParams.get(key);
    if (route === undefined) {
      // A copy, since the caller may change its profile.
      route = new OutboundRoute({ ...params, to: JSON.parse(JSON.stringify(to)) as Profile });
      this.#byParams.set(key, route);
    }
    return route;
  }
}

function checkProfile(profile: Exclude<Profile, string>): void {
  if (typeof profile !== 'object' || profile === null)
    throw invalid(`the addressee must be a service name or a profile, not ${String(profile)}`);
  refuseUndefined(profile);
  refuseUndefined(profile.properties ?? {});
}
