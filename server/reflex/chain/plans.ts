import { deliveryOf } from '../../../sdk/protocol/types.js';
import { isPattern } from '../../../sdk/protocol/profile.js';
import type { Route } from '../../core/model/route.js';
import type { Broker } from '../../operations/broker.js';
import type { Action } from '../api.js';
import type { Reflex } from '../reflex.js';
import { ChangedRoutes } from './changed-routes.js';
import type { Generation } from './generation.js';

export type MessageHook = 'onMessage' | 'onAccept' | 'onRefuse' | 'onSettle' | 'choose' | 'onDeliver';

/** Which reflexes see the messages of a route. It holds until the chain or a declaration changes. */
interface Plan {
  generation: number;
  version: number;
  /** Positions in `Generation.with`, since a route must not keep retired reflexes alive. */
  positions: Partial<Record<MessageHook, number[]>>;
  changed: ChangedRoutes | undefined;
  action: Action | undefined;
}

function planOf(route: Route, { serial }: Generation, { registry: { version } }: Broker): Plan {
  const plan = route.screening as Plan | undefined;
  if (plan?.generation === serial && plan.version === version) return plan;
  return (route.screening = {
    generation: serial,
    version,
    positions: {},
    changed: plan?.changed,
    action: plan?.action,
  });
}

/** What `authorize` is asked about each message of a route. */
export function actionOf(route: Route, generation: Generation, broker: Broker): Action {
  return (planOf(route, generation, broker).action ??= Object.freeze(newAction(route)));
}

function newAction({ params, room }: Route): Action {
  const { verb: operation, to, event } = params;
  if (room !== undefined) return { operation, permission: 'publish', room, event };
  return { operation, permission: 'send', to, event, delivery: deliveryOf(params) };
}

/** Worked out once for a route, so a reflex that does not match costs its messages nothing. */
export function positionsFor(hook: MessageHook, route: Route, generation: Generation, broker: Broker): number[] {
  return planOf(route, generation, broker).positions[hook] ?? findPositions(hook, route, generation, broker);
}

function findPositions(hook: MessageHook, route: Route, generation: Generation, broker: Broker): number[] {
  return (planOf(route, generation, broker).positions[hook] = generation.with[hook].flatMap((reflex, position) =>
    reflex.sees(route) && couldReach(route, reflex, broker) ? [position] : [],
  ));
}

/** For a route that has been through `positionsFor`. */
export function changesOf(route: Route): ChangedRoutes {
  return ((route.screening as Plan).changed ??= new ChangedRoutes(route));
}

/** Whether it takes a list of the services to tell which reflexes' `onMessage` a route meets. */
export function dependsOnWhoIsThere(route: Route, { with: { onMessage } }: Generation): boolean {
  const { id, name = '*' } = route.profile;
  const bound = id !== undefined || (route.copies === 'all' && !route.persistent && route.room === undefined);
  if (!bound || onMessage.length === 0 || !isPattern(name)) return false;
  return onMessage.some(
    (reflex) =>
      reflex.entry.match?.service !== undefined && reflex.matchesEvent(route.event) && reflex.couldMatchService(name),
  );
}

/** Whether a message on this route could come to a service that the reflex's entry names, now or later. */
function couldReach(route: Route, reflex: Reflex, broker: Broker): boolean {
  const { name = '*', names } = route.profile;
  if (reflex.entry.match?.service === undefined || route.room !== undefined) return true;
  if (!reflex.couldMatchService(name) || names?.some((one) => reflex.couldMatchService(one)) === false) return false;
  if (!isPattern(name)) return true;
  return broker.recipientsOf(route)?.some(({ identity }) => reflex.matchesService(identity.name)) ?? true;
}
