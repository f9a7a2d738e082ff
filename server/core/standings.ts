import { MinTree } from '../base/min-tree.js';
import type { Consumer, Service } from './service.js';

/** A linked list of the seats at which a service is on record as loaded or full. They are reset when it gains room. */
export interface Demotion {
  readonly standings: Standings;
  readonly seat: number;
  readonly next: Demotion | undefined;
}

/** The service may be able to take more than before, so each ranking is to look at it again. */
export function noteRoom(service: Service): void {
  for (let demotion = service.demotion; demotion !== undefined; demotion = demotion.next)
    demotion.standings.restore(demotion.seat);
  service.demotion = undefined;
}

/**
 * For each seat, its consumer's tier plus its load, or Infinity if it has no room. A record may be better than the
 * truth: a search corrects the lowest, and `noteRoom` resets it. A `Cohort` also takes out seats that it recalls itself.
 */
export class Standings extends MinTree {
  readonly #isDemoted: Uint8Array;

  constructor(
    readonly consumers: readonly Consumer[],
    readonly tiers: readonly number[],
    readonly onRestore?: (seat: number) => void,
  ) {
    super(tiers);
    // Or one that stays busy would keep all earlier standings from being collected.
    for (const { service } of consumers) noteRoom(service);
    this.#isDemoted = new Uint8Array(consumers.length);
  }

  demote(seat: number, standing: number): void {
    const { service } = this.consumers[seat]!;
    this.set(seat, standing);
    if (this.#isDemoted[seat] === 0) service.demotion = { standings: this, seat, next: service.demotion };
    this.#isDemoted[seat] = 1;
  }

  restore(seat: number): void {
    this.#isDemoted[seat] = 0;
    this.onRestore?.(seat);
    this.set(seat, this.tiers[seat]!);
  }
}
