import { MAX_TIMER_MS } from '../../../sdk/base/time.js';
import { ReflexError } from '../../../sdk/protocol/errors.js';
import type { Handed } from '../../../sdk/protocol/operations.js';
import type { MessageProfile, WaitingEnvelope } from '../../../sdk/protocol/types.js';
import type { Limits } from '../../config/limits.js';
import type { Committer } from '../../store/committer.js';
import type { Agenda } from '../model/agenda.js';
import type { Consumer } from '../model/consumer.js';
import { type Copy, earlierOf } from '../model/copy.js';
import { Filter } from '../model/filter.js';
import { type Message, waitingEnvelopeOf } from '../model/message.js';
import { isHeldBack } from '../model/paged-run.js';
import type { Queue } from '../model/queue.js';
import type { Runtime } from '../model/runtime.js';
import type { Service, WaitingGet } from '../model/service.js';
import { Listing } from '../paging/listing.js';
import type { PageIn } from '../paging/page-in.js';
import type { PageOut } from '../paging/page-out.js';
import { readAhead } from '../persistence/body-cache.js';
import type { Lanes } from '../persistence/lanes.js';
import type { Segments } from '../persistence/segments.js';
import { suits } from '../queues/candidates.js';
import type { DeliveryPipeline } from './delivery.js';
import { type Eligibility, fitsQuotas } from './eligibility.js';

/** How much mail a listing passes that the service's schema refuses or a reflex hides. Each body must be read. */
const MAX_HIDDEN = 10_000;

/** For the edge of a cluster, which waits at several partitions for one message. */
interface GetOptions {
  isProbe?: boolean;
  /** Ends the wait as if its time were up. */
  signal?: AbortSignal;
}

interface Deps extends Runtime {
  readonly agenda: Agenda;
  readonly committer: Committer;
  readonly delivery: DeliveryPipeline;
  readonly eligibility: Eligibility;
  readonly lanes: Lanes;
  readonly pageIn: PageIn;
  readonly pageOut: PageOut;
  readonly segments: Segments;
}

/** `get` and `envelopes`: mail that a service asks for by a filter. An exact id is looked up, and all else is a scan. */
export class Gets {
  constructor(readonly deps: Deps) {}

  /** Leases the first match among the service's events without a handler, waiting up to `timeoutMs` for one. */
  get(
    service: Service,
    match: MessageProfile,
    timeoutMs: number,
    options: GetOptions = {},
  ): Promise<Handed | undefined> {
    const filter = Filter.shared(match);
    const { attachment } = service;
    const wait = () => this.#wait(service, filter, timeoutMs, options);
    if (filter.id === undefined) return wait();
    return this.deps.pageIn.withMessage(filter.id, () => (service.attachment === attachment ? wait() : undefined));
  }

  #wait(service: Service, filter: Filter, timeoutMs: number, options: GetOptions): Promise<Handed | undefined> {
    return new Promise((resolve) => {
      const get: WaitingGet = {
        filter,
        isProbe: options.isProbe === true,
        take(message) {
          clearTimeout(timer);
          filter.waiters--;
          service.gets = service.gets.filter((other) => other !== get);
          resolve(message);
        },
      };
      const giveUp = () => {
        if (!service.gets.includes(get)) return;
        clearTimeout(timer);
        if (this.#mayBeOnItsWay(service, filter)) timer = setTimeout(giveUp, 1);
        else get.take(undefined);
      };
      let timer = timeoutMs > 0 ? setTimeout(giveUp, Math.min(timeoutMs, MAX_TIMER_MS)) : undefined;
      filter.waiters++;
      service.gets = [...service.gets, get];
      this.deps.agenda.addService(service);
      // The dispatcher has run by then.
      if (timeoutMs === 0 || options.signal?.aborted) queueMicrotask(giveUp);
      options.signal?.addEventListener('abort', () => queueMicrotask(giveUp));
    });
  }

