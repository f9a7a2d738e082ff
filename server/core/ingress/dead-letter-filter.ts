import { fromSystemTime, now, toSystemTime } from '../../../sdk/base/time.js';
import type { DeadLetterPage } from '../../../sdk/protocol/admin.js';
import { parseId } from '../../../sdk/protocol/ids.js';
import type { DeadLetter, DeadLetterMatch } from '../../../sdk/protocol/types.js';
import { searchFor, textsOf } from '../../base/search.js';
import { sortable } from '../../store/journal.js';
import { boundTo, type Copy, DeadLetterInfo } from '../model/copy.js';
import { Filter } from '../model/filter.js';
import type { Registry } from '../registry/registry.js';
import { infoOf } from '../settlement/dead-letters.js';

/** Matches only the dead letters that there were when it was made, so that redriving mail which fails again ends. */
export class DeadLetterFilter extends Filter {
  readonly asOf: number;
  /** Once set, it matches nothing more. */
  isSpent = false;
  readonly #isSought: ReturnType<typeof searchFor>;

  constructor(
    readonly match: DeadLetterMatch,
    readonly registry: Registry,
    /** It leaves out those up to this one. */
    readonly cursor?: string,
  ) {
    super(match);
    this.asOf = Math.min(now(), fromSystemTime(match.asOf ?? Infinity));
    this.#isSought = searchFor(match.search);
  }

  override matches(copy: Copy): boolean {
    if (!(copy.state instanceof DeadLetterInfo) || this.isSpent) return false;
    const { diedAt } = copy.state;
    // One from the future was dated by another clock.
    if (diedAt > this.asOf && diedAt <= now()) return false;
    const { service, search } = this.match;
    if (service !== undefined && service !== (serviceOf(copy) ?? null)) return false;
    if (this.cursor !== undefined && cursorOf(placeOf(copy)) <= this.cursor) return false;
    return super.matches(copy) && (!search || this.#isSought(this.#textsOf(copy)));
  }

  #textsOf(copy: Copy): (string | undefined)[] {
    const { id, route } = copy.message;
    return [id, route.event, ...textsOf(route.profile), serviceNameOf(copy, this.registry)];
  }
}

type Place = Pick<DeadLetter, 'diedAt' | 'id' | 'service'>;

/** The one service that a copy of several was for. */
function serviceOf(copy: Copy): string | undefined {
  return boundTo(copy) ?? infoOf(copy).holder;
}

export function serviceNameOf(copy: Copy, { services }: Registry): string | undefined {
  const id = serviceOf(copy);
  return id === undefined ? undefined : services.get(id)?.identity.name;
}

export function placeOf(copy: Copy): Place {
  return { diedAt: Math.floor(toSystemTime(infoOf(copy).diedAt)), id: copy.message.id, service: serviceOf(copy) };
}

/** Oldest first, and the same on every server also for those that died in one millisecond. */
export function byPlace(a: Place, b: Place): number {
  return a.diedAt - b.diedAt || (cursorOf(a) < cursorOf(b) ? -1 : 1);
}

function cursorOf({ diedAt, id, service = '' }: Place): string {
  const { origin, seq } = parseId(id);
  return `${sortable(diedAt)}.${origin}.${sortable(seq)}.${service}`;
}

/** One page from parts that each have their first `limit`, and a `cursor` or one more letter if they go on. */
export function joinPages(parts: readonly DeadLetterPage[], limit: number): DeadLetterPage {
  const all = parts.flatMap(({ letters }) => letters).sort(byPlace);
  const letters = all.slice(0, limit);
  const goesOn = all.length > limit || parts.some(({ cursor }) => cursor !== undefined);
  return {
    letters,
    total: parts.reduce((sum, { total }) => sum + total, 0),
    cursor: goesOn ? cursorOf(letters.at(-1)!) : undefined,
    asOf: Math.min(...parts.map(({ asOf }) => asOf)),
  };
}
