import { MinTree } from '../base/min-tree.js';
import { sameItems } from '../base/same-items.js';
import type { Copy } from './message.js';
import type { Consumer, Service } from './service.js';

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

/** A cache of rankings, by their first member. Mail that opens sessions needs other room, so it is ranked apart. */
const newest = { plain: new WeakMap<Consumer, Ranking>(), opening: new WeakMap<Consumer, Ranking>() };

/**
 * Finds the best of thousands of consumers without looking at each. A consumer's recorded standing is never worse
 * than its true one: it is corrected when it is the best on record, and reset by `noteRoom`.
 */
export class Ranking {
  /** Cohort by cohort. */
  readonly consumers: readonly Consumer[];
  readonly #cohorts: Cohort[] = [];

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
    const tiers = new Map<number, number>();
    const byKind = new Map<string, Consumer[]>();
    for (const consumer of members) {
      const { meters, validator, service } = consumer;
      const kind = `${validator?.serial} ${meters.map(({ position }) => position).join()}`;
      if (!tiers.has(service.priority)) tiers.set(service.priority, tiers.size);
      if (byKind.get(kind)?.push(consumer) === undefined) byKind.set(kind, [consumer]);
    }
    let offset = 0;
    for (const consumers of byKind.values()) {
      const ownTiers = consumers.map(({ service }) => tiers.get(service.priority)!);
      this.#cohorts.push(new Cohort(consumers, ownTiers, offset));
      offset += consumers.length;
    }
    this.consumers = [...byKind.values()].flat();
  }

  /** The position of the first of the best from `start` on, or one past the last. */
  search(start: number, copy: Copy, windowBytes: number): number {
    const { length } = this.consumers;
    let found = length;
    let best = Infinity;
    for (const cohort of this.#cohorts) {
      const standing = cohort.search(start, copy, windowBytes);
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
}

/** The consumers with one schema and one set of quotas, so that a refusal or a full quota rules them all out at once. */
class Cohort {
  /** The position in the ranking at which the last search ended. */
  found = 0;
  /** For each seat, its priority's tier plus its load; or Infinity if it has no room. */
  readonly #standings: MinTree;

  constructor(
    readonly consumers: readonly Consumer[],
    readonly tiers: readonly number[],
    readonly offset: number,
  ) {
    this.#standings = new MinTree(tiers);
  }

  restore(seat: number): void {
    this.#standings.set(seat, this.tiers[seat]!);
  }

  /** The standing of its best, or Infinity. */
  search(start: number, copy: Copy, windowBytes: number): number {
    const { validator, meters } = this.consumers[0]!;
    const { excluded, address } = copy.queue;
    if (excluded.has(validator!)) return Infinity;
    for (const meter of meters) if (!meter.admits(address)) return Infinity;
    const standings = this.#standings;
    const firstSeat = start > this.offset && start < this.offset + this.consumers.length ? start - this.offset : 0;
    /** Those that have refused only this copy, and get their standing back after the search. */
    let passed: [seat: number, standing: number][] | undefined;
    let recorded;
    while ((recorded = standings.lowest) < Infinity) {
      const seat = standings.lowestFrom(firstSeat);
      const consumer = this.consumers[seat]!;
      const { service } = consumer;
      const standing = consumer.canTake(copy, windowBytes) ? this.tiers[seat]! + consumer.load : Infinity;
      this.found = this.offset + seat;
      if (standing <= recorded) break;
      standings.set(seat, standing);
      const isChoosy = !consumer.takesFrom(copy.queue) || (consumer.pull && service.pullers.length > 0);
      if (standing === Infinity && isChoosy) (passed ??= []).push([seat, recorded]);
      else if (recorded === this.tiers[seat]) service.demotion = { cohort: this, seat, next: service.demotion };
    }
    if (passed !== undefined) for (const [seat, standing] of passed) standings.set(seat, standing);
    return recorded;
  }
}
