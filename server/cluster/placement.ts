import { createHash } from 'node:crypto';
import { isPattern, type ProfileFields } from '../../sdk/protocol/profile.js';
import type { Declaration } from '../../sdk/protocol/types.js';
import { matchesAny, patternsOf } from '../config/match.js';
import type { Message } from '../core/model/message.js';
import type { Quota } from '../core/model/quota.js';

/** Every service is registered here as well, so it can take any mail that has no one home. */
export const COMMON = 0;

/** Part of the disk format: stored mail is where this puts it. */
function hash(text: string, partitions: number): number {
  return createHash('sha256').update(text).digest().readUInt32BE() % partitions;
}

/** Which partition has which mail. */
export class Placement {
  /** The quotas over more than one name, which can be counted exactly only where all their mail is. */
  readonly #spanning: readonly Quota[];

  constructor(
    readonly partitions: number,
    quotas: readonly Quota[] = [],
  ) {
    this.#spanning = quotas.filter(({ match }) => {
      const names = patternsOf(match?.service);
      return names.length > 1 || isPattern(names[0]);
    });
  }

  /** `keyed`: the mail has an `orderKey` or `sticky` key, which ties it to mail of other events. */
  of({ name }: ProfileFields, event: string, keyed = false): number {
    const named = name !== undefined && !isPattern(name);
    const spanned = this.#spanning.some(({ match }) =>
      named ? matchesAny(match?.service, name) : matchesAny(match?.event, event),
    );
    return spanned || (keyed && !named) ? COMMON : hash(named ? name : event, this.partitions);
  }

  ofRoom(room: string): number {
    return hash(room, this.partitions);
  }

  ofMessage({ route, details }: Message): number {
    if (route.room !== undefined) return this.ofRoom(route.room);
    return this.of(route.profile, route.event, (details?.orderKey ?? details?.sticky) !== undefined);
  }

  /** Every partition that may have mail for a service, whatever the quotas. If any may, the common one is first. */
  homesOf({ name, key, events = {} }: Pick<Declaration, 'name' | 'key'> & { events?: object }): number[] {
    const names = Object.keys(events);
    if (name === undefined && key === undefined && names.length === 0) return [];
    const others = names.length === 0 ? [] : [name ?? [], names].flat().map((text) => hash(text, this.partitions));
    return [...new Set([COMMON, ...others])];
  }
}
