import type { Deadline } from '../../sdk/base/deadlines.js';
import { Ring } from '../../sdk/base/ring.js';
import type { Handed } from '../../sdk/protocol/operations.js';
import { type Identity, matchesText } from '../../sdk/protocol/profile.js';
import {
  type Declaration,
  DEFAULT_HANDLER_TIMEOUT_MS,
  type Sender,
  type ServiceInfo,
} from '../../sdk/protocol/types.js';
import type { Address } from './address.js';
import type { Catalogs } from './catalogs.js';
import { type Crowd, NO_CROWDS } from './crowd.js';
import type { Dormant } from './dormancy.js';
import type { Search } from './filters.js';
import { Lineup, type Taker } from './lineup.js';
import type { Attachment } from './link.js';
import type { Copy, Held, Lease } from './message.js';
import type { Queue } from './queue.js';
import { NO_METERS } from './quotas.js';
import { weightOf } from './registration-bytes.js';
import type { Validator } from './schemas.js';
import type { Demotion } from './standings.js';
import { shareSchemas, type Terms } from './terms.js';

export const KEYED_RECONNECT_MS = 3_600_000;
const KEYLESS_RECONNECT_MS = 60_000;
const MAX_BACKOFF_MS = 60_000;
/** How many messages of one event `get` may leave unsettled. */
const PULL_WINDOW = 16_384;

/** A `get` that has not been answered. */
export interface Puller extends Search {
  take(message: Handed | undefined): void;
}

const tagOf = ({ tag }: Held) => tag;
let lastSerial = 0;

/** One event of one service: what it accepts, and how much it can take. */
export class Consumer implements Taker {
  readonly serial = ++lastSerial;
  readonly validator: Validator | undefined;
  readonly pull: boolean;
  terms!: Terms;
  concurrency = 1;
  timeoutMs = 0;
  /** Room beyond `concurrency`, which a client grants while its handler is quick. */
  prefetch = 0;
  /** How often it has handed prefetched mail back. */
  recalls = 0;
  held = 0;
  heldBytes = 0;
  meters = NO_METERS;
  /** How many queues have mail that a reflex has chosen it for. */
  reserved = 0;
  /** The addresses whose `prefetched` it holds. */
  prefetchedAt: Address[] = [];
  newestLease: Lease | undefined = undefined;
  readonly addresses = new Set<Address>();
  readonly lineup: Lineup = new Lineup(this);
  dormant: Dormant | undefined = undefined;
  /** Of all its addresses, once it has searched many. */
  catalogs: Catalogs | undefined = undefined;
  /** The address of the copies that are for this service alone. Kept by `Addresses`. */
  own: Address | undefined = undefined;

  constructor(
    readonly service: Service,
    readonly event: string,
    terms: Terms,
  ) {
    this.validator = terms.validator;
    this.pull = terms.declaration.pull === true;
    this.setTerms(terms);
  }

  get maxAttempts(): number {
    return this.terms.declaration.retry?.attempts ?? 5;
  }

  get load(): number {
    return this.held / this.concurrency;
  }

  /** As reflexes are told: it runs fewer than its `concurrency`, or a `get` waits. */
  get isFree(): boolean {
    return this.service.available && (this.pull ? this.service.pullers.length > 0 : this.held < this.concurrency);
  }

  /** Those of its service's that would take its event. */
  get pullers(): Puller[] {
    return this.service.pullers.filter(({ event }) => matchesText(event, this.event));
  }

  setTerms(terms: Terms): void {
    this.terms = terms;
    this.concurrency = this.pull ? PULL_WINDOW : (terms.declaration.concurrency ?? 1);
    this.timeoutMs = terms.declaration.timeoutMs ?? DEFAULT_HANDLER_TIMEOUT_MS;
  }

  backoffMs(attempts: number): number {
    const firstMs = this.terms.declaration.retry?.backoffMs ?? 200;
    return Math.min(firstMs * 2 ** Math.min(attempts - 1, 32), Math.max(firstMs, MAX_BACKOFF_MS));
  }

  queuesAt(address: Address): readonly Queue[] {
    return address.waitingFor(this);
  }

  takesFrom(queue: Queue): boolean {
    return queue.isFor(this);
  }

  canTake(copy: Copy, windowBytes: number): boolean {
    return this.isReadyFor(copy, windowBytes) && !this.service.haltFor(copy);
  }

  /** Whether it could take the copy if no reflex were thinking about earlier mail. */
  isReadyFor(copy: Copy, windowBytes: number): boolean {
    return this.service.ready && copy.queue.isFor(this) && this.hasRoomFor(copy, windowBytes);
  }

  /** Whether its quotas, its sessions and the order of mail let it take from the address now. */
  isOpenTo(address: Address): boolean {
    if (this.meters.length > 0 && !this.meters.every((meter) => meter.admits(address))) return false;
    if (address.opens && !this.service.takesSessions) return false;
    return address.prefetched === undefined || !address.awaitsPrefetcher(this);
  }

  hasRoomFor(copy: Copy, windowBytes: number): boolean {
    if (!this.isOpenTo(copy.queue.address)) return false;
    if (this.pull) return this.held < this.concurrency && this.service.pullers.some((one) => one.matches(copy));
    if (this.heldBytes >= windowBytes) return false;
    if (this.held < this.concurrency) return true;
    // Prefetched mail may come back unstarted, and a competitor would then start it after mail that was sent later.
    return (
      this.held < this.concurrency + this.prefetch &&
      copy.history !== 'suspect' &&
      copy.message.route.aliveMs === 0 &&
      !copy.queue.address.hasRivalOf(this)
    );
  }
}

