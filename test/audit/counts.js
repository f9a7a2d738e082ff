// Every counter of a partition, worked out again from the copies.
import { isPattern } from '../../dist/sdk/protocol/profile.js';
import { matchCovers } from '../../dist/server/config/match.js';
import { OVERHEAD_BYTES } from '../../dist/server/core/model/segment.js';
import { copyFootprintOf, FOOTPRINT, routeFootprintOf } from '../../dist/server/core/queues/footprints.js';

export const sum = (items, of) => items.reduce((total, item) => total + Number(of(item)), 0);
export const nameOf = ({ event, profile }) => `"${event}" for ${JSON.stringify(profile)}`;

export const covers = ({ quota }, { service, event }) => matchCovers(quota.match, service.identity.name, event);

/** Waiting mail counts against a quota if nobody outside the quota could take it. */
export function countsWaiting({ quota }, { profile: { name }, event, consumers }) {
  const names = name !== undefined && !isPattern(name) ? [name] : consumers.map(({ service }) => service.identity.name);
  return names.length > 0 && names.every((one) => matchCovers(quota.match, one, event));
}

export function* findMiscounts(core, census) {
  for (const check of [ofServer, ofMessages, ofAddresses, ofServices, ofQuotas]) yield* check(core, census);
}

/** `describe` is only called for a difference, since there may be a million counts. */
function* compare(describe, counters, truth) {
  for (const [name, value] of Object.entries(truth))
    if (counters[name] !== value) yield `${describe()}: ${name} is ${counters[name]}, and should be ${value}`;
}

const isRetrying = ({ state }) => state === 'backoff' || state === 'hookFailed';
const pagedBehind = (markers = []) => sum(markers, ({ run }) => run.record.copies);

function* ofServer({ capacity, backlog }, { messages, open, dead, paged }) {
  const bodyBytes = (message) => (!message.route.stored && message.open > 0 ? message.size : 0);
  yield* compare(() => 'capacity', capacity, {
    copies: open.length + sum(paged, ({ record }) => record.kind !== 'dead' && record.copies),
    dead: dead + sum(paged, ({ record }) => record.kind === 'dead' && record.copies),
    paged: sum(paged, ({ record }) => record.copies),
    retrying: sum(open, isRetrying),
  });
  yield* compare(() => 'what mail holds', capacity.held, {
    objectBytes:
      sum(messages, (message) => message.footprint + message.kept * copyFootprintOf(message)) +
      sum([...new Set(messages.map(({ route }) => route))], routeFootprintOf) +
      dead * FOOTPRINT.deadLetter +
      paged.length * FOOTPRINT.run,
    memoryBytes: sum(messages, (message) => bodyBytes(message) + (message.details?.headers?.length ?? 0)),
    storeBytes:
      sum(messages, ({ route, size }) => route.stored && size + OVERHEAD_BYTES) +
      sum(paged, ({ record }) => record.bytes),
  });
  const timed = sum(open, ({ state }) => state === 'delayed' || state === 'backoff');
  yield* compare(() => 'the timers of delays and backoffs', backlog.timers, { size: timed });
}

function* ofMessages(_core, { messages }) {
  for (const message of messages) {
    const copies = message.copies();
    const truth = { kept: copies.length, open: sum(copies, ({ settled }) => !settled) };
    yield* compare(() => `message ${message.id}`, message, truth);
  }
}

/** The next of several copies is made when the newest has a receiver, so the newest stands for them. */
const unissuedAfter = (copy) => (copy === copy.message.copy ? (copy.message.details?.unissued ?? 0) : 0);
const waitingAmong = (copies) => sum(copies, (copy) => (typeof copy.state === 'string') + unissuedAfter(copy));

