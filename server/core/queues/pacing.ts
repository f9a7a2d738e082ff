// Slows the senders of transient mail down before a queue reaches its limit.
import { Fifo } from '../../../sdk/base/fifo.js';
import type { Limits } from '../../config/limits.js';
import type { Address } from '../model/address.js';
import type { Message } from '../model/message.js';

/** Makes the sender of a transient message wait if all of its receivers are behind. One slow receiver does not. */
export function pace(message: Message, { paceMessages, paceBytes }: Limits): void {
  const isBehind = ({ transient, transientBytes }: Address) => transient > paceMessages || transientBytes > paceBytes;
  let shortest: Address | undefined;
  for (let copy = message.copy; copy !== undefined; copy = copy.sibling) {
    const { address } = copy.queue;
    if (!isBehind(address) && (message.open === 1 || address.attended)) return;
    if (isBehind(address) && address.transient < (shortest?.transient ?? Infinity) && address.attended)
      shortest = address;
  }
  if (shortest === undefined) return;
  message.route.lane.report(message.seq, { paced: true }, false);
  if (message.route.until === 'accepted') (shortest.paced ??= new Fifo()).push(message);
}

/** Lets `count` senders go on: one for each copy that leaves, so that the queue neither grows nor runs dry. */
export function unpace(address: Address, count: number): void {
  const paced = address.paced!;
  for (; count > 0 && paced.length > 0; count--) {
    const { route, seq } = paced.shift()!;
    route.lane.report(seq, { done: true }, false);
  }
  if (paced.length === 0) address.paced = undefined;
}
