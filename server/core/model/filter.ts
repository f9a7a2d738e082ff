import { Lru } from '../../../sdk/base/lru.js';
import {
  fieldsOf,
  isPattern,
  matchesProfile,
  matchesProperties,
  matchesText,
  type ProfileFields,
} from '../../../sdk/protocol/profile.js';
import type { DeadLetterProfile, MessageProfile } from '../../../sdk/protocol/types.js';
import type { Copy } from './copy.js';
import { headersOf, type Message } from './message.js';
import { Marker } from './paged-run.js';
import type { Route } from './route.js';

const MAX_SHARED = 256;

/** Tests copies against what `get`, `envelopes` or a listing of dead letters asks for. */
export class Filter {
  /** The one message that it wants, if it names one. */
  readonly id: string | undefined;
  /** How many gets or listings are using it. */
  waiters = 0;
  /** Most of the test depends on the route alone, and neighbours in a queue mostly share theirs. */
  #lastRoute = -1;
  #routeMatches = false;

  static readonly #shared = new Lru<string, Filter>(MAX_SHARED);

  /** The same object for the same profile, so that a queue's search goes on where the last one ended. */
  static shared(profile: MessageProfile): Filter {
    const key = JSON.stringify(profile);
    const filter = this.#shared.get(key) ?? new Filter(profile);
    this.#shared.set(key, filter);
    return filter;
  }

  constructor(readonly profile: DeadLetterProfile) {
    this.id = isPattern(profile.id) ? undefined : profile.id;
  }

  matchesEvent(event: string): boolean {
    return this.profile.event === undefined || matchesText(this.profile.event, event);
  }

  /** Whether its addressee and event fit. */
  isFor({ event, profile }: Route): boolean {
    const { to } = this.profile;
    return this.matchesEvent(event) && (to === undefined || matchesAddress(fieldsOf(to), profile));
  }

  matchesAny(message: Message): boolean {
    return message.copies().some((copy) => this.matches(copy));
  }

  matches(copy: Copy): boolean {
    if (copy instanceof Marker) return false;
    const { message } = copy;
    const { id, from, headers } = this.profile;
    const { route } = message;
    if (route.serial !== this.#lastRoute) {
      this.#lastRoute = route.serial;
      this.#routeMatches = this.isFor(route) && (from === undefined || matchesProfile(fieldsOf(from), route.from));
    }
    if (!this.#routeMatches || (id !== undefined && !matchesText(id, message.id))) return false;
    return headers === undefined || matchesProperties(headers, headersOf(message.details?.headers));
  }
}

function matchesAddress(wanted: ProfileFields, address: ProfileFields): boolean {
  if (wanted.room === undefined) return matchesProfile(wanted, { id: '', ...address });
  return address.room !== undefined && matchesText(wanted.room, address.room);
}
