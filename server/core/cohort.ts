import { groupsOf } from '../base/groups.js';
import { MinTree, type Run } from '../base/min-tree.js';
import type { Copy } from './message.js';
import type { Validator } from './schemas.js';
import type { Consumer, Service } from './service.js';
import { Wishes } from './wishes.js';

/** A linked list of the seats at which a service is on record as loaded or full. They are reset when it gains room. */
export interface Demotion {
  readonly cohort: Cohort;
  readonly seat: number;
  readonly next: Demotion | undefined;
}

/** The service may be able to take more than before, so each ranking is to look at it again. */
export function noteRoom(service: Service): void {
  for (let demotion = service.demotion; demotion !== undefined; demotion = demotion.next)
    demotion.cohort.restore(demotion.seat);
  service.demotion = undefined;
}

/**
 * The part of a ranking that has one set of quotas, so that a full quota rules it out at once. A consumer's recorded
 * standing is never worse than its true one: it is corrected when it is the best on record, and reset by `noteRoom`.
 */
export class Cohort {
  /** By seat. Those with one schema sit together, so that a refusal rules them out at once too. */
  readonly consumers: readonly Consumer[];
  /** The position in the ranking at which the last search ended. */
  found = 0;
  readonly #seatsBySchema = new Map<Validator | undefined, Run>();
  readonly #tiers: readonly number[];
  /** For each seat, its priority's tier plus its load; or Infinity if it has no room, or is among the wishes. */
  readonly #standings: MinTree;
  readonly #isDemoted: Uint8Array;
  #wishes: Wishes | undefined = undefined;

  constructor(
    members: readonly Consumer[],
    tiersByPriority: ReadonlyMap<number, number>,
    readonly offset: number,
  ) {
    const groups = groupsOf(members, ({ validator }) => validator);
    let to = 0;
    for (const group of groups) this.#seatsBySchema.set(group[0]!.validator, { from: to, to: (to += group.length) });
    this.consumers = groups.flat();
    this.#tiers = this.consumers.map(({ service }) => tiersByPriority.get(service.priority)!);
    this.#standings = new MinTree(this.#tiers);
    this.#isDemoted = new Uint8Array(members.length);
  }

  restore(seat: number): void {
    this.#isDemoted[seat] = 0;
    this.#wishes?.delete(seat);
    this.#standings.set(seat, this.#tiers[seat]!);
  }

  /** The standing of its best, or Infinity. */
  search(start: number, copy: Copy, windowBytes: number): number {
    for (const meter of this.consumers[0]!.meters) if (!meter.admits(copy.queue.address)) return Infinity;
    if (this.#wishes !== undefined) this.#recallWishers(copy, windowBytes);
    const standings = this.#standings;
    const firstSeat = start > this.offset && start < this.offset + this.consumers.length ? start - this.offset : 0;
    let recorded;
    while ((recorded = standings.lowest) < Infinity) {
      const seat = standings.lowestFrom(firstSeat);
      const standing = this.#standingFor(copy, seat, windowBytes);
      this.found = this.offset + seat;
      if (standing <= recorded) break;
      if (standing < Infinity) this.#demote(seat, standing);
      else this.#passOver(seat, copy);
    }
    standings.reveal();
    return recorded;
  }

  #standingFor(copy: Copy, seat: number, windowBytes: number): number {
    const consumer = this.consumers[seat]!;
    return consumer.canTake(copy, windowBytes) ? this.#tiers[seat]! + consumer.load : Infinity;
  }

  /** Brings the best of those who wish for the copy back into the standings. */
  #recallWishers(copy: Copy, windowBytes: number): void {
    this.#wishes!.takeFor(copy, ({ seat, standing }) => {
      this.#standings.set(seat, standing);
      return this.#standingFor(copy, seat, windowBytes) <= standing;
    });
  }

  /** One that has refused only this copy is hidden for the search, and any other until it has room or its wish comes. */
  #passOver(seat: number, { queue }: Copy): void {
    const consumer = this.consumers[seat]!;
    const { validator, pull, service } = consumer;
    if (queue.excluded.has(validator!)) return this.#standings.hide(this.#seatsBySchema.get(validator)!);
    if (!consumer.takesFrom(queue)) return this.#standings.hide({ from: seat, to: seat + 1 });
    const clues = pull && service.ready ? consumer.pullers.flatMap(({ clue }) => clue ?? []) : [];
    if (clues.length > 0)
      (this.#wishes ??= new Wishes()).add({ seat, standing: this.#tiers[seat]! + consumer.load, clues });
    this.#demote(seat, Infinity);
  }

  #demote(seat: number, standing: number): void {
    const { service } = this.consumers[seat]!;
    this.#standings.set(seat, standing);
    if (this.#isDemoted[seat] === 0) service.demotion = { cohort: this, seat, next: service.demotion };
    this.#isDemoted[seat] = 1;
  }
}
