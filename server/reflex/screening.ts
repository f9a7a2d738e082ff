import { now } from '../../sdk/base/time.js';
import type { Span } from '../../sdk/protocol/bytes.js';
import { encode } from '../../sdk/protocol/encode.js';
import { failure, type Failure, messageOf } from '../../sdk/protocol/errors.js';
import { isPattern } from '../../sdk/protocol/profile.js';
import type { Limits } from '../config/limits.js';
import type { Message } from '../core/message.js';
import type { Partition } from '../core/partition.js';
import type { Eventually } from '../core/policy.js';
import { Route } from '../core/route.js';
import { applyExtras } from '../operations/sends.js';
import type { Access } from './access.js';
import type * as api from './api.js';
import type { Generation, Pass } from './generation.js';
import type { Reflex } from './reflex.js';
import { checkMessageChange, rejectionIn } from './verdicts.js';
import { messageView } from './views.js';

/** Which reflexes see the messages of a route. It holds until the chain or a declaration changes. */
interface Plan {
  generation: number;
  version: number;
  /** Places in `Generation.with.onMessage`, since a route must not keep retired reflexes alive. */
  places: number[];
  /** The route that a reflex last changed this one into. */
  changed?: { key: string; route: Route };
}

/** Runs `authorize` and the `onMessage` chain on an arriving message. */
export function screen(
  message: Message,
  generation: Generation,
  access: Access,
  core: Partition,
): Eventually<Failure | undefined> {
  const { route } = message;
  const { lane } = route;
  const resumed = lane.screening as Screening | undefined;
  if (resumed !== undefined) return generation.run(resumed.within(generation));
  if (generation.with.authorize.length === 0) return startPass(message, generation, core);

  const action = { operation: route.params.verb, permission: 'send', to: route.params.to, event: route.event } as const;
  const refusal = access.refusalOf(action, lane.peer as api.Peer, generation);
  if (!(refusal instanceof Promise)) return refusal ?? startPass(message, generation, core);
  generation.hold();
  return refusal.then((reason) => reason ?? startPass(message, generation, core)).finally(() => generation.release());
}

function startPass(message: Message, generation: Generation, core: Partition): Eventually<Failure | undefined> {
  if (generation.with.onMessage.length === 0 || planOf(message.route, generation, core).places.length === 0)
    return undefined;
  try {
    return generation.run((message.route.lane.screening = new Screening(message, generation, core)));
  } catch (error) {
    return failure('INVALID_BODY', `the body is ${messageOf(error)}`);
  }
}

/**
 * Always takes the first matching reflex that has not had its turn. That is the listed order, and it also brings in
 * a reflex that matches only since a change of address or the arrival of a service.
 */
class Screening implements Pass {
  readonly hook = 'onMessage';
  readonly #done: string[] = [];
  #view: api.Message;

  constructor(
    readonly message: Message,
    public generation: Generation,
    readonly core: Partition,
  ) {
    this.#view = messageView(message, message.body!, message.details?.headers, 1);
  }

  within(generation: Generation): this {
    this.generation = generation;
    return this;
  }

  next(): Reflex | undefined {
    for (const place of planOf(this.message.route, this.generation, this.core).places) {
      const reflex = this.generation.with.onMessage[place]!;
      if (this.#done.includes(reflex.name)) continue;
      this.#done.push(reflex.name);
      return reflex;
    }
    return undefined;
  }

  call({ hooks }: Reflex): unknown {
    return hooks.onMessage!(this.#view);
  }

  take(result: unknown): Failure | undefined {
    const refusal = rejectionIn(result, 'REJECTED');
    if (refusal !== undefined) return refusal;
    const { message, core } = this;
    const { change } = checkMessageChange(result);
    const { to, event, priority, ttlMs, headers, delayMs, orderKey } = change;
    if ('body' in change) message.size = (message.body = encodeBody(change.body, core.limits)).length;
    if ((to ?? event ?? priority) !== undefined) message.route = changedRoute(message.route, change);
    if (ttlMs !== undefined) message.more.expiresAt = now() + ttlMs;
    if ((headers ?? delayMs ?? orderKey) !== undefined)
      applyExtras(message, { headers, delayMs, orderKey }, core.limits.headerBytes);
    message.acceptedBy = undefined;
    this.#view = messageView(message, message.body!, message.details?.headers, 1);
    return undefined;
  }
}

export function encodeBody(body: unknown, { bodyBytes }: Limits): Span {
  const encoded = encode(body);
  if (encoded.length <= bodyBytes) return encoded;
  throw new Error(`it made a body of ${encoded.length} bytes, which is over limits.bodyBytes of ${bodyBytes}`);
}

function changedRoute(
  route: Route,
  { to = route.params.to, event = route.event, priority = route.params.priority }: api.MessageChange,
): Route {
  const plan = route.screening as Plan;
  const key = JSON.stringify([to, event, priority]);
  if (plan.changed?.key !== key)
    plan.changed = { key, route: new Route(route.lane, route.from, { ...route.params, to, event, priority }) };
  return plan.changed.route;
}

function planOf(route: Route, generation: Generation, core: Partition): Plan {
  const known = route.screening as Plan | undefined;
  const { version } = core.registry;
  if (known?.generation === generation.serial && known.version === version) return known;
  const places = generation.with.onMessage.flatMap((reflex, place) =>
    reflex.matchesEvent(route.event) && couldReach(route, reflex, core) ? [place] : [],
  );
  return (route.screening = { generation: generation.serial, version, places });
}

/** Whether a message on this route could come to a service that the reflex's entry names, now or later. */
function couldReach(route: Route, reflex: Reflex, core: Partition): boolean {
  const { id, name = '*' } = route.profile;
  if (reflex.entry.match?.service === undefined) return true;
  if (!reflex.couldMatchService(name)) return false;
  if (!isPattern(name)) return true;
  const byId = id === undefined ? undefined : core.registry.services.get(id);
  if (byId !== undefined) return reflex.matchesService(byId.identity.name);
  // Only a plain broadcast is bound at once. Anything else may wait for a service that is yet to come.
  if (route.copies !== 'all' || route.persistent) return true;
  return core.addresses.of(route).consumers.some(({ service }) => reflex.matchesService(service.identity.name));
}
