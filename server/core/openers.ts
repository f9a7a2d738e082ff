import type { Copy } from './message.js';
import type { Partition } from './partition.js';
import { precedes, type Queue } from './queue.js';
import type { Consumer, Service } from './service.js';

/**
 * Gives a service that has just been bound to a session its share of the new sessions that wait. It is stalled until
 * a commit for each, so one at a time it would begin only as many in a second as the disk takes commits.
 */
export function bindMore(core: Partition, service: Service, { length, consumers }: Queue): void {
  if (length === 0) return;
  // With what its rivals have just taken, or whoever comes first would get the most.
  const share = consumers.reduce((sum, rival) => sum + rival.service.stalls, length) / consumers.length;
  const before = service.sessions - 1;
  // Each binding is one stall. Any other is for a reflex, which must not be overtaken.
  for (let bound = 1; bound < share && service.stalls === bound && service.sessions === before + bound; bound++) {
    const opener = firstOpenerFor(service);
    if (opener === undefined) return;
    const [copy, consumer] = opener;
    if (consumer.pull || consumer.held + bound >= consumer.concurrency || copy.message.body === undefined) return;
    if (!core.dispatches(copy.queue) || !consumer.hasRoomFor(copy, core.limits.receiveWindowBytes)) return;
    copy.queue.remove(copy);
    core.handover.offer(copy, consumer);
  }
}

function firstOpenerFor({ consumers }: Service): [Copy, Consumer] | undefined {
  let first: [Copy, Consumer] | undefined;
  for (const consumer of consumers)
    for (const { address, head } of consumer.lineup)
      if (address.opens && (first === undefined || precedes(head!, first[0]))) first = [head!, consumer];
  return first;
}
