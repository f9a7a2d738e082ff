import { Fifo } from '../../sdk/base/fifo.js';
import type { ProfileFields } from '../../sdk/protocol/profile.js';
import { BySchemas } from './by-schemas.js';
import type { Catalogs } from './catalogs.js';
import { Crew } from './crew.js';
import { type Crowd, NO_CROWDS } from './crowd.js';
import { rouse } from './dormancy.js';
import { Bulletin } from './lineup.js';
import type { Copy, Held, Message } from './message.js';
import type { Will } from './orphans.js';
import { type Exclusion, exclusionKey, isSchema, Queue, type Rotation } from './queue.js';
import { type Meter, NO_METERS } from './quotas.js';
import { Rivals } from './rivals.js';
import type { Validator } from './schemas.js';
import type { Consumer } from './service.js';

/** A profile and an event, with the consumers that match them now and the mail that waits for one of those. */
export class Address {
  /** Highest service priority first. Replaced, never changed. */
  consumers: Consumer[] = [];
  /** How much of a body their schemas need decoded. */
  reads: Validator['reads'] = 'outline';
  crew = new Crew(this.consumers);
  /** Once it has had several. */
  rivals: Rivals | undefined = undefined;
  readonly bulletin = new Bulletin(this);
  readonly main = new Queue(this);
  open = 0;
  transient = 0;
  transientBytes = 0;
  requests = 0;
  /** Limited copies that are yet to be made. */
  unissued = 0;
  /** The quotas that its waiting mail counts against, and how much of its mail runs under each quota. */
  meters = NO_METERS;
  running: WeakMap<Meter, number> | undefined = undefined;
  /** Persistent messages to all, which each new consumer gets a copy of. */
  seeds: Set<Copy> | undefined = undefined;
  /** Messages whose senders wait for this address to drain. */
  paced: Fifo<Message> | undefined = undefined;
  /** The last copy that was given beyond its holder's `concurrency`, for as long as that may not have started it. */
  prefetched: Held | undefined = undefined;
  /** Its consumers' services, once a reflex has halted them. */
  crowd: Crowd | undefined = undefined;
  /** One for each of its copies that a reflex is thinking about. A new consumer joins them. */
  halts = NO_CROWDS;
  /** Shared with others of its event, once it has had a consumer that searches many. */
  catalogs: Catalogs | undefined = undefined;
  /** Left by the consumer that went last. */
  will: Will | undefined = undefined;
  /** Under which `Addresses` finds it for a service that may match. */
  term = '';
  retired = false;
  /** None of its services would take its mail, so quotas do not look at it. */
  isDormant = false;
  /** The main queue, then the others that are not empty and have no chosen consumer. */
  readonly shared = [this.main];
  /** Those that are not empty and have one. Under a backlog there may be one for each of thousands. */
  #reserved: Map<Consumer, Queue[]> | undefined = undefined;
  /** The queues that exclude someone, by whom. Each of a message's several copies may make one. */
  #exclusive: Map<string, Queue> | undefined = undefined;
  #pruneAt = 0;
  /** By the schemas that a queue excludes. They outlast the queues, which are mostly empty. */
  #rotations: BySchemas<Rotation> | undefined = undefined;

  constructor(
    readonly key: string,
    readonly namespace: string,
    readonly profile: ProfileFields,
    readonly event: string,
    /** Its mail begins sticky sessions, so it is only for services that have room for another. */
    readonly opens: boolean,
  ) {}

