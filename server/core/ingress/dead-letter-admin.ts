import { now, toSystemTime } from '../../../sdk/base/time.js';
import type { Span } from '../../../sdk/protocol/bytes.js';
import { decode } from '../../../sdk/protocol/decode.js';
import { ReflexError } from '../../../sdk/protocol/errors.js';
import type { DeadLetter, DeadLetterProfile } from '../../../sdk/protocol/types.js';
import { countValues } from '../../base/values.js';
import { boundTo, type Copy, DeadLetterInfo } from '../model/copy.js';
import { Filter } from '../model/filter.js';
import { waitingEnvelopeOf } from '../model/message.js';
import type { Runtime } from '../model/runtime.js';
import { Listing } from '../paging/listing.js';
import type { PageIn } from '../paging/page-in.js';
import type { PageOut } from '../paging/page-out.js';
import type { PagedRuns } from '../paging/runs.js';
import type { Segments } from '../persistence/segments.js';
import type { Capacity } from '../queues/capacity.js';
import { type DeadLetters, infoOf } from '../settlement/dead-letters.js';
import type { Enqueuer } from './enqueuer.js';

const MAX_LISTED_BYTES = 32 * 1024 * 1024;

interface Deps extends Runtime {
  readonly capacity: Capacity;
  readonly deadLetters: DeadLetters;
  readonly enqueuer: Enqueuer;
  readonly pageIn: PageIn;
  readonly pageOut: PageOut;
  readonly runs: PagedRuns;
  readonly segments: Segments;
}

/** Matches only the dead letters that there were when it was made, so that redriving mail which fails again ends. */
class DeadLetterFilter extends Filter {
  readonly #madeAt = now();

  override matches(copy: Copy): boolean {
    if (!(copy.state instanceof DeadLetterInfo)) return false;
    // One from the future was dated by another clock.
    const { diedAt } = copy.state;
    return (diedAt <= this.#madeAt || diedAt > now()) && super.matches(copy);
  }
}

/** What an administrator does with a namespace's dead letters, in memory and on disk. */
export class DeadLetterAdmin {
  constructor(readonly deps: Deps) {}

  /** Oldest first. */
  list(namespace: string, match: DeadLetterProfile, limit: number, withBodies: boolean): Promise<DeadLetter[]> {
    return this.#search(namespace, match, async (listing, find) => {
      const found = await listing.first(limit, () =>
        find().map((copy) => ({ copy, info: infoOf(copy), order: toSystemTime(infoOf(copy).diedAt) })),
      );
      let bytes = 0;
      const fits = ({ message }: Copy) => !withBodies || (bytes += message.size) - message.size < MAX_LISTED_BYTES;
      const listed = found.filter(({ copy }) => fits(copy));
      const letters = listed.map(({ copy, info }) => deadLetterOf(copy, info));
      const bodies = withBodies ? await this.deps.segments.read(listed.map(({ copy }) => copy.message)) : [];
      // Decoded, a body can take thirty times its bytes. The first is always listed.
      let values = 0;
      const few = (_: unknown, index: number) =>
        (values += bodies[index] ? countValues(bodies[index]) : 0) <= this.deps.limits.bodyValues || index === 0;
      const isStillDead = (_: unknown, index: number) => listed[index]!.copy.state === listed[index]!.info;
      return letters
        .filter(few)
        .map((letter, index) => ({ ...letter, body: readable(bodies[index]) }))
        .filter(isStillDead);
    });
  }

  /** Both resolve to how many. */
  purge(namespace: string, match: DeadLetterProfile): Promise<number> {
    return this.#each(namespace, match, (copy) => this.deps.deadLetters.discard(copy));
  }

  redrive(namespace: string, match: DeadLetterProfile): Promise<number> {
    return this.#each(namespace, match, (copy) => {
      const full = this.deps.capacity.refusalToRedrive(copy.message);
      if (full !== undefined)
        throw new ReflexError(full.code, `${full.message}. Redrive the rest later`, { outcome: 'unknown' });
      this.deps.enqueuer.redrive(copy);
    });
  }

  #each(namespace: string, match: DeadLetterProfile, act: (copy: Copy) => void): Promise<number> {
    return this.#search(namespace, match, async (listing, find) => {
      let count = 0;
      await listing.each(find, (copy) => {
        if (this.deps.stopped)
          throw new ReflexError('DISCONNECTED', 'the server is shutting down', { outcome: 'unknown' });
        act(copy);
        count++;
      });
      return count;
    });
  }

  async #search<T>(
    namespace: string,
    match: DeadLetterProfile,
    use: (listing: Listing, find: () => Copy[]) => Promise<T>,
  ): Promise<T> {
    const filter = new DeadLetterFilter(match);
    const listing = new Listing(this.deps, filter, () => this.deps.runs.deadIn(namespace));
    try {
      return await use(listing, () => this.deps.deadLetters.find(namespace, filter));
    } finally {
      listing.close();
    }
  }
}

function deadLetterOf(copy: Copy, { reason, diedAt, thrown }: DeadLetterInfo): Omit<DeadLetter, 'body'> {
  const { attempt: _attempt, ...envelope } = waitingEnvelopeOf(copy, copy.message.details?.headers);
  return {
    ...envelope,
    reason,
    error: thrown?.error,
    attempts: copy.attempts,
    diedAt: Math.floor(toSystemTime(diedAt)),
    service: boundTo(copy),
  };
}

/** A damaged body may be why its message is here, and must not hide the others. */
function readable(body: Span | undefined): unknown {
  try {
    return body && decode(body);
  } catch {
    return undefined;
  }
}
