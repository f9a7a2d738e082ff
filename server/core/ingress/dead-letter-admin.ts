import { toSystemTime } from '../../../sdk/base/time.js';
import type { DeadLetterPage } from '../../../sdk/protocol/admin.js';
import type { Span } from '../../../sdk/protocol/bytes.js';
import { decode } from '../../../sdk/protocol/decode.js';
import { ReflexError } from '../../../sdk/protocol/errors.js';
import type { DeadLetter, DeadLetterMatch } from '../../../sdk/protocol/types.js';
import { countValues } from '../../base/values.js';
import type { Copy } from '../model/copy.js';
import { waitingEnvelopeOf } from '../model/message.js';
import type { Runtime } from '../model/runtime.js';
import { countMatches } from '../paging/count.js';
import { Listing } from '../paging/listing.js';
import type { PageIn } from '../paging/page-in.js';
import type { PageOut } from '../paging/page-out.js';
import type { PagedRuns } from '../paging/runs.js';
import type { SegmentReader } from '../persistence/segment-reader.js';
import type { Segments } from '../persistence/segments.js';
import type { Capacity } from '../queues/capacity.js';
import type { Registry } from '../registry/registry.js';
import { type DeadLetters, infoOf } from '../settlement/dead-letters.js';
import { byPlace, DeadLetterFilter, joinPages, placeOf, serviceNameOf } from './dead-letter-filter.js';
import type { Enqueuer } from './enqueuer.js';

const MAX_LISTED_BYTES = 32 * 1024 * 1024;

interface Deps extends Runtime {
  readonly capacity: Capacity;
  readonly deadLetters: DeadLetters;
  readonly enqueuer: Enqueuer;
  readonly pageIn: PageIn;
  readonly pageOut: PageOut;
  readonly reader: SegmentReader;
  readonly registry: Registry;
  readonly runs: PagedRuns;
  readonly segments: Segments;
}

/** What an administrator does with a namespace's dead letters, in memory and on disk. */
export class DeadLetterAdmin {
  constructor(readonly deps: Deps) {}

  /** Oldest first. */
  list(namespace: string, match: DeadLetterMatch, limit: number, withBodies: boolean): Promise<DeadLetter[]> {
    return this.#search(namespace, new DeadLetterFilter(match, this.deps.registry), async (listing, find) => {
      const found = await listing.first(limit, () =>
        find().map((copy) => ({ copy, info: infoOf(copy), order: toSystemTime(infoOf(copy).diedAt) })),
      );
      let bytes = 0;
      const fits = ({ message }: Copy) => !withBodies || (bytes += message.size) - message.size < MAX_LISTED_BYTES;
      const listed = found.filter(({ copy, info }) => copy.state === info && fits(copy));
      const letters = listed.map(({ copy }) => this.#describe(copy));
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

  async page(namespace: string, match: DeadLetterMatch, limit: number, cursor?: string): Promise<DeadLetterPage> {
    const { registry } = this.deps;
    const all = new DeadLetterFilter(match, registry);
    const asOf = toSystemTime(all.asOf);
    const total = await this.#count(namespace, all);
    const rest = new DeadLetterFilter({ ...match, asOf }, registry, cursor);
    const found = await this.#search(namespace, rest, (listing, find) =>
      listing.first(limit + 1, () =>
        find()
          .map((copy) => ({ copy, ...placeOf(copy) }))
          .sort(byPlace)
          .slice(0, limit + 1)
          // The end of its millisecond, so that the pages on disk which begin in it are searched too.
          .map(({ copy, diedAt }) => ({ copy, letter: this.#describe(copy), order: diedAt + 1 })),
      ),
    );
    return joinPages([{ letters: found.map(({ letter }) => letter), total, asOf }], limit);
  }

  /** How many the namespace has, without reading the disk. */
  size(namespace: string): number {
    const { deadLetters, registry, runs } = this.deps;
    const inMemory = deadLetters.find(namespace, new DeadLetterFilter({}, registry)).length;
    return runs.deadIn(namespace).reduce((sum, { record }) => sum + record.copies, inMemory);
  }

  /** Both resolve to how many. */
  purge(namespace: string, match: DeadLetterMatch): Promise<number> {
    return this.#each(namespace, match, (copy) => this.deps.deadLetters.discard(copy));
  }

  redrive(namespace: string, match: DeadLetterMatch): Promise<number> {
    return this.#each(namespace, match, (copy) => {
      const full = this.deps.capacity.refusalToRedrive(copy.message);
      if (full !== undefined)
        throw new ReflexError(full.code, `${full.message}. Redrive the rest later`, { outcome: 'unknown' });
      this.deps.enqueuer.redrive(copy);
    });
  }

  async #count(namespace: string, filter: DeadLetterFilter): Promise<number> {
    if (Object.values(filter.match).every((value) => value === undefined || value === '')) return this.size(namespace);
    const { deadLetters, runs } = this.deps;
    return countMatches(this.deps, runs.deadIn(namespace), filter, () => deadLetters.find(namespace, filter));
  }

  #each(namespace: string, match: DeadLetterMatch, act: (copy: Copy) => void): Promise<number> {
    const filter = new DeadLetterFilter(match, this.deps.registry);
    return this.#search(namespace, filter, async (listing, find) => {
      let count = 0;
      await listing.each(find, (copy) => {
        if (this.deps.stopped)
          throw new ReflexError('DISCONNECTED', 'the server is shutting down', { outcome: 'unknown' });
        act(copy);
        count++;
        // Limited copies that no service had taken differ in nothing, and only one of them is meant.
        filter.isSpent = filter.id !== undefined && match.service === null;
      });
      return count;
    });
  }

  async #search<T>(
    namespace: string,
    filter: DeadLetterFilter,
    use: (listing: Listing, find: () => Copy[]) => Promise<T>,
  ): Promise<T> {
    const listing = new Listing(this.deps, filter, () => this.deps.runs.deadIn(namespace));
    try {
      return await use(listing, () => this.deps.deadLetters.find(namespace, filter));
    } finally {
      listing.close();
    }
  }

  #describe(copy: Copy): Omit<DeadLetter, 'body'> {
    const { reason, thrown } = infoOf(copy);
    const { attempt: _attempt, ...envelope } = waitingEnvelopeOf(copy, copy.message.details?.headers);
    return {
      ...envelope,
      reason,
      error: thrown?.error,
      attempts: copy.attempts,
      ...placeOf(copy),
      serviceName: serviceNameOf(copy, this.deps.registry),
    };
  }
}

/** A damaged body may be why its message is here, and must not hide the others. */
function readable(body: Span | undefined): unknown {
  try {
    return body && decode(body);
  } catch {
    return undefined;
  }
}