function* ofAddresses({ addresses }, { openAt, pagedAt, queued }) {
  const known = new Set(addresses.all());
  for (const address of [...openAt.keys(), ...pagedAt.keys()])
    if (!known.has(address)) yield `${nameOf(address)} is forgotten, and has mail`;
  for (const address of known) {
    const open = openAt.get(address) ?? [];
    const markers = pagedAt.get(address) ?? [];
    const transient = open.filter(({ message }) => !message.route.stored);
    const { queues, nonEmptyQueues, seeds } = address;
    const counters = { ...address, seeds: seeds?.size ?? 0, nonEmptyQueues: nonEmptyQueues.length };
    yield* compare(() => nameOf(address), counters, {
      open: open.length + pagedBehind(markers),
      retrying: sum(open, isRetrying),
      transient: transient.length,
      transientBytes: sum(transient, ({ message }) => message.size),
      requests: sum(open, ({ message }) => message.route.request),
      waiting: waitingAmong(open) + pagedBehind(markers),
      seeds: sum(open, ({ state }) => state === 'seed'),
      nonEmptyQueues: sum(queues, (queue) => queued.has(queue)),
    });
    const openIn = new Map(queues.map((queue) => [queue, 0]));
    for (const { queue } of open) openIn.set(queue, (openIn.get(queue) ?? 0) + 1);
    for (const { queue, run } of markers) openIn.set(queue, (openIn.get(queue) ?? 0) + run.record.copies);
    if (openIn.size > queues.length) yield `${nameOf(address)} has mail in a queue that it has dropped`;
    for (const [queue, count] of openIn) yield* ofQueue(queue, count, queued.get(queue) ?? []);
  }
}

function* ofQueue(queue, open, queued) {
  const describe = () => `a queue of ${nameOf(queue.address)}`;
  yield* compare(describe, queue, { open, length: queued.length });
  if (open === 0 && queue !== queue.address.main) yield `${describe()} is kept, and has no mail`;
  const order = ({ message: a }, { message: b }) => b.route.priority - a.route.priority || a.rank - b.rank;
  const linked = [...queue];
  const members = new Set(linked);
  if (linked.length !== queued.length || !queued.every((copy) => members.has(copy)))
    yield `${describe()} does not link the copies that are queued there`;
  if (linked.some((copy, index) => index > 0 && order(linked[index - 1], copy) > 0))
    yield `${describe()} is out of order`;
}

function* ofServices({ registry }, { leases }) {
  const services = new Map([...registry.services.values()].map((service) => [service, []]));
  // A consumer that a new declaration has replaced may still hold mail.
  const consumers = new Set([...[...services.keys()].flatMap((service) => service.consumers), ...leases.keys()]);
  for (const consumer of consumers) {
    const { service, event } = consumer;
    const held = leases.get(consumer) ?? [];
    const truth = { held: held.length, heldBytes: sum(held, ({ message }) => message.size) };
    yield* compare(() => `"${event}" of service ${service.id}`, consumer, truth);
    if (held.length > 0 && service.attachment === undefined) yield `service ${service.id} has leases and no link`;
    services.get(service)?.push(held);
  }
  for (const [service, groups] of services) {
    const held = groups.flat();
    yield* compare(() => `the leases of service ${service.id}`, service.leases, { size: held.length });
    if (held.some((copy) => service.leases.get(copy.tag) !== copy))
      yield `service ${service.id} cannot settle all that it holds`;
  }
}

/** What the quota's counters should be. */
export function usageOf(quota, { running, openAt, pagedAt }) {
  return {
    running: sum(running, ({ state }) => covers(quota, state.consumer)),
    waiting:
      sum([...openAt], ([address, open]) => countsWaiting(quota, address) && waitingAmong(open)) +
      sum([...pagedAt], ([address, markers]) => countsWaiting(quota, address) && pagedBehind(markers)),
  };
}

function* ofQuotas({ quotas }, census) {
  for (const quota of quotas.all)
    yield* compare(() => `quota ${JSON.stringify(quota.quota)}`, quota, usageOf(quota, census));
}
