// Finds mail that waits for no reason that the manual gives. It asks the dispatcher nothing.
import { decode } from '../../dist/sdk/protocol/decode.js';
import { matchesProfile } from '../../dist/sdk/protocol/profile.js';
import { Filter } from '../../dist/server/core/model/filter.js';
import { countsWaiting, covers, nameOf, sum, usageOf } from './counts.js';

export function* findStranded(core, census) {
  const { queues, services, quotas } = core.agenda;
  // Mail may wait while the server stops, and until the dispatcher has had its turn.
  if (core.draining || queues.length + services.length + quotas.size > 0) return;
  yield* findUnqueued(core, census);
  yield* findUntaken(core, census);
}

/** Copies that are kept out of their queue by something that is over. */
function* findUnqueued({ orderKeys }, { waiting }) {
  const unreleased = new Map();
  for (const copy of waiting) {
    const { id, route } = copy.message;
    if (copy.state === 'locked' && !(orderKeys.blockerOf(copy)?.open > 0))
      yield `${id} waits for an orderKey that no open message has`;
    if (copy.state !== 'new') continue;
    if (!unreleased.has(route.lane)) unreleased.set(route.lane, new Set(route.lane.unreleased.toArray()));
    if (!unreleased.get(route.lane).has(copy.message)) yield `${id} was accepted, and never queued`;
  }
}

function* findUntaken(core, census) {
  const { queued, leases } = census;
  const usage = core.quotas.all.map((quota) => ({ quota, ...usageOf(quota, census) }));
  const free = [...core.registry.services.values()]
    .filter((service) => isAtWork(service) && !service.draining && !isHeldUp(service))
    .flatMap(({ consumers }) => consumers)
    .filter((consumer) => hasRoom(consumer, leases.get(consumer) ?? [], core.limits));
  const prefetchedAt = new Set(
    [...leases].flatMap(([{ concurrency }, held]) =>
      held.length > concurrency ? held.map(({ queue }) => queue.address) : [],
    ),
  );
  // To keep the order, a newcomer waits until what another has prefetched has started or come back.
  const awaited = [...queued.keys()].map(({ address }) => address).filter((address) => prefetchedAt.has(address));
  const ready = free.filter((consumer) => !awaited.some((address) => isAddressed(consumer, address)));

  for (const [queue, copies] of queued) {
    const { address, chosen } = queue;
    // Mail waits for one that is closing until it has gone, since what it hands back comes first.
    if (chosen !== undefined && !(isAtWork(chosen.service) && isOpenTo(chosen, address)))
      yield `${copies[0].message.id} waits for service ${chosen.service.id}, which no longer takes such mail`;
    // A backlog is not read while much of it waits to be tried again.
    if (queue.runs.some(({ isHeldBack }) => isHeldBack)) continue;
    for (const consumer of ready) {
      if ((chosen ?? consumer) !== consumer || !isOpenTo(consumer, address)) continue;
      if (usage.some((one) => covers(one.quota, consumer) && isFull(one, address))) continue;
      const filters = consumer.service.gets.map(({ filter }) => new Filter(filter.profile));
      const isWanted = (copy) => !consumer.pull || filters.some((filter) => filter.matches(copy));
      const copy = copies.find((one) => isWanted(one) && mayHave(consumer, one));
      if (copy !== undefined)
        yield `${copy.message.id} waits at ${nameOf(address)}, and service ${consumer.service.id} could take it`;
    }
  }
}

function isAtWork({ attachment, declaration, paused }) {
  return attachment !== undefined && declaration.status !== 'inactive' && !declaration.standby && !paused;
}

/** By a hook, a read from disk, a session's commit or a full socket. */
const isHeldUp = ({ stalls, bindings, heldUpBy }) => stalls + bindings + heldUpBy.length > 0;

function hasRoom({ pull, service, concurrency }, held, { receiveWindowBytes }) {
  if (held.length >= concurrency) return false;
  return pull ? service.gets.length > 0 : sum(held, ({ message }) => message.size) < receiveWindowBytes;
}

function isAddressed({ service, event }, { namespace, profile, event: wanted }) {
  return event === wanted && service.namespace === namespace && matchesProfile(profile, service.identity);
}

function isOpenTo(consumer, address) {
  const { consumers, sessions, declaration } = consumer.service;
  const hasPlace = !address.opensSessions || sessions < (declaration.maxSessions ?? Infinity);
  return isAddressed(consumer, address) && hasPlace && consumers.includes(consumer);
}

/** Mail that a quota counts as waiting takes no more of its capacity by starting. */
function isFull({ quota, running, waiting }, address) {
  if (quota.starts.length + quota.reserved >= quota.maxStarts) return true;
  return running >= quota.concurrency || (running + waiting >= quota.capacity && !countsWaiting(quota, address));
}

function mayHave(consumer, copy) {
  const { service, validator } = consumer;
  const { route, details, body } = copy.message;
  const { excluded } = copy.queue;
  const isOneOfSeveral = route.copies !== 1 && route.copies !== 'all';
  if (route.params.excludeSelf && route.from.id === service.id) return false;
  if (isOneOfSeveral && details.takenBy.has(service.id) && details.assigned?.get(copy) !== service.id) return false;
  // What `onDeliver` has said cannot be asked again, and a body on disk cannot be read in this task.
  if (isOneOfSeveral ? details.refusedBy?.has(consumer) : excluded.has(consumer)) return false;
  if (!excluded.has(validator)) return true;
  return body !== undefined && validator.check(decode(body), 'body') === undefined;
}
