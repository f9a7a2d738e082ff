import type { Fifo } from '../../../sdk/base/fifo.js';
import type { ProfileFields } from '../../../sdk/protocol/profile.js';
import type { Validator } from '../../schema/validator.js';
import type { Consumer } from './consumer.js';
import type { Copy, Leased } from './copy.js';
import type { Message } from './message.js';
import { type Exclusion, exclusionKey, isSchema, Queue } from './queue.js';
import { NO_QUOTAS } from './quota.js';

/** What a service that stops being a candidate leaves for the mail that nobody else can take. */
export interface OrphanPolicy {
  /** `successor`: all of it waits for another candidate. `named successor`: only what was addressed by name. */
  mail: 'success' | 'failure' | 'successor' | 'named successor';
  waitMs: number;
  /** Whether its copies of broadcasts are simply cleared, as for a closed tab. */
  clearsBroadcasts: boolean;
  /** It chose no mode or time, so stored mail to a name waits `limits.absentMs`. */
  isDefault: boolean;
}

/** A profile and an event, with the consumers that match them now and the mail that waits for one of those. */
export class Address {
  /** Highest service priority first. Replaced, never changed. */
  consumers: readonly Consumer[] = [];
  /** Those without a handler. */
  pullConsumers: readonly Consumer[] = [];
  /** How much of a body their schemas need decoded. */
  reads: Validator['reads'] = 'outline';
  readonly main = new Queue(this);
  readonly nonEmptyQueues: Queue[] = [];
  /** Its unsettled copies, and among them the transient ones and the requests. */
  open = 0;
  transient = 0;
  transientBytes = 0;
  requests = 0;
  /** Its copies that have no place with a consumer, those yet to be made included. */
  waiting = 0;
  /** Among those, the ones that wait to be tried again, which cannot be paged out. */
  retrying = 0;
  /** The quotas that cover all its consumers, and so count `waiting`. */
  quotas = NO_QUOTAS;
  /** Persistent messages to all, which each new consumer gets a copy of. */
  seeds: Set<Copy> | undefined = undefined;
  /** Messages whose senders wait for this address to drain. */
  paced: Fifo<Message> | undefined = undefined;
  /** The last copy that was given beyond its holder's `concurrency`, for as long as that may not have started it. */
  prefetched: Leased | undefined = undefined;
  /** Left by the consumer that went last. */
  orphanPolicy: OrphanPolicy | undefined = undefined;
  /** Under which `Addresses` finds it for a service that may match. */
  indexKey = '';
  retired = false;
  #available: readonly Consumer[] | undefined = undefined;
  /** The consumers that do not have it among their `pending`. */
  #uninformed: Consumer[] = [];
  /** The queues for only some of its consumers, by whom they are for. Each lasts while it has a copy. */
  #sideQueues: Map<string, Queue> | undefined = undefined;

  constructor(
    readonly key: string,
    readonly namespace: string,
    readonly profile: ProfileFields,
    readonly event: string,
    /** Its mail begins sticky sessions, so it is only for services that have room for another. */
    readonly opensSessions: boolean,
  ) {}

  get queues(): Queue[] {
    return [this.main, ...(this.#sideQueues?.values() ?? [])];
  }

  /** The consumers that may be given mail. It is the same array until one changes, so it can be a cache's key. */
  get available(): readonly Consumer[] {
    return (this.#available ??= this.consumers.filter(({ service }) => service.available));
  }

  /** Whether a connected handler is working on its mail. */
  get attended(): boolean {
    return this.consumers.some(({ service, pull }) => !pull && service.present);
  }

  setConsumers(consumers: Consumer[]): void {
    for (const consumer of this.consumers) consumer.pending.delete(this);
    this.consumers = consumers.sort((a, b) => b.service.priority - a.service.priority || a.serial - b.serial);
    this.pullConsumers = consumers.filter(({ pull }) => pull);
    this.reads = consumers.some(({ validator }) => validator?.reads === 'peek') ? 'peek' : 'outline';
    this.#uninformed = [...consumers];
    this.consumerChanged();
    if (this.nonEmptyQueues.length > 0) this.#inform();
  }

  consumerChanged(): void {
    this.#available = undefined;
  }

  /** The queue for every consumer but the excluded, or for the one that a reflex has chosen among them. */
  queueWithout(exclusions: Iterable<Exclusion>, chosen?: Consumer): Queue {
    const excluded = new Set([...exclusions].filter((one) => isSchema(one) || one.addresses.has(this)));
    if (excluded.size === 0 && chosen === undefined) return this.main;
    const queues = (this.#sideQueues ??= new Map<string, Queue>());
    const key = `${chosen?.serial} ${exclusionKey([...excluded])}`;
    if (!queues.has(key)) queues.set(key, new Queue(this, key, excluded, chosen));
    return queues.get(key)!;
  }

  /** No copy belongs to the queue any more. */
  dropQueue(queue: Queue): void {
    if (this.#sideQueues?.get(queue.key) === queue) this.#sideQueues.delete(queue.key);
  }

  filled(queue: Queue): void {
    this.nonEmptyQueues.push(queue);
    this.#inform();
  }

  /** Its consumers are not told, since there may be thousands. Each finds out when it next looks. */
  emptied(queue: Queue): void {
    const last = this.nonEmptyQueues.pop()!;
    if (last !== queue) this.nonEmptyQueues[this.nonEmptyQueues.indexOf(queue)] = last;
  }

  /** The consumer has looked, and found nothing for it here. */
  foundEmptyBy(consumer: Consumer): void {
    consumer.pending.delete(this);
    this.#uninformed.push(consumer);
  }

  #inform(): void {
    for (let consumer; (consumer = this.#uninformed.pop()) !== undefined;) consumer.pending.add(this);
  }
}
