import { failure, type Failure } from '../../../sdk/protocol/errors.js';
import { describeProfile } from '../../../sdk/protocol/profile.js';
import type { Limits } from '../../config/limits.js';
import type { Committer } from '../../store/committer.js';
import type { Address } from '../model/address.js';
import { Holding, type Resource } from '../model/holding.js';
import { isPageable, type Message } from '../model/message.js';
import type { Route } from '../model/route.js';
import type { Runtime } from '../model/runtime.js';
import type { Lanes } from '../persistence/lanes.js';
import type { Segments } from '../persistence/segments.js';
import type { Addresses } from '../registry/addresses.js';
import type { Registry } from '../registry/registry.js';
import { greedyOf, isAmple } from './fair-share.js';
import { copyFootprintOf, FOOTPRINT, footprintOf, headerBytesOf } from './footprints.js';
import type { Occupant, ServerMemory } from './server-memory.js';

/** Mail that has to stay in memory may fill this much of `limits.residentBytes`. The rest is for mail that need not. */
const UNPAGEABLE_SHARE = 2 / 3;
/** A little more, so that a queue which has had its share can still be redriven. */
const REDRIVE_SHARE = 3 / 4;
/** For pageable mail on its way to the disk: in all, however few partitions a server owns, and in one commit. */
const PASSING_SHARE = 1 / 8;
const COMMIT_SHARE = 1 / 256;

interface Deps extends Runtime {
  readonly addresses: Addresses;
  readonly committer: Committer;
  readonly deadLetters: { readonly textBytes: number };
  readonly idempotency: { readonly bytes: number };
  readonly lanes: Lanes;
  readonly memory: ServerMemory;
  readonly registry: Registry;
  readonly segments: Segments;
  readonly sessions: { readonly size: number };
}

/** What the server holds, against its limits. `CopyStates` does the counting. */
export class Capacity implements Occupant {
  /** Those that are unsettled, and those that are dead letters. */
  copies = 0;
  dead = 0;
  /** Among both, those that are only on disk. */
  paged = 0;
  /** Those that wait to be tried again. */
  retrying = 0;
  /** By namespace, and within that by addressee. */
  readonly held = new Holding();
  /** What the journal last said it had room for, less what has been accepted since. */
  diskRoom = Infinity;
  readonly limits: Limits;

  constructor(readonly deps: Deps) {
    this.limits = deps.limits;
  }

  get memoryBytes(): number {
    return this.held.memoryBytes;
  }

  get storeBytes(): number {
    return this.held.storeBytes;
  }

  /** An estimate of all that the partition keeps in memory. */
  get residentBytes(): number {
    const { addresses, deadLetters, idempotency, sessions } = this.deps;
    const tables = addresses.size * FOOTPRINT.address + sessions.size * FOOTPRINT.session;
    // A key's record takes twice what it counts for against its own limit.
    return this.held.residentBytes + this.clientBytes + tables + deadLetters.textBytes + 2 * idempotency.bytes;
  }

  get clientBytes(): number {
    const { lanes, registry } = this.deps;
    return lanes.byOrigin.size * FOOTPRINT.lane + registry.services.size * FOOTPRINT.service + registry.bytes.held;
  }

  get waiting(): number {
    return this.deps.segments.waiting.weight;
  }

  /** How many waiting messages the partition may keep in memory now. */
  get window(): number {
    return this.deps.memory.windowOf(this);
  }

  get isMemoryShort(): boolean {
    const { memory } = this.deps;
    return !isAmple(memory.freeBelow(this.limits.residentBytes * UNPAGEABLE_SHARE), memory.used);
  }

  /** Whether stored sends are to wait for the next commit, since those before them cannot be paged out until then. */
  get isCongested(): boolean {
    return this.deps.committer.incomingBytes > this.limits.residentBytes * COMMIT_SHARE && this.deps.memory.isTight;
  }

  holdingOf(route: Route): Holding {
    if (route.holding?.retired === false) return route.holding;
    return (route.holding = this.held.part(route.lane.namespace).part(route.addressee));
  }

