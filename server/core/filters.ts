import { fieldsOf, isPattern, matchesProfile, matchesProperties, matchesText } from '../../sdk/protocol/profile.js';
import type { DeadLetterProfile, MessageProfile } from '../../sdk/protocol/types.js';
import { type Clue, clueOf } from './clues.js';
import { type Copy, headersOf } from './message.js';
import type { Route } from './route.js';

/** A test for copies. Most of it depends on the route alone, and neighbours in a queue mostly share theirs. */
export function filterOf({ id, event, from, to, headers }: DeadLetterProfile): (copy: Copy) => boolean {
  let lastRoute: Route | undefined;
  let routeMatches = false;
  return ({ message }) => {
    const { route } = message;
    if (route !== lastRoute) {
      lastRoute = route;
      routeMatches =
        (event === undefined || matchesText(event, route.event)) &&
        (from === undefined || matchesProfile(fieldsOf(from), route.from)) &&
        (to === undefined || matchesProfile(fieldsOf(to), { id: '', ...route.profile }));
    }
    if (!routeMatches || (id !== undefined && !matchesText(id, message.id))) return false;
    return headers === undefined || matchesProperties(headers, headersOf(message.details?.headers));
  };
}

/** What a `get` or `envelopes` asks for, in the forms in which it can be looked up. */
export interface Search {
  /** The one message that it wants, if it names one. */
  readonly id: string | undefined;
  /** A pattern for the events that it takes. */
  readonly event: string;
  /** Undefined if it matches all the mail of an event. */
  readonly clue: Clue | undefined;
  readonly matches: (copy: Copy) => boolean;
}

export function searchFor(match: MessageProfile): Search {
  const { id, event = '*' } = match;
  const matches = filterOf(match);
  return { id: isPattern(id) ? undefined : id, event, clue: clueOf(match, matches), matches };
}
