import type { Span } from '../../sdk/protocol/bytes.js';
import { suits } from './candidates.js';
import type { Copy } from './message.js';
import type { Partition } from './partition.js';
import { precedes, type Queue } from './queue.js';
import type { Consumer, Service } from './service.js';

/** Of more instances than this, a share is estimated from so many. */
const SHARE_SAMPLE = 64;

/**
 * Gives a service that has just been bound to a session from `queue` more of the new sessions that wait. A binding
 * stalls it for a commit, so one at a time it would begin only as many in a second as the disk takes commits.
 */
export function bindMore(core: Partition, service: Service, queue: Queue): void {
  if (queue.length === 0) return;
  for (let bound = 1, share = shareOf(queue); bound < share; bound++) {
    const opener = firstOpenerFor(service);
    if (opener === undefined) return;
    const [copy, consumer] = opener;
    // A reflex would be asked about it before the mail that is ahead of it, and could hold that back.
    if (core.policy.steers(copy.message.route) || copy.message.body === undefined) return;
    if (!core.dispatches(copy.queue) || !willHaveHandler(consumer)) return;
    if (!consumer.hasRoomFor(copy, core.limits.receiveWindowBytes) || service.haltFor(copy)) return;
    copy.queue.remove(copy);
    core.handover.offer(copy, consumer);
  }
}

/**
 * The consumer for a copy whose session already has mail that waits for a chosen service. If the session were bound
 * elsewhere, that mail would start after what the other service has had meanwhile.
 */
export function chosenForSession({ message, queue }: Copy, body: Span): Consumer | undefined {
  if (!queue.address.opens) return undefined;
  for (const earlier of message.details!.session!.copies) {
    const service = earlier.queue.chosen?.service;
    if (!service?.available || !service.takesSessions) continue;
    return service.consumers.find(
      (one) => one.addresses.has(queue.address) && queue.isFor(one) && suits(message, one, body),
    );
  }
  return undefined;
}

/** An even part of the sessions that wait or are being bound. A service has one stall for each that it is binding. */
function shareOf(queue: Queue): number {
  const { working } = queue.address.crew;
  const stride = Math.ceil(working.length / SHARE_SAMPLE);
  const takers = [];
  for (let position = 0; position < working.length; position += stride) {
    const { service } = working[position]!;
    if (queue.isFor(working[position]!) && service.available && service.takesSessions) takers.push(service);
  }
  return takers.reduce((sum, { stalls }) => sum + stalls, queue.length / stride) / Math.max(1, takers.length);
}

function firstOpenerFor({ consumers }: Service): [Copy, Consumer] | undefined {
  let first: [Copy, Consumer] | undefined;
  for (const consumer of consumers) {
    const head = consumer.lineup.firstOpener;
    if (head !== undefined && (first === undefined || precedes(head, first[0]))) first = [head, consumer];
  }
  return first;
}

/** Even if it takes all the other mail that waits for it. A session that is bound cannot go to a free instance. */
function willHaveHandler({ pull, held, concurrency, lineup }: Consumer): boolean {
  return !pull && lineup.plainQueues.reduce((taken, { length }) => taken + length, held) < concurrency;
}