  get queues(): Queue[] {
    return [this.main, ...(this.#exclusive?.values() ?? [])];
  }

  /** The main queue, then those of the others that are not empty. */
  get waiting(): readonly Queue[] {
    return this.#reserved === undefined ? this.shared : [this.shared, ...this.#reserved.values()].flat();
  }

  /** Whether a connected handler is working on its mail. */
  get attended(): boolean {
    return this.crew.present.some(({ service, pull }) => !pull && service.present);
  }

  /** Like `waiting`, less those that wait for another consumer. */
  waitingFor(consumer: Consumer): readonly Queue[] {
    const own = this.#reserved?.get(consumer);
    return own === undefined ? this.shared : [...this.shared, ...own];
  }

  /** A queue other than the main one is no longer empty. */
  filled(queue: Queue): void {
    const { chosen } = queue;
    if (chosen === undefined) return void this.shared.push(queue);
    const reserved = (this.#reserved ??= new Map<Consumer, Queue[]>());
    if (reserved.get(chosen)?.push(queue) === undefined) reserved.set(chosen, [queue]);
    chosen.reserved++;
  }

  emptied(queue: Queue): void {
    const { chosen } = queue;
    const list = chosen === undefined ? this.shared : this.#reserved!.get(chosen)!;
    list.splice(list.indexOf(queue), 1);
    if (chosen === undefined) return;
    if (list.length === 0) this.#reserved!.delete(chosen);
    if (--chosen.reserved === 0) for (const meter of chosen.meters) meter.chosen.delete(chosen);
  }

  hasRivalOf(consumer: Consumer): boolean {
    return (
      this.consumers.length > 1 && this.crew.working.some((other) => other !== consumer && other.service.available)
    );
  }

  /** A newcomer waits until what was prefetched before it came has started or come back, to keep the order. */
  awaitsPrefetcher(consumer: Consumer): boolean {
    return this.prefetched!.state.consumer !== consumer;
  }

  /** The queue for every consumer but the excluded, or for the one that a reflex has chosen among them. */
  excluding(excluded: readonly Exclusion[], chosen?: Consumer): Queue {
    const current = new Set(excluded.filter((one) => isSchema(one) || one.addresses.has(this)));
    if (current.size === 0 && chosen === undefined) return this.main;
    const queues = (this.#exclusive ??= new Map<string, Queue>());
    const key = `${chosen?.serial} ${exclusionKey([...current])}`;
    const known = queues.get(key);
    if (known !== undefined) return known;
    if (queues.size >= this.#pruneAt) this.pruneQueues();
    const queue = new Queue(this, current, chosen, this.#rotationWithout([...current].filter(isSchema)));
    queues.set(key, queue);
    return queue;
  }

  /** Forgets the queues that no copy belongs to. */
  pruneQueues(): void {
    const queues = this.#exclusive;
    if (queues === undefined) return;
    for (const [key, { open }] of queues) if (open === 0) queues.delete(key);
    this.#pruneAt = 2 * queues.size;
  }

  setConsumers(consumers: Consumer[]): void {
    rouse(this);
    this.consumers = consumers.sort((a, b) => b.service.priority - a.service.priority || a.serial - b.serial);
    this.reads = consumers.some(({ validator }) => validator?.reads === 'peek') ? 'peek' : 'outline';
    this.share(consumers.find(({ catalogs }) => catalogs !== undefined)?.catalogs);
    this.crowd?.disband();
    this.crowd = undefined;
    if (consumers.length > 1) this.rivals ??= new Rivals(this);
    this.renewCrew();
    this.bulletin.renew();
  }

  /** One of its services has changed. */
  renewCrew(): void {
    this.crew = new Crew(this.consumers);
    this.rivals?.renew();
  }

  share(catalogs: Catalogs | undefined): void {
    if (catalogs === undefined || this.catalogs !== undefined) return;
    this.catalogs = catalogs;
    for (const queue of this.waiting) if (queue.length > 0) catalogs.include(queue);
  }

  pace(message: Message): void {
    (this.paced ??= new Fifo()).push(message);
  }

  #rotationWithout(schemas: Validator[]): Rotation {
    if (schemas.length === 0) return this.main.rotation;
    return (this.#rotations ??= new BySchemas()).get(schemas, () => ({ ...this.main.rotation }));
  }
}
