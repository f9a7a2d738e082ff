import { groupsOf } from '../base/groups.js';
import { sameItems } from '../base/same-items.js';
import { Cohort, FEW, type Patience } from './cohort.js';
import type { Crowd } from './crowd.js';
import type { Copy } from './message.js';
import type { Consumer } from './service.js';
import { noteRoom } from './standings.js';

/** Each may double the cohorts. A search that meets many of any further crowd gives up. */
const MAX_DIVIDERS = 3;

/** A cache of rankings, by their first member. Mail that opens sessions needs other room, so it is ranked apart. */
const newest = { plain: new WeakMap<Consumer, Ranking>(), opening: new WeakMap<Consumer, Ranking>() };

/** Finds the best of thousands of consumers without looking at each. */
export class Ranking {
  /** Cohort by cohort. */
  consumers: readonly Consumer[] = [];
  #cohorts: Cohort[] = [];
  /** The crowds whose members are in other cohorts than the rest. */
  #dividers: Crowd[] = [];
  /** Fewer are passed over one by one. */
  readonly #manyHalted: number;

  /** Addresses with the same consumers share one, or each would have to learn of every message of the others. */
  static of(members: readonly Consumer[], opens: boolean): Ranking {
    const known = opens ? newest.opening : newest.plain;
    const last = known.get(members[0]!);
    if (last !== undefined && sameItems(last.members, members)) return last;
    const ranking = new Ranking(members);
    known.set(members[0]!, ranking);
    return ranking;
  }

  /** Highest service priority first. */
  private constructor(readonly members: readonly Consumer[]) {
    this.#manyHalted = Math.max(FEW, Math.floor(members.length / FEW));
    this.#formCohorts();
  }

  /** The position of the first of the best from `start` on, or one past the last. Undefined if too many are halted. */
  search(start: number, copy: Copy, windowBytes: number): number | undefined {
    const patience: Patience = { left: this.#manyHalted, endedBy: undefined };
    let found = this.consumers.length;
    let best = Infinity;
    for (const cohort of this.#cohorts) {
      const standing = cohort.search(start, copy, windowBytes, patience);
      if (patience.endedBy !== undefined)
        return this.#divideBy(patience.endedBy) ? this.search(start, copy, windowBytes) : undefined;
      // The cohorts are in order, so an equal one is nearer only if the turn has passed the one before.
      if (standing < best || (standing === best && found < start && cohort.found >= start && best < Infinity)) {
        best = standing;
        found = cohort.found;
      }
    }
    return found;
  }

  /** Drops what refers to it, so that it can be collected. An address that shares it may go on using it. */
  release(): void {
    for (const known of Object.values(newest)) known.delete(this.members[0]!);
    for (const { service } of this.members) noteRoom(service);
  }

  /** Returns whether the crowd is worth cohorts of its own, and there was room for them. */
  #divideBy(crowd: Crowd): boolean {
    const others = this.#dividers.filter(({ isKept }) => isKept);
    if (!crowd.isKept || crowd.size < this.#manyHalted || others.length === MAX_DIVIDERS) return false;
    this.#dividers = [...others, crowd];
    this.#formCohorts();
    return true;
  }

  #formCohorts(): void {
    const { members } = this;
    const tiers = new Map<number, number>();
    for (const { service } of members) if (!tiers.has(service.priority)) tiers.set(service.priority, tiers.size);
    const keyOf = ({ meters, service }: Consumer) =>
      [...meters.map(({ position }) => position), ...this.#dividers.map((one) => service.crowds.includes(one))].join();
    let offset = 0;
    this.#cohorts = [];
    for (const consumers of groupsOf(members, keyOf)) {
      const crowds = this.#dividers.filter((one) => consumers[0]!.service.crowds.includes(one));
      this.#cohorts.push(new Cohort(consumers, tiers, offset, crowds));
      offset += consumers.length;
    }
    this.consumers = this.#cohorts.flatMap(({ consumers }) => consumers);
  }
}
