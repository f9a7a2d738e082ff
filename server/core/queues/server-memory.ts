import type { Limits } from '../../config/limits.js';
import type { Holding } from '../model/holding.js';
import { BodyCache } from '../persistence/body-cache.js';
import { FOOTPRINT } from './footprints.js';

/** A partition, as far as its memory goes. */
export interface Occupant {
  readonly residentBytes: number;
  /** Among those, its registrations and senders. */
  readonly clientBytes: number;
  /** Its weight against `limits.residentMessages`. */
  readonly waiting: number;
  readonly held: Holding;
}

/** What the partitions of one server share: `limits.residentBytes`, the window of waiting mail and the body cache. */
export class ServerMemory {
  readonly cache: BodyCache;
  /** As of each occupant's last `update`. */
  used = 0;
  readonly #occupants = new Map<Occupant, { bytes: number }>();

  constructor(
    readonly limits: Limits,
    /** How many there are on all servers together. */
    readonly partitions = 1,
  ) {
    this.cache = new BodyCache(limits.cacheBytes);
  }

  /** The part of all the partitions that this server owns. It fills only that part, so it can take over the rest. */
  get share(): number {
    return Math.max(1, this.#occupants.size) / this.partitions;
  }

  /** If not, mail that could be on disk is not kept in memory for the sake of speed. */
  get hasSpare(): boolean {
    return this.used < (this.limits.residentBytes * this.share) / 4;
  }

  /** If so, mail that is on its way to the disk is hurried there, so that it need not be refused. */
  get isTight(): boolean {
    return this.used > (this.limits.residentBytes * this.share) / 2;
  }

  add(occupant: Occupant): void {
    this.#occupants.set(occupant, { bytes: 0 });
    this.update(occupant);
  }

  delete(occupant: Occupant): void {
    this.used -= this.#occupants.get(occupant)?.bytes ?? 0;
    this.#occupants.delete(occupant);
    // Or its messages would keep all of it alive.
    this.cache.clear();
  }

  update(occupant: Occupant): void {
    const counted = this.#occupants.get(occupant);
    if (counted === undefined) return;
    this.used -= counted.bytes;
    this.used += counted.bytes = occupant.residentBytes;
  }

  /** What is left of `ceiling` for the partitions that it owns now. `passing` bytes are taken to be gone soon. */
  freeBelow(ceiling: number, passing = this.#sum(({ waiting }) => waiting) * FOOTPRINT.message): number {
    for (const occupant of this.#occupants.keys()) this.update(occupant);
    // These count against the whole server, or one partition's many clients would leave it no room for any mail.
    const fixed = this.#sum(({ clientBytes }) => clientBytes) + passing;
    return (ceiling - fixed) * this.share - (this.used - fixed);
  }

  heldBy(namespace: string): number {
    return this.#sum(({ held }) => held.find(namespace)?.residentBytes ?? 0);
  }

  /** What the others leave of `limits.residentMessages`, and at least an equal part, which they then make room for. */
  windowOf(occupant: Occupant): number {
    const residentMessages = this.limits.residentMessages / (this.isTight ? 4 : 1);
    if (this.#occupants.size <= 1) return residentMessages;
    const others = this.#sum((other) => (other === occupant ? 0 : other.waiting));
    return Math.max(residentMessages - others, residentMessages / this.#occupants.size);
  }

  #sum(measure: (occupant: Occupant) => number): number {
    let sum = 0;
    for (const occupant of this.#occupants.keys()) sum += measure(occupant);
    return sum;
  }
}
