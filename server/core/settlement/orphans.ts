import { now } from '../../../sdk/base/time.js';
import { failure } from '../../../sdk/protocol/errors.js';
import { describeProfile } from '../../../sdk/protocol/profile.js';
import type { OrphanPolicy } from '../model/address.js';
import { boundTo, type Copy } from '../model/copy.js';
import { Marker } from '../model/paged-run.js';
import type { Queue } from '../model/queue.js';
import type { Runtime } from '../model/runtime.js';
import { KEYED_RECONNECT_MS, type Service } from '../model/service.js';
import type { Outcomes } from './outcomes.js';

/** All of its mail waits for another candidate. */
export function successorPolicy({ reconnectTimeoutMs, leavesByDefault }: Service): OrphanPolicy {
  return { mail: 'successor', waitMs: reconnectTimeoutMs, clearsBroadcasts: false, isDefault: leavesByDefault };
}

const DEFAULT_POLICY: OrphanPolicy = {
  mail: 'successor',
  waitMs: KEYED_RECONNECT_MS,
  clearsBroadcasts: false,
  isDefault: true,
};

const ENDINGS_PER_REVIEW = 4096;

export const UNCLAIMED = failure('CLEARED', 'a receiver with no key went away before it had processed its copy', {
  outcome: 'unknown',
});

interface Deps extends Runtime {
  readonly outcomes: Outcomes;
  readonly pageIn: { load(marker: Marker): Promise<unknown>; afterFailure(error: unknown): Promise<void> };
}

/** Sees to it that mail which nobody is there to take still ends. */
export class Orphans {
  readonly reviews = this.deps.deadlines<Queue>((queue) => this.review(queue));

  constructor(readonly deps: Deps) {}

  /** The queue has mail that has found no room. */
  watch(queue: Queue): void {
    if (queue.connected) return;
    if (!queue.hasConsumers) queue.orphanedSince ||= now();
    if (queue.orphanedSince !== 0 || queue.address.requests > 0) this.#reviewAt(queue, 0);
  }

  /** The queue's consumers, or their connections, have changed. */
  changed(queue: Queue): void {
    queue.orphanedSince = queue.hasConsumers ? 0 : queue.orphanedSince || now();
    queue.unattendedSince = queue.connected ? 0 : queue.unattendedSince || now();
    if (queue.length > 0 && queue.unattendedSince !== 0) this.review(queue);
  }

  review(queue: Queue): void {
    const { outcomes } = this.deps;
    const { profile, event, requests } = queue.address;
    this.reviews.cancel(queue.review);
    queue.review = undefined;
    if (queue.connected || (queue.hasConsumers && requests === 0)) return;
    const nobody = queue.hasConsumers ? 'no connected service' : 'no service';
    const reason = failure('NO_ADDRESSEE', `${nobody} ${describeProfile(profile)} is left that takes this "${event}"`);
    // Settling one copy may queue the next with its `orderKey`, so this goes on until nothing more is due.
    for (let settled = true, left = ENDINGS_PER_REVIEW; settled;) {
      settled = false;
      const time = now();
      for (const copy of Array.from(queue)) {
        const resolution = copy.state === 'queued' ? this.#resolutionOf(copy, queue.orphanedSince) : Infinity;
        if (typeof resolution === 'number' && resolution > time) this.#reviewAt(queue, resolution);
        else if (copy instanceof Marker) this.#load(copy);
        else if (left-- === 0) return this.#reviewSoon(queue);
        else if (resolution === 'success') outcomes.succeed(copy, undefined);
        else if (resolution === 'clear') outcomes.drop(copy, UNCLAIMED);
        else outcomes.fail(copy, { ...reason, outcome: copy.outcome });
        settled ||= copy.state !== 'queued' && copy.message.details?.orderKey !== undefined;
      }
    }
  }

  #load(marker: Marker): void {
    const { pageIn } = this.deps;
    void pageIn
      .load(marker)
      .catch((error: unknown) => pageIn.afterFailure(error))
      .then(() => this.#reviewSoon(marker.queue));
  }

  #reviewSoon(queue: Queue): void {
    this.reviews.cancel(queue.review);
    queue.review = this.reviews.add(now(), queue);
  }

  /** How the copy ends now, or the time at which it fails. */
  #resolutionOf(copy: Copy, orphanedSince: number): 'success' | 'clear' | number {
    const { queue, message } = copy;
    const { route } = message;
    const bound = boundTo(copy) !== undefined;
    if (route.persistent && !bound) return Infinity;
    // Its session ends it if its instance does not come back.
    if (message.details?.session?.instance !== undefined && queue.hasConsumers) return Infinity;
    if (route.request) return Math.max(message.acceptedAt, queue.unattendedSince) + this.deps.limits.requestGraceMs;
    if (queue.hasConsumers) return Infinity;
    const { mail, waitMs, clearsBroadcasts, isDefault } = queue.address.orphanPolicy ?? DEFAULT_POLICY;
    // A job that has not run has no true result but a failure.
    if (bound && clearsBroadcasts && !route.submit) return 'clear';
    if (mail === 'success' && !route.submit) return 'success';
    const { name, names } = queue.address.profile;
    const isNamed = (name ?? names) !== undefined;
    const since = Math.max(orphanedSince, message.acceptedAt);
    if (isDefault && isNamed && route.stored) return since + this.deps.limits.absentMs;
    return mail === 'successor' || (mail === 'named successor' && isNamed) ? since + waitMs : 0;
  }

  #reviewAt(queue: Queue, at: number): void {
    // Later by a little, so that one pass over a long queue ends many copies.
    at = Math.max(at, now() + Math.min(queue.length / 100, 5000));
    if (at === Infinity || (queue.review !== undefined && queue.review.at <= at + 100)) return;
    this.reviews.cancel(queue.review);
    queue.review = this.reviews.add(at, queue);
  }
}
