import { now } from '../../sdk/base/time.js';
import { failure } from '../../sdk/protocol/errors.js';
import { describeProfile } from '../../sdk/protocol/profile.js';
import type { Copy } from './message.js';
import type { Partition } from './partition.js';
import type { Queue } from './queue.js';
import { boundTo } from './records.js';
import { KEYED_RECONNECT_MS, type Service } from './service.js';

/** What a service that stops being a candidate leaves for the mail that nobody else can take. */
export interface Will {
  /** `successor`: all of it waits for another candidate. `named successor`: only what was addressed by name. */
  mail: 'success' | 'failure' | 'successor' | 'named successor';
  waitMs: number;
  /** Whether its copies of broadcasts are simply cleared, as for a closed tab. */
  clearsBroadcasts: boolean;
  /** It chose no mode or time, so stored mail to a name waits `limits.absentMs`. */
  isDefault: boolean;
}

/** All of its mail waits for another candidate. */
export function successorWill({ reconnectTimeoutMs, leavesByDefault }: Service): Will {
  return { mail: 'successor', waitMs: reconnectTimeoutMs, clearsBroadcasts: false, isDefault: leavesByDefault };
}

const PATIENT: Will = { mail: 'successor', waitMs: KEYED_RECONNECT_MS, clearsBroadcasts: false, isDefault: true };

const UNCLAIMED = failure('CLEARED', 'a receiver with no key went away before it had processed its copy', {
  outcome: 'unknown',
});

/** Sees to it that mail which nobody is there to take still ends. */
export class Orphans {
  readonly reviews = this.core.deadlines<Queue>((queue) => this.review(queue));

  constructor(readonly core: Partition) {}

  /** `copy` has been queued and found no room. */
  watch(queue: Queue, copy: Copy): void {
    if (!queue.hasConsumers) {
      const fate = this.#fateOf(copy, (queue.orphanedSince ||= now()));
      this.#reviewAt(queue, typeof fate === 'number' ? fate : 0);
    } else if (copy.message.route.request && !queue.connected) {
      this.#reviewAt(queue, copy.message.acceptedAt + this.core.limits.requestGraceMs);
    }
  }

  /** The queue's consumers, or their connections, have changed. */
  changed(queue: Queue): void {
    queue.orphanedSince = queue.hasConsumers ? 0 : queue.orphanedSince || now();
    queue.unattendedSince = queue.connected ? 0 : queue.unattendedSince || now();
    if (queue.length > 0 && queue.unattendedSince !== 0) this.review(queue);
  }

  review(queue: Queue): void {
    const { outcomes, dispatcher } = this.core;
    const { profile, event, requests } = queue.address;
    this.reviews.cancel(queue.review);
    queue.review = undefined;
    if (queue.connected || (queue.hasConsumers && requests === 0)) return;
    const nobody = queue.hasConsumers ? 'no connected service' : 'no service';
    const reason = failure('NO_ADDRESSEE', `${nobody} ${describeProfile(profile)} is left that takes this "${event}"`);
    dispatcher.together(() => {
      // Settling one copy may queue the next with its `orderKey`, so this goes on until nothing more is due.
      for (let settled = true; settled;) {
        settled = false;
        const time = now();
        for (const copy of Array.from(queue)) {
          const fate = copy.state === 'queued' ? this.#fateOf(copy, queue.orphanedSince) : Infinity;
          if (typeof fate === 'number' && fate > time) this.#reviewAt(queue, fate);
          else if (fate === 'success') outcomes.succeed(copy, undefined);
          else if (fate === 'clear') outcomes.drop(copy, UNCLAIMED);
          else outcomes.fail(copy, copy.history === 'fresh' ? reason : { ...reason, outcome: 'unknown' });
          settled ||= copy.state !== 'queued' && copy.message.details?.orderKey !== undefined;
        }
      }
    });
  }

  /** How the copy ends now, or the time at which it fails. */
  #fateOf(copy: Copy, orphanedSince: number): 'success' | 'clear' | number {
    const { queue, message } = copy;
    const { route } = message;
    const bound = boundTo(copy) !== undefined;
    if (route.persistent && !bound) return Infinity;
    // Its session ends it if its instance does not come back.
    if (message.details?.session?.instance !== undefined && queue.hasConsumers) return Infinity;
    if (route.request) return Math.max(message.acceptedAt, queue.unattendedSince) + this.core.limits.requestGraceMs;
    if (queue.hasConsumers) return Infinity;
    const { mail, waitMs, clearsBroadcasts, isDefault } = queue.address.will ?? PATIENT;
    // A job that has not run has no true result but a failure.
    if (bound && clearsBroadcasts && !route.submit) return 'clear';
    if (mail === 'success' && !route.submit) return 'success';
    const { name, names } = queue.address.profile;
    const isNamed = (name ?? names) !== undefined;
    const since = Math.max(orphanedSince, message.acceptedAt);
    if (isDefault && isNamed && route.stored) return since + this.core.limits.absentMs;
    return mail === 'successor' || (mail === 'named successor' && isNamed) ? since + waitMs : 0;
  }

  #reviewAt(queue: Queue, at: number): void {
    // Later by a little, so that one pass over a long queue ends many copies.
    if (at === Infinity || (queue.review !== undefined && queue.review.at <= at + 100)) return;
    this.reviews.cancel(queue.review);
    queue.review = this.reviews.add(Math.max(at, now() + Math.min(queue.length / 100, 5000)), queue);
  }
}
