import { groupsOf } from '../base/groups.js';
import type { Run } from '../base/min-tree.js';
import type { Crowd } from './crowd.js';
import type { Copy } from './message.js';
import type { Validator } from './schemas.js';
import type { Consumer } from './service.js';
import { Standings } from './standings.js';
import { Wishes } from './wishes.js';

/** Up to this many are quicker to look through than to keep ranked. */
export const FEW = 16;

/** How many more halted consumers a search will pass over, and the crowd of the last. */
export interface Patience {
  left: number;
  endedBy: Crowd | undefined;
}

/** The part of a ranking that has the same quotas and crowds, so that each of those rules it out at once. */
export class Cohort {
  /** By seat. Those with one schema sit together, so that a refusal rules them out at once too. */
  readonly consumers: readonly Consumer[];
  /** The position in the ranking at which the last search ended. */
  found = 0;
  readonly #seatsBySchema = new Map<Validator | undefined, Run>();
  readonly #standings: Standings;
  #wishes: Wishes | undefined = undefined;
  /** The seats that were last found held up by each crowd. */
  #halted: Map<Crowd, Set<number>> | undefined = undefined;

  constructor(
    members: readonly Consumer[],
    tiersByPriority: ReadonlyMap<number, number>,
    readonly offset: number,
    /** Some that they are all in. */
    readonly crowds: readonly Crowd[],
  ) {
    const groups = groupsOf(members, ({ validator }) => validator);
    let to = 0;
    for (const group of groups) this.#seatsBySchema.set(group[0]!.validator, { from: to, to: (to += group.length) });
    this.consumers = groups.flat();
    const tiers = this.consumers.map(({ service }) => tiersByPriority.get(service.priority)!);
    this.#standings = new Standings(this.consumers, tiers, (seat) => this.#wishes?.delete(seat));
  }

  /** The standing of its best, or Infinity. It means nothing if the patience has run out. */
  search(start: number, copy: Copy, windowBytes: number, patience: Patience): number {
    for (const meter of this.consumers[0]!.meters) if (!meter.admits(copy.queue.address)) return Infinity;
    for (const crowd of this.crowds) if (crowd.holdsUp(copy)) return Infinity;
    if (this.#halted !== undefined) this.#recallHalted(copy);
    if (this.#wishes !== undefined) this.#recallWishers(copy, windowBytes);
    const standings = this.#standings;
    const firstSeat = start > this.offset && start < this.offset + this.consumers.length ? start - this.offset : 0;
    let recorded;
    while ((recorded = standings.lowest) < Infinity && patience.left > 0) {
      const seat = standings.lowestFrom(firstSeat);
      const standing = this.#standingFor(copy, seat, windowBytes);
      this.found = this.offset + seat;
      if (standing <= recorded) break;
      if (standing < Infinity) standings.demote(seat, standing);
      else this.#passOver(seat, copy, windowBytes, patience);
    }
    standings.reveal();
    return recorded;
  }

  #standingFor(copy: Copy, seat: number, windowBytes: number): number {
    return this.consumers[seat]!.canTake(copy, windowBytes) ? this.#standingOf(seat) : Infinity;
  }

  #standingOf(seat: number): number {
    return this.#standings.tiers[seat]! + this.consumers[seat]!.load;
  }

  /** Brings the best of those who wish for the copy back into the standings. */
  #recallWishers(copy: Copy, windowBytes: number): void {
    this.#wishes!.takeFor(copy, ({ seat, standing }) => {
      this.#standings.set(seat, standing);
      return this.#standingFor(copy, seat, windowBytes) <= standing;
    });
  }

  /** Brings back those whose crowd lets the copy through. */
  #recallHalted(copy: Copy): void {
    for (const [crowd, seats] of this.#halted!) {
      if (crowd.holdsUp(copy)) continue;
      for (const seat of seats) this.#standings.set(seat, this.#standings.tiers[seat]!);
      this.#halted!.delete(crowd);
    }
  }

  /** One that has refused only this copy is hidden for the search, and any other until what it lacks has come. */
  #passOver(seat: number, copy: Copy, windowBytes: number, patience: Patience): void {
    const { queue } = copy;
    const consumer = this.consumers[seat]!;
    const { validator, pull, service } = consumer;
    if (queue.excluded.has(validator!)) return this.#standings.hide(this.#seatsBySchema.get(validator)!);
    if (!consumer.takesFrom(queue)) return this.#standings.hide({ from: seat, to: seat + 1 });
    const crowd = service.haltFor(copy);
    if (crowd !== undefined && consumer.isReadyFor(copy, windowBytes)) return this.#noteHalted(seat, crowd, patience);
    const clues = pull && service.ready ? consumer.pullers.flatMap(({ clue }) => clue ?? []) : [];
    if (clues.length > 0) (this.#wishes ??= new Wishes()).add({ seat, standing: this.#standingOf(seat), clues });
    this.#standings.demote(seat, Infinity);
  }

  #noteHalted(seat: number, crowd: Crowd, patience: Patience): void {
    const halted = (this.#halted ??= new Map<Crowd, Set<number>>());
    halted.set(crowd, (halted.get(crowd) ?? new Set<number>()).add(seat));
    this.#standings.set(seat, Infinity);
    if (--patience.left === 0) patience.endedBy = crowd;
  }
}
