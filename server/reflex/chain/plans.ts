import { isPattern } from '../../../sdk/protocol/profile.js';
import type { Route } from '../../core/model/route.js';
import type { Partition } from '../../core/partition.js';
import type { Action } from '../api.js';
import type { Reflex } from '../reflex.js';
import { ChangedRoutes } from './changed-routes.js';
import type { Generation } from './generation.js';

export type MessageHook = 'onMessage' | 'onAccept' | 'onRefuse' | 'onSettle' | 'choose' | 'onDeliver';

/** Which reflexes see the messages of a route. It holds until the chain or a declaration changes. */
interface Plan {
  generation: number;
  version: number;
  /** Places in `Generation.with`, since a route must not keep retired reflexes alive. */
  places: Partial<Record<MessageHook, number[]>>;
  changed: ChangedRoutes | undefined;
  action: Action | undefined;
}

function planOf(route: Route, { serial }: Generation, { registry: { version } }: Partition): Plan {
  const plan = route.screening as Plan | undefined;
  if (plan?.generation === serial && plan.version === version) return plan;
  return (route.screening = { generation: serial, version, places: {}, changed: plan?.changed, action: plan?.action });
}

/** What `authorize` is asked about each message of a route. */
export function actionOf(route: Route, generation: Generation, core: Partition): Action {
  const { verb: operation, to, event } = route.params;
  return (planOf(route, generation, core).action ??= Object.freeze({ operation, permission: 'send', to, event }));
}

/** Worked out once for a route, so a reflex that does not match costs its messages nothing. */
export function placesFor(hook: MessageHook, route: Route, generation: Generation, core: Partition): number[] {
  return planOf(route, generation, core).places[hook] ?? findPlaces(hook, route, generation, core);
}

function findPlaces(hook: MessageHook, route: Route, generation: Generation, core: Partition): number[] {
  return (planOf(route, generation, core).places[hook] = generation.with[hook].flatMap((reflex, place) =>
    reflex.sees(route) && couldReach(route, reflex, core) ? [place] : [],
  ));
}

/** For a route that has been through `placesFor`. */
export function changesOf(route: Route): ChangedRoutes {
  return ((route.screening as Plan).changed ??= new ChangedRoutes(route));
}

/** Whether it takes a list of the services to tell which reflexes' `onMessage` a route meets. */
export function dependsOnWhoIsThere(route: Route, { with: { onMessage } }: Generation): boolean {
  const { id, name = '*' } = route.profile;
  const bound = id !== undefined || (route.copies === 'all' && !route.persistent);
  if (!bound || onMessage.length === 0 || !isPattern(name)) return false;
  return onMessage.some(
    (reflex) =>
      reflex.entry.match?.service !== undefined && reflex.matchesEvent(route.event) && reflex.couldMatchService(name),
  );
}

/** Whether a message on this route could come to a service that the reflex's entry names, now or later. */
function couldReach(route: Route, reflex: Reflex, core: Partition): boolean {
  const { id, name = '*', names } = route.profile;
  if (reflex.entry.match?.service === undefined) return true;
  if (!reflex.couldMatchService(name) || names?.some((one) => reflex.couldMatchService(one)) === false) return false;
  if (!isPattern(name) || core.isEdge) return true;
  const byId = id === undefined ? undefined : core.registry.services.get(id);
  if (byId !== undefined) return reflex.matchesService(byId.identity.name);
  // Only a plain broadcast is bound at once. Anything else may wait for a service that is yet to come.
  if (route.copies !== 'all' || route.persistent) return true;
  return core.addresses.of(route).consumers.some(({ service }) => reflex.matchesService(service.identity.name));
}
