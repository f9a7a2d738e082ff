import type { Agenda } from '../model/agenda.js';
import type { Consumer } from '../model/consumer.js';
import { type Copy, earlierOf, precedes } from '../model/copy.js';
import { Marker } from '../model/paged-run.js';
import type { Queue } from '../model/queue.js';
import type { QuotaCounter } from '../model/quota.js';
import type { Runtime } from '../model/runtime.js';
import type { Service } from '../model/service.js';
import type { PageIn } from '../paging/page-in.js';
import { readAhead } from '../persistence/body-cache.js';
import type { Backlog } from '../queues/backlog.js';
import type { Orphans } from '../settlement/orphans.js';
import type { Backpressure } from './backpressure.js';
import { ConsumerSelector } from './consumer-groups.js';
import type { DeliveryPipeline } from './delivery.js';
import type { Eligibility } from './eligibility.js';
import type { Gets } from './gets.js';

interface Deps extends Runtime {
  readonly agenda: Agenda;
  readonly backlog: Backlog;
  readonly backpressure: Backpressure;
  readonly delivery: DeliveryPipeline;
  readonly eligibility: Eligibility;
  readonly gets: Gets;
  readonly orphans: Orphans;
  readonly pageIn: PageIn;
}

/**
 * The one place where waiting copies meet consumers with room. It works through the agenda, after which nothing waits
 * that a consumer could take. Each step finds the best consumer for some copy, and gives that consumer's service the
 * earliest copy that it can take, so that no service sees mail out of order.
 */
export class Dispatcher {
  readonly #selector: ConsumerSelector;
  #isRunning = false;

  constructor(readonly deps: Deps) {
    this.#selector = new ConsumerSelector(deps.eligibility);
  }

  run(): void {
    if (this.#isRunning) return;
    const { quotas, queues, services } = this.deps.agenda;
    this.#isRunning = true;
    try {
      for (;;) {
        if (quotas.size > 0) this.#refill(quotas.values().next().value!);
        else if (queues.length > 0) this.#drain(queues.shift()!);
        else if (services.length > 0) this.#serve(services.shift()!);
        else return;
      }
    } finally {
      this.#isRunning = false;
    }
  }

  /** Spares a new copy the queue, if a consumer has room and no mail that it could overtake. Returns whether it did. */
  offerAtOnce(copy: Copy): boolean {
    if (this.#isRunning || copy.queue.length > 0 || copy.message.body === undefined) return false;
    const consumer = this.#selector.select(copy);
    return consumer !== undefined && consumer.pending.size === 0 && this.#offer(copy, consumer);
  }

  /** A quota's room goes to the queues that it has blocked, the oldest mail first. */
  #refill(quota: QuotaCounter): void {
    const { agenda } = this.deps;
    // A service that has just gained room may have older mail. Looking has that join the blocked queues.
    if (quota.running < quota.concurrency)
      for (const { consumers } of agenda.services.toArray())
        for (const consumer of consumers)
          if (consumer.quotas.includes(quota)) for (const queue of consumer.queues) quota.blocked.add(queue);
    for (;;) {
      let first: Copy | undefined;
      for (const queue of quota.blocked) {
        if (queue.head === undefined) quota.blocked.delete(queue);
        else if (quota.hasRoomAt(queue.address)) first = earlierOf(first, queue.head);
      }
      if (first === undefined) break;
      const { queue } = first;
      if (this.#advance(first)) continue;
      quota.blocked.delete(queue);
      this.#addGetters(queue);
    }
    agenda.quotas.delete(quota);
  }

  #drain(queue: Queue): void {
    queue.isOnAgenda = false;
    while (queue.head !== undefined) {
      if (queue.hasLostChosen) this.deps.backlog.enqueue(queue.head);
      else if (!this.#advance(queue.head)) break;
    }
    if (queue.head === undefined) return;
    this.#addGetters(queue);
    this.deps.orphans.watch(queue);
  }

  #serve(service: Service): void {
    service.isOnAgenda = false;
    for (let next; (next = this.#nextFor(service)) !== undefined;) this.#give(this.#bestFor(next));
  }

  /** Returns whether anything has changed. */
  #advance(copy: Copy): boolean {
    const best = this.#selector.select(copy);
    if (best === undefined) return false;
    const next = this.#nextFor(best.service);
    if (next !== undefined) this.#give(next.copy === copy ? next : this.#bestFor(next));
    // The best waits for earlier mail, behind what another has prefetched, so the rest get their chance.
    else for (const { service } of copy.queue.address.available) this.deps.agenda.addService(service);
    return next !== undefined;
  }

  /** Passes a copy on to a better consumer. If that must first have earlier mail, the same goes for that mail. */
  #bestFor(next: Next): Next {
    while (next.copy.queue.address.available.length > 1) {
      const best = this.#selector.select(next.copy);
      const theirs = best === undefined || best === next.consumer ? undefined : this.#nextFor(best.service);
      if (theirs === undefined || !precedes(theirs.copy, next.copy)) return theirs ?? next;
      next = theirs;
    }
    return next;
  }

  /** For a queue whose head stays: a `get` may want what is behind it. */
  #addGetters({ address }: Queue): void {
    for (const { service } of address.pullConsumers) if (service.gets.length > 0) this.deps.agenda.addService(service);
  }

