import { firstMatch } from './lookup.js';
import type { Copy } from './message.js';
import type { Partition } from './partition.js';
import { earlierOf, type Queue } from './queue.js';
import type { Consumer } from './service.js';

/** The copy that the consumer is to get now, if there is one and it has room. */
export function nextCopyFor(core: Partition, consumer: Consumer): Copy | undefined {
  if (consumer.pull && consumer.service.pullers.length === 0) return undefined;
  const head = consumer.lineup.first;
  if (head === undefined || !consumer.meters.every((meter) => meter.admits())) return undefined;
  const windowBytes = core.limits.receiveWindowBytes;
  const isNext = serves(core, consumer, head.queue) && (!consumer.pull || consumer.hasRoomFor(head, windowBytes));
  const first = isNext ? head : firstBehind(core, consumer);
  if (first === undefined || consumer.hasRoomFor(first, windowBytes)) return first;
  return consumer.meters.length === 0 ? undefined : firstWithinQuota(core, consumer, first);
}

function serves(core: Partition, { service }: Consumer, queue: Queue): boolean {
  return (!queue.address.opens || service.takesSessions) && core.dispatches(queue);
}

/** For a consumer that is to pass over the copy whose turn it is. */
function firstBehind(core: Partition, consumer: Consumer): Copy | undefined {
  const { lineup, pull, service } = consumer;
  if (!pull)
    return lineup.earliest((queue) => (core.dispatches(queue) ? queue.head : undefined), service.takesSessions);
  return consumer.pullers.map((search) => firstMatch(core, consumer, search)).reduce(earlierOf, undefined);
}

/** Shared mail that a full quota keeps out must not hold up the mail that fills it, or neither would ever move. */
function firstWithinQuota(core: Partition, consumer: Consumer, blocked: Copy): Copy | undefined {
  const fits = (queue: Queue) =>
    serves(core, consumer, queue) && consumer.meters.every((meter) => meter.admits(queue.address));
  if (consumer.held >= consumer.concurrency || fits(blocked.queue)) return undefined;
  const first = consumer.lineup.earliest(
    (queue) => (fits(queue) ? queue.head : undefined),
    consumer.service.takesSessions,
  );
  return first !== undefined && consumer.hasRoomFor(first, core.limits.receiveWindowBytes) ? first : undefined;
}