  /** Why there is no room for a new message with so many copies, if there is none. */
  refusalFor(message: Message, copies: number): Failure | undefined {
    const { limits, held } = this;
    const { route, size } = message;
    if (this.copies + this.dead >= limits.messages) return this.#withAdvice(this.full('the server', 'messages'));
    const bytes = headerBytesOf(message) + (route.stored ? 0 : size);
    const pinsBytes = bytes > 0 && !isPageable(message);
    return (
      (pinsBytes ? this.#refusalIn('memoryBytes', route, limits.memoryBytes - held.memoryBytes - bytes) : undefined) ??
      this.#memoryRefusal(message, bytes + footprintOf(message) + copies * copyFootprintOf(message)) ??
      (route.stored ? this.#storeRefusal(message) : undefined)
    );
  }

  /** Dead letters of any kind are paged out, so there may be more of them than fit in memory once they wait again. */
  refusalToRedrive(message: Message): Failure | undefined {
    if (isPageable(message) || this.deps.memory.freeBelow(this.limits.residentBytes * REDRIVE_SHARE) > 0)
      return undefined;
    return this.full('the server', 'residentBytes');
  }

  #memoryRefusal(message: Message, bytes: number): Failure | undefined {
    const { memory } = this.deps;
    const isPassing = leavesMemory(message);
    const ceiling = this.limits.residentBytes * (isPassing ? 1 : UNPAGEABLE_SHARE);
    memory.update(this);
    if (isAmple(ceiling * memory.share - memory.used - bytes, memory.used)) return undefined;
    const { route } = message;
    const free = memory.freeBelow(ceiling, isPassing ? ceiling * PASSING_SHARE : undefined) - bytes;
    return this.#refusalIn('residentBytes', route, free, memory.used, memory.heldBy(route.lane.namespace));
  }

  #storeRefusal({ route, size }: Message): Failure | undefined {
    const free = this.limits.storeBytes - this.storeBytes;
    const refusal = this.#refusalIn('storeBytes', route, Math.min(free, this.diskRoom) - size);
    if (refusal === undefined || size > free || free <= this.diskRoom) return refusal;
    const rest = size > this.diskRoom ? 'acknowledgements' : 'those who hold less of it';
    return failure('STORE_FAILED', `the server's disk is nearly full, and what is left is kept for ${rest}`);
  }

  /** `free` is what would be left. */
  #refusalIn(
    limit: Resource,
    route: Route,
    free: number,
    used = this.held[limit],
    inNamespace?: number,
  ): Failure | undefined {
    if (isAmple(free, used)) return undefined;
    const what = limit === 'storeBytes' ? 'the store' : 'the server';
    if (free < 0) return this.#withAdvice(this.full(what, limit));
    const holding = this.holdingOf(route);
    const greedy = greedyOf(free, inNamespace ?? holding.whole![limit], holding[limit]);
    if (greedy === undefined) return undefined;
    const who = greedy === 'namespace' ? 'this namespace' : `the service ${describeProfile(route.profile)}`;
    const text = `${what} is nearly full, and mail for ${who} has had its share: limits.${limit} is ${this.limits[limit]}`;
    return this.#withAdvice(failure('CAPACITY_EXCEEDED', text));
  }

  refusalAt(address: Address, message: Message, copies = 1): Failure | undefined {
    const { limits } = this;
    for (const { free, capacity } of address.quotas) {
      if (copies > free)
        return failure('CAPACITY_EXCEEDED', `"${address.event}" is at its quota of ${capacity} running and waiting`);
    }
    if (address.open >= limits.queueMessages) return this.full(address, 'queueMessages');
    if (message.route.stored || address.transient === 0) return undefined;
    if (address.transient >= limits.queueTransientMessages) return this.full(address, 'queueTransientMessages');
    if (address.transientBytes + message.size > limits.queueTransientBytes)
      return this.full(address, 'queueTransientBytes');
    return undefined;
  }

  full(what: string | Address, limit: keyof Limits): Failure {
    const subject =
      typeof what === 'string' ? what : `the queue of "${what.event}" for the service ${describeProfile(what.profile)}`;
    return failure('CAPACITY_EXCEEDED', `${subject} is full: limits.${limit} is ${this.limits[limit]}`);
  }

  #withAdvice(full: Failure): Failure {
    if (this.dead > 0) full.message += `. It holds ${this.dead} dead letters, which redrive() or purge() would free`;
    return full;
  }
}

/** Whether nothing of it stays in memory once it has waited for long. */
function leavesMemory(message: Message): boolean {
  return isPageable(message) && message.details?.idempotencyKey === undefined;
}