  /** The first copy that the service has room for, over all its events. */
  #nextFor(service: Service): Next | undefined {
    const { eligibility, gets } = this.deps;
    let next: Next | undefined;
    for (const consumer of service.consumers) {
      if (consumer.pending.size === 0 || !eligibility.hasRoom(consumer)) continue;
      const copy = consumer.pull ? gets.firstMatch(consumer) : consumer.earliest(this.#headFor);
      if (copy === undefined || (next !== undefined && !precedes(copy, next.copy))) continue;
      const isUnfinished = consumer.pull && service.getFor(copy) === undefined;
      if (isUnfinished || eligibility.hasRoomFor(consumer, copy)) next = { copy, consumer, isUnfinished };
    }
    return next === undefined || service.isHeldUpFor(next.copy) ? undefined : next;
  }

  readonly #headFor = (queue: Queue, consumer: Consumer): Copy | undefined =>
    this.deps.eligibility.mayTakeFrom(consumer, queue) ? queue.head : undefined;

  /** Either the copy leaves its queue, or a probe is answered, or the service is stalled, or a run is held back. */
  #give({ copy, consumer, isUnfinished }: Next): void {
    const { agenda, pageIn } = this.deps;
    if (copy instanceof Marker && pageIn.holdsBack(copy)) return;
    if (isUnfinished && !(copy instanceof Marker && copy.cursor)) setImmediate(agenda.stall(consumer.service));
    else if (copy.message.body === undefined) void this.#load(copy).then(agenda.stall(consumer.service));
    else this.#offer(copy, consumer);
  }

  /** Returns whether the copy has gone on to delivery. */
  #offer(copy: Copy, consumer: Consumer): boolean {
    if (!this.deps.backpressure.admits(copy, consumer)) return false;
    if (consumer.pull && consumer.service.answerProbes(copy)) return false;
    this.deps.delivery.offer(copy, consumer);
    // At once, so that the load which `choose` is shown for the next copy includes this one.
    const { chosen } = copy.queue;
    if (chosen !== undefined && copy.state === 'queued') this.#advance(copy);
    return true;
  }

  async #load(first: Copy): Promise<void> {
    const { delivery, pageIn } = this.deps;
    try {
      await (first instanceof Marker ? pageIn.load(first) : delivery.loadBodies(readAhead(first)));
    } catch (error) {
      await pageIn.afterFailure(error);
    }
  }
}

interface Next {
  copy: Copy;
  consumer: Consumer;
  /** The search for a `get` has only got as far as the copy. */
  isUnfinished: boolean;
}
