import { setTimeout as sleep } from 'node:timers/promises';
import { MAX_TIMER_MS, now } from '../../sdk/base/time.js';
import type { Handed } from '../../sdk/protocol/operations.js';
import type { MessageProfile } from '../../sdk/protocol/types.js';
import type { Relay } from './relay.js';
import { END_WAIT, WAIT, type WaitParams } from './tunnel.js';
import type { Upstream } from './upstream.js';

/** So that a partition which refuses to wait is not asked again at once. */
const RETRY_MS = 100;

/** A `get` or a probe that one partition has yet to answer. */
interface Wait {
  readonly upstream: Upstream;
  readonly answer: Promise<Handed | null>;
  end(): void;
}

/**
 * One client's `get` calls. Each may find its message in any of several partitions, and must take only one. So it
 * waits as a `get` at one of them, and leaves a probe at each other, which is answered when a match could be taken.
 */
export class RelayedGets {
  readonly #waits = new Set<Wait>();
  #lastId = 0;

  constructor(readonly relay: Relay) {}

  async get(match: MessageProfile, timeoutMs: number): Promise<Handed | null> {
    const { cluster, connection } = this.relay;
    const { name, id } = connection.service.identity;
    let likeliest = cluster.placement.of({ name, id }, match.event ?? '');
    for (const deadline = now() + timeoutMs; ;) {
      const isLast = now() >= deadline;
      const found = await this.#takeOldest(match, isLast);
      if (found !== null || isLast || connection.service.draining) return found;
      const { handed, wokenBy } = await this.#wait(match, Math.max(0, deadline - now()), likeliest);
      if (handed !== null) return handed;
      likeliest = wokenBy;
    }
  }

  /** Has each waiting `get` look again, since the service's mail may now be in other partitions. */
  restart(): void {
    for (const wait of this.#waits) wait.end();
  }

  async #takeOldest(match: MessageProfile, isLast: boolean): Promise<Handed | null> {
    const { homes } = this.relay;
    // A listing leaves out what a reflex rejects, and only a `get` ends that mail. So the last round asks them all.
    for (const upstream of new Set([...(await oldestFirst(homes, match)), ...(isLast ? homes : [])])) {
      const handed = this.#accept(upstream, await upstream.call('get', { match }));
      if (handed !== null) return handed;
    }
    return null;
  }

  /** Until any partition answers. Only the one that has the `get` can hand a message over. */
  async #wait(match: MessageProfile, timeoutMs: number, likeliest: number) {
    const { homes } = this.relay;
    const home = homes.find(({ partition }) => partition === likeliest) ?? homes[0]!;
    const get = this.#start(home, { match, timeoutMs, isProbe: false });
    const probes = homes
      .filter((other) => other !== home)
      .map((other) => this.#start(other, { match, timeoutMs: MAX_TIMER_MS, isProbe: true }));
    const waits = [get, ...probes];
    const wokenBy = await Promise.race(waits.map(({ upstream, answer }) => answer.then(() => upstream.partition)));
    for (const wait of waits) wait.end();
    return { handed: await get.answer, wokenBy };
  }

  #start(upstream: Upstream, params: Omit<WaitParams, 'id'>): Wait {
    const { session } = upstream;
    const id = ++this.#lastId;
    const ask = async () => {
      try {
        const handed = await session?.invoke<Handed | null>(WAIT, { id, ...params });
        return this.#accept(upstream, handed ?? null);
      } catch {
        // The next round follows a partition that has moved, and reports a fault that lasts.
        if (session!.ended === undefined) await sleep(RETRY_MS);
        return null;
      }
    };
    const wait: Wait = {
      upstream,
      answer: ask().finally(() => this.#waits.delete(wait)),
      end: () => this.#waits.delete(wait) && session?.frames.begin(END_WAIT).uint(id),
    };
    this.#waits.add(wait);
    return wait;
  }

  /** If its tunnel has ended since, the partition hands the message out again. */
  #accept(upstream: Upstream, handed: Handed | null): Handed | null {
    if (handed === null || upstream.session === undefined) return null;
    return { ...handed, tag: this.relay.inFlight.add(upstream.mail.pulled(handed)).tag };
  }
}

/** The partitions that have a match, the one with the next to take first. */
async function oldestFirst(homes: Upstream[], match: MessageProfile): Promise<Upstream[]> {
  const heads = await Promise.all(
    homes.map(async (upstream) => ({ upstream, head: (await upstream.call('envelopes', { match, limit: 1 }))[0] })),
  );
  return heads
    .filter(({ head }) => head !== undefined)
    .sort((a, b) => b.head!.priority - a.head!.priority || a.head!.acceptedAt - b.head!.acceptedAt)
    .map(({ upstream }) => upstream);
}
