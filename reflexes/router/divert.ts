import type { Profile } from 'reflexmq';
import { type Hooks, MAX_HOPS, type Message } from 'reflexmq/reflex';
import { RELAY, relayEvent, withOrders } from './orders.js';
import { diverts, follow } from './routes.js';
import { NO_GRANT } from './service.js';
import type { Table } from './table.js';

type Verdict = ReturnType<Required<Hooks>['onMessage']>;

/** The router's `onMessage`. */
export function divert(message: Message, table: Table): Verdict {
  const { to, event, namespace } = message;
  const { context, routes, shared } = table;
  if (typeof to !== 'string' && to.room !== undefined) return undefined;
  const router = context.options.service;
  const service = typeof to === 'string' ? to : to.name;
  if (event.startsWith(RELAY)) return { reject: `events that start with "${RELAY}" belong to the router` };
  if (service === router && namespace === '') return requireGrant(message, table);
  if (!diverts(routes, namespace, service, event)) return undefined;

  const place = follow(routes, namespace, { service, event });
  if (place === undefined) return { reject: `the routes of "${event}" make a loop` };
  const addressee = place.service === service ? to : renamed(to, place.service!);
  if (place.server === undefined) return { change: { to: addressee, event: place.event } };
  const headers = withOrders(message, addressee, place.event, shared.secret);
  if (headers === undefined) return { reject: `"${event}" is in a loop: it has been passed on ${MAX_HOPS} times` };
  return { change: { to: router, event: relayEvent(place.server), copies: 1, headers, sticky: false } };
}

/** The handlers check too, but their refusal reaches the caller as HANDLER_FAILED. */
async function requireGrant(message: Message, { context }: Table) {
  return (await context.granted(message, 'route')) ? undefined : { reject: NO_GRANT, code: 'FORBIDDEN' };
}

/** What narrows a name, such as a room or a user, narrows its stand-in too. */
function renamed(to: Profile, name: string): Profile {
  return typeof to === 'string' || to.name === undefined ? name : { ...to, name };
}
