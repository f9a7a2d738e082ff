import { fieldsOf, matchesProfile, matchesProperties, matchesText } from '../../sdk/protocol/profile.js';
import type { DeadLetterProfile } from '../../sdk/protocol/types.js';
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