/** A registration, with a connection unless it is warm. */
export class Service {
  declaration!: Declaration;
  identity!: Identity;
  /** Of its declaration, against `limits.registrationBytes`. */
  weight = 0;
  active = true;
  priority = 0;
  consumers: Consumer[] = [];
  attachment: Attachment | undefined = undefined;
  /** The process that last had the connection. */
  processId: string | undefined = undefined;
  /** By an operator. */
  paused = false;
  /** It has mail accepted for a pool, and takes none. */
  standby = false;
  sessions = 0;
  /** Its name is another user's, which it has been allowed to share. */
  guest = false;
  /** It waits for a body or a reflex, and nothing may overtake that. */
  stalls = 0;
  /** The copy for it that `onDeliver` is judging. */
  awaited: Copy | undefined = undefined;
  crowds = NO_CROWDS;
  readonly leases = new Ring(tagOf);
  lastTag = 0;
  lastMailAt = 0;
  pullers: Puller[] = [];
  demotion: Demotion | undefined = undefined;
  leaseTimer: Deadline<Service> | undefined = undefined;
  absenceTimer: Deadline<Service> | undefined = undefined;
  #lastHalt: Crowd | undefined = undefined;
  #draining = false;
  #sender: Sender | undefined = undefined;

  constructor(
    readonly id: string,
    readonly namespace: string,
    /** The user that a reflex said it is. */
    readonly owner: string | undefined,
  ) {}

  /** It is closing or has yet to start, and takes no mail. */
  get draining(): boolean {
    return this.#draining;
  }

  set draining(draining: boolean) {
    this.#draining = draining;
    for (const { addresses } of this.consumers) for (const { crew } of addresses) crew.renewAvailable();
  }

  get present(): boolean {
    return this.attachment !== undefined && this.active;
  }

  get available(): boolean {
    return this.present && !this.#draining && !this.paused && !this.standby;
  }

  get ready(): boolean {
    return this.available && this.stalls === 0;
  }

  /** A `ready` one may be, if it is in a crowd. */
  get isHeldUp(): boolean {
    return this.stalls > 0 || this.crowds.some(({ isHalted }) => isHalted);
  }

  get takesSessions(): boolean {
    return this.sessions < (this.declaration.maxSessions ?? Infinity);
  }

  get reconnectTimeoutMs(): number {
    const { reconnectTimeoutMs, key } = this.declaration;
    return reconnectTimeoutMs ?? (key === undefined ? KEYLESS_RECONNECT_MS : KEYED_RECONNECT_MS);
  }

  get leavesByDefault(): boolean {
    return (this.declaration.disconnect ?? this.declaration.reconnectTimeoutMs) === undefined;
  }

  /** A pure sender with no name is of no interest to anybody. */
  get listed(): boolean {
    return this.identity.name !== undefined || this.consumers.length > 0;
  }

  get sender(): Sender {
    const { id, name, user, machine } = this.identity;
    return (this.#sender ??= Object.freeze(withoutUndefined({ id, name, user, machine })));
  }

  /** A crowd of its that holds the copy up. */
  haltFor(copy: Copy): Crowd | undefined {
    if (this.crowds === NO_CROWDS) return undefined;
    if (this.#lastHalt?.holdsUp(copy)) return this.#lastHalt;
    return (this.#lastHalt = this.crowds.find((crowd) => crowd.holdsUp(copy)));
  }

  setDeclaration(declaration: Declaration, terms: Map<string, Terms>): void {
    const { name, user, machine, type, properties, status, priority } = (this.declaration = declaration);
    this.identity = withoutUndefined({ id: this.id, name, user, machine, type, properties });
    this.#sender = undefined;
    terms.forEach(shareSchemas);
    this.weight = weightOf(declaration);
    this.active = status !== 'inactive';
    this.standby = declaration.standby === true;
    this.priority = priority ?? 0;
    // A new schema makes a new consumer, which is offered again what the old one refused.
    this.consumers = [...terms].map(([event, one]) => {
      const known = this.consumers.find((consumer) => consumer.event === event);
      const same =
        known !== undefined && known.validator === one.validator && known.pull === (one.declaration.pull === true);
      if (!same) return new Consumer(this, event, one);
      known.setTerms(one);
      return known;
    });
  }

  info(): ServiceInfo {
    const events = this.consumers.map(({ event, terms, lineup, held }) => {
      const waiting = lineup.queues.reduce((sum, queue) => sum + queue.length, 0);
      return [event, { ...terms.declaration, waiting, running: held }] as const;
    });
    const status = this.active ? 'active' : 'inactive';
    const connected = this.attachment !== undefined;
    const rare = withoutUndefined({
      paused: this.paused || undefined,
      standby: this.standby || undefined,
      sessions: this.sessions || undefined,
      maxSessions: this.declaration.maxSessions,
    });
    return {
      ...this.identity,
      status,
      priority: this.priority,
      connected,
      ...rare,
      events: Object.fromEntries(events),
    };
  }
}

function withoutUndefined<T extends object>(fields: T): T {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined)) as T;
}