  /** The first copy that any of the service's gets wants, or the one that a search has got as far as. */
  firstMatch(consumer: Consumer): Copy | undefined {
    const { eligibility } = this.deps;
    const head = consumer.earliest((queue) => (eligibility.mayTakeFrom(consumer, queue) ? queue.head : undefined));
    if (head === undefined || consumer.service.getFor(head) !== undefined) return head;
    const isOpen = (queue: Queue) => eligibility.mayTakeFrom(consumer, queue);
    return consumer.service.gets.map(({ filter }) => this.#search(consumer, filter, isOpen)).reduce(earlierOf);
  }

  /** What waits that the service could be given, oldest first. A reflex that hides a message hides its envelope too. */
  async envelopes(service: Service, match: MessageProfile, limit: number): Promise<WaitingEnvelope[]> {
    const filter = new Filter(match);
    const consumers = service.consumers.filter(({ event }) => filter.matchesEvent(event));
    const runsOf = ({ queues }: Consumer) =>
      queues.flatMap(({ runs }) => runs.filter(({ record }) => record.kind === 'queued'));
    const listing = new Listing(this.deps, filter, () => consumers.flatMap(runsOf));
    try {
      return await this.#visible(listing, consumers, limit);
    } finally {
      listing.close();
    }
  }

  async #visible(listing: Listing, consumers: Consumer[], limit: number): Promise<WaitingEnvelope[]> {
    const { delivery, limits } = this.deps;
    const judged = new Set<Message>();
    const envelopes: WaitingEnvelope[] = [];
    let headerBytes = 0;
    // Mail that turns out to be hidden leaves room, so the search goes deeper.
    for (let depth = limit; ; depth *= 2) {
      const found = await listing.first(depth, () =>
        consumers.flatMap((consumer) =>
          this.#oldest(consumer, listing.filter, depth).map((copy) => ({ copy, consumer, order: copy.message.rank })),
        ),
      );
      for (const { copy, consumer } of found) {
        if (judged.has(copy.message)) continue;
        if (judged.size - envelopes.length > MAX_HIDDEN) return envelopes;
        judged.add(copy.message);
        let isSuited;
        do {
          if (copy.message.body === undefined) await delivery.loadBodies(readAhead(copy));
          isSuited = copy.state === 'queued' && copy.message.body !== undefined && suits(copy, consumer);
          if (isSuited instanceof Promise) await isSuited;
        } while (isSuited instanceof Promise);
        if (!isSuited) continue;
        const verdict = await this.deps.policy.inspect(copy, consumer.service);
        if (verdict !== undefined && verdict.is !== 'changed') continue;
        const headers = verdict === undefined ? copy.message.details?.headers : verdict.headers;
        // Before they are decoded, when they take many times as much.
        if ((headerBytes += headers?.length ?? 0) > limits.listBytes) throw listTooLarge(limits);
        if (envelopes.push(waitingEnvelopeOf(copy, headers)) === limit) return envelopes;
      }
      if (found.length < depth) return envelopes;
    }
  }

  #search(consumer: Consumer, filter: Filter, isOpen: (queue: Queue) => boolean): Copy | undefined {
    if (!filter.matchesEvent(consumer.event)) return undefined;
    if (filter.id !== undefined) return this.#byId(consumer, filter).find(({ queue }) => isOpen(queue));
    return consumer.earliest((queue) => {
      const first = isOpen(queue) ? queue.unsearched(filter).reduce(earlierOf, queue.search(filter)) : undefined;
      return isHeldBack(first) ? undefined : first;
    });
  }

  #oldest(consumer: Consumer, filter: Filter, limit: number): Copy[] {
    if (filter.id !== undefined) return this.#byId(consumer, filter);
    return consumer.queues.flatMap((queue) => queue.oldest(filter, limit));
  }

  #byId(consumer: Consumer, filter: Filter): Copy[] {
    const isFor = ({ queue }: Copy) => consumer.addresses.has(queue.address) && queue.isFor(consumer);
    return this.deps.lanes.queuedCopies(filter.id!).filter((copy) => isFor(copy) && filter.matches(copy));
  }

  /** Mail that is being read or searched, or that a reflex holds up, was there in time. */
  #mayBeOnItsWay(service: Service, filter: Filter): boolean {
    const { committer, segments } = this.deps;
    // There is no telling when a store that is failing will let it go.
    if (!service.isHeldUp || segments.readsFail || committer.isBackedUp || committer.problem) return false;
    const isDecided = ({ addresses }: Consumer) =>
      service.heldUpBy.some((copy) => addresses.has(copy.queue.address) && filter.matches(copy));
    const isQueued = (consumer: Consumer) =>
      this.#search(consumer, filter, (queue) => fitsQuotas(consumer, queue)) !== undefined;
    return service.consumers.some((consumer) => consumer.pull && (isDecided(consumer) || isQueued(consumer)));
  }
}

export function listTooLarge({ listBytes }: Limits): ReflexError {
  return new ReflexError('TOO_LARGE', `the list is over limits.listBytes of ${listBytes}. Ask for less.`);
}
