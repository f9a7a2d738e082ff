import { now } from '../../../sdk/base/time.js';
import { ReflexError } from '../../../sdk/protocol/errors.js';
import { parseId } from '../../../sdk/protocol/ids.js';
import type { ClearFilter } from '../../../sdk/protocol/jobs.js';
import type { Sequencer } from '../ingress/sequencer.js';
import type { Copy } from '../model/copy.js';
import { Filter } from '../model/filter.js';
import { type Reach, reaches } from '../model/reach.js';
import type { Runtime } from '../model/runtime.js';
import { Listing } from '../paging/listing.js';
import type { PageIn } from '../paging/page-in.js';
import type { PageOut } from '../paging/page-out.js';
import type { PagedRuns } from '../paging/runs.js';
import type { Lanes } from '../persistence/lanes.js';
import type { Outcomes } from '../settlement/outcomes.js';

interface Deps extends Runtime {
  readonly lanes: Lanes;
  readonly outcomes: Outcomes;
  readonly pageIn: PageIn;
  readonly pageOut: PageOut;
  readonly runs: PagedRuns;
  readonly sequencer: Sequencer;
}

/** Matches only what waited when it was made, so that clearing ends while senders go on. */
class WaitingFilter extends Filter {
  readonly #madeAt = now();

  constructor(
    readonly reach: Reach,
    match: ClearFilter,
  ) {
    super(match);
  }

  override matches(copy: Copy): boolean {
    const { acceptedAt, route } = copy.message;
    if (!copy.waits || !reaches(this.reach, route.lane)) return false;
    // One from the future was dated by another clock.
    return (acceptedAt <= this.#madeAt || acceptedAt > now()) && super.matches(copy);
  }
}

/** `clear` and `cancel`, for mail in memory and on disk. Mail that is out of reach is taken for gone. */
export class Withdrawals {
  constructor(readonly deps: Deps) {}

  /** Resolves to whether there was anything to withdraw. `isWanted` is asked once the message is in memory. */
  byId(how: 'clear' | 'cancel', reach: Reach, id: string, isWanted = () => true): Promise<boolean> {
    const { lanes, pageIn, sequencer } = this.deps;
    const { origin, seq } = parseId(id);
    return pageIn.withMessage(id, () => {
      const lane = lanes.byOrigin.get(origin);
      return lane !== undefined && reaches(reach, lane) && isWanted() && sequencer.withdraw(how, lane, seq);
    });
  }

  /** Resolves to the number of messages. */
  async clearMatching(reach: Reach, match: ClearFilter): Promise<number> {
    const { lanes, outcomes, runs } = this.deps;
    const filter = new WaitingFilter(reach, match);
    const inMemory = () =>
      [...lanes.byOrigin.values()]
        .flatMap((lane) => (reaches(reach, lane) ? lane.messages : []))
        .flatMap((message) => message.copies().filter((copy) => filter.matches(copy)));
    const onDisk = () =>
      [...runs.byId.values()].filter(
        ({ record, marker }) => record.namespace === reach.namespace && marker && filter.isFor(marker.message.route),
      );
    const listing = new Listing(this.deps, filter, onDisk);
    let count = 0;
    try {
      await listing.each(inMemory, ({ message }) => {
        if (this.deps.stopped)
          throw new ReflexError('DISCONNECTED', 'the server is shutting down', { outcome: 'unknown' });
        outcomes.clear(message);
        count++;
      });
    } finally {
      listing.close();
    }
    return count;
  }
}
