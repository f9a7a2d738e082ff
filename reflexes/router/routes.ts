import { type FromSchema, matches, ReflexError } from 'reflexmq/reflex';
import { RELAY } from './orders.js';

const name = { type: 'string', minLength: 1, maxLength: 200 } as const;

export const routeSchema = {
  type: 'object',
  properties: {
    service: name,
    event: name,
    namespace: name,
    to: {
      type: 'object',
      properties: { service: name, event: name, server: { anyOf: [name, { type: 'integer' }] } },
      minProperties: 1,
      additionalProperties: false,
    },
  },
  required: ['to'],
  additionalProperties: false,
} as const;

const { to: _to, ...sourceFields } = routeSchema.properties;
export const sourceSchema = { type: 'object', properties: sourceFields, additionalProperties: false } as const;

export type Route = FromSchema<typeof routeSchema>;
export type RouteMatch = Omit<Route, 'to'>;

/** Where a message is going. It has no `service` if it was not addressed by name. */
export interface Addressee {
  service: string | undefined;
  event: string;
  server?: string | number;
}

/** There is at most one run-time route from each source. */
export function keyOf({ namespace = '', service = '*', event = '*' }: RouteMatch): string {
  return JSON.stringify([namespace, service, event]);
}

/** Follows the first matching route from place to place, each route at most once. Undefined if it comes round. */
export function follow(routes: readonly Route[], namespace: string, start: Addressee): Addressee | undefined {
  const visited = [start];
  const used = new Set<Route>();
  for (let place = start; ; visited.push(place)) {
    const route = routes.find((one) => !used.has(one) && covers(one, namespace, place.service, place.event));
    if (route === undefined) return place;
    const next = { ...place, ...route.to };
    if (next.server !== undefined) return next;
    if (visited.some((earlier) => isSame(earlier, next) && !isSame(earlier, place))) return undefined;
    used.add(route);
    place = next;
  }
}

/** Throws what is wrong with a table. */
export function checkRoutes(routes: readonly Route[]): void {
  for (const route of routes) {
    const { namespace = '', service = '*', event = '*', to } = route;
    const refuse = (why: string) => new ReflexError('REJECTED', `the route ${JSON.stringify(route)} ${why}`);
    if (to.server !== undefined && namespace !== '')
      throw refuse('leaves the server, which only the default namespace can');
    if (to.event?.startsWith(RELAY)) throw refuse('leads to an event that belongs to the router');
    const inPlace = to.server === undefined && isSame({ service, event }, { service, event, ...to });
    if (inPlace || follow(routes, namespace, { service, event }) === undefined) throw refuse('makes a loop');
  }
}

/** Whether any route applies. Most mail is not diverted, so this allocates nothing. */
export function diverts(
  routes: readonly Route[],
  namespace: string,
  service: string | undefined,
  event: string,
): boolean {
  for (let index = 0; index < routes.length; index++)
    if (covers(routes[index]!, namespace, service, event)) return true;
  return false;
}

function covers(route: Route, namespace: string, service: string | undefined, event: string): boolean {
  return (
    (route.namespace ?? '') === namespace &&
    matches(route.service ?? '*', service ?? '') &&
    matches(route.event ?? '*', event)
  );
}

function isSame(a: Addressee, b: Addressee): boolean {
  return a.service === b.service && a.event === b.event;
}
