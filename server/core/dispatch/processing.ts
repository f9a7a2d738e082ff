import type { Processing } from '../../../sdk/protocol/types.js';
import type { Address } from '../model/address.js';

/** How busy those are who would get a message of this event. */
export function processingOf(address: Address): Processing {
  const consumers = address.consumers.filter(({ service }) => service.active);
  const working = consumers.filter(({ service }) => service.available);
  // Also what was addressed otherwise, since a new message may have to wait behind it.
  const queues = new Set([...address.nonEmptyQueues, ...consumers.flatMap((one) => one.queues)]);
  const sum = <T>(items: Iterable<T>, of: (item: T) => number) => [...items].reduce((all, one) => all + of(one), 0);
  const running = sum(consumers, ({ held, concurrency }) => Math.min(held, concurrency));
  return {
    running,
    waiting: sum(queues, ({ waiting }) => waiting) + sum(consumers, ({ held }) => held) - running,
    capacity: Math.min(
      sum(working, ({ pull, concurrency, held, service }) => (pull ? held + service.gets.length : concurrency)),
      ...address.quotas.map(({ concurrency }) => concurrency),
    ),
    instances: working.length,
  };
}
