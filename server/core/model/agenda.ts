import { Fifo } from '../../../sdk/base/fifo.js';
import type { Queue } from './queue.js';
import type { QuotaCounter } from './quota.js';
import type { Service } from './service.js';

const resolved = Promise.resolve();

/**
 * What has changed since the dispatcher last ran. The parts of a partition only note things here. The dispatcher runs
 * once the code that is running has returned, so it never sees half a change.
 */
export class Agenda {
  /** Those that have mail which may be able to leave. */
  readonly queues = new Fifo<Queue>();
  /** Those that may have gained room. */
  readonly services = new Fifo<Service>();
  readonly quotas = new Set<QuotaCounter>();
  #isScheduled = false;

  constructor(readonly dispatch: () => void) {}

  addQueue(queue: Queue): void {
    if (queue.isOnAgenda) return;
    queue.isOnAgenda = true;
    this.queues.push(queue);
    this.#schedule();
  }

  addService(service: Service): void {
    service.announceRoom();
    if (service.isOnAgenda) return;
    service.isOnAgenda = true;
    this.services.push(service);
    this.#schedule();
  }

  /** The queues that a reflex has chosen the service for, which may no longer be able to wait for it. */
  addChosenQueues({ consumers }: Service): void {
    for (const { queues } of consumers)
      for (const queue of queues) if (queue.chosen !== undefined) this.addQueue(queue);
  }

  addQuota(quota: QuotaCounter): void {
    if (quota.blocked.size === 0) return;
    this.quotas.add(quota);
    this.#schedule();
  }

  /** Keeps all mail from the service until the returned function is called, so that nothing overtakes what it awaits. */
  stall(service: Service): () => void {
    service.stalls++;
    return () => {
      service.stalls--;
      this.addService(service);
    };
  }

  #schedule(): void {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    void resolved.then(this.#run);
  }

  readonly #run = (): void => {
    try {
      this.dispatch();
    } finally {
      this.#isScheduled = false;
    }
  };
}
