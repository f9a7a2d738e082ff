import type { Consumer } from '../model/consumer.js';
import type { Copy } from '../model/copy.js';
import { isHeldBack } from '../model/paged-run.js';
import type { Queue } from '../model/queue.js';
import type { Runtime } from '../model/runtime.js';
import type { PageOut } from '../paging/page-out.js';

interface Deps extends Runtime {
  readonly pageOut: PageOut;
}

/** The rules for whether a consumer may be given a copy now, from the general to the particular. */
export class Eligibility {
  constructor(readonly deps: Deps) {}

  canTake(consumer: Consumer, copy: Copy): boolean {
    return (
      this.hasRoom(consumer) &&
      copy.queue.isFor(consumer) &&
      this.mayTakeFrom(consumer, copy.queue) &&
      this.hasRoomFor(consumer, copy) &&
      !consumer.service.isHeldUpFor(copy)
    );
  }

  /** Whether it could take any copy at all. When that turns true, its service is put on the agenda. */
  hasRoom({ service, pull, held, heldBytes, concurrency, prefetch }: Consumer): boolean {
    if (!service.available || service.stalls > 0 || held >= concurrency + prefetch) return false;
    return pull ? service.gets.length > 0 : heldBytes < this.deps.limits.receiveWindowBytes;
  }

  /** If not, the consumer passes over the queue, and may have later mail from another. */
  mayTakeFrom(consumer: Consumer, queue: Queue): boolean {
    const { address } = queue;
    const { service } = consumer;
    // While the server drains, stored mail can wait for the next start.
    if (this.deps.draining && (this.deps.stopped || address.transient === 0)) return false;
    // A `get` may want mail in memory that is behind the run.
    if (queue.runs.length > 0 && !consumer.pull && isHeldBack(queue.head)) return false;
    if (address.opensSessions && !service.takesSessions) return false;
    if (service.bindings > 0 && !this.#mayBindMore(consumer, queue)) return false;
    return consumer.quotas.length === 0 || fitsQuotas(consumer, queue);
  }

  /** If not, the consumer gets no later mail either, unless it asks for that by `get`. */
  hasRoomFor(consumer: Consumer, copy: Copy): boolean {
    const { address } = copy.queue;
    // A newcomer waits until what was prefetched before it came has started or come back, to keep the order.
    if (address.prefetched !== undefined && address.prefetched.state.consumer !== consumer) return false;
    if (consumer.pull) return consumer.service.getFor(copy) !== undefined;
    if (consumer.held < consumer.concurrency) return true;
    // Prefetched mail may come back unstarted, and a competitor would then start it after mail that was sent later.
    return (
      consumer.held < consumer.concurrency + consumer.prefetch &&
      !consumer.hasStartRate &&
      copy.history !== 'suspect' &&
      copy.message.route.aliveMs === 0 &&
      address.available.length === 1 &&
      (copy.queue.runs.length === 0 || this.deps.pageOut.allowsPrefetch(consumer.held - consumer.concurrency))
    );
  }

  /**
   * A service gets no mail until its new sessions are on disk. Further ones may share that commit, if it is sure to
   * have a handler for each. A reflex would be asked about one before the mail ahead of it, so none may have a say.
   */
  #mayBindMore({ pull, queues, held, concurrency }: Consumer, { address, head }: Queue): boolean {
    if (!address.opensSessions || pull || head === undefined || this.deps.policy.steers(head.message.route))
      return false;
    return queues.reduce((sum, queue) => sum + (queue.address.opensSessions ? 0 : queue.waiting), held) < concurrency;
  }
}

/** If not, the queue waits for the quota that is full. */
export function fitsQuotas({ quotas }: Consumer, queue: Queue): boolean {
  const full = quotas.find((quota) => !quota.hasRoomAt(queue.address));
  full?.blocked.add(queue);
  return full === undefined;
}
