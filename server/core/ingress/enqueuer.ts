import { encode } from '../../../sdk/protocol/encode.js';
import { STICKY_HEADER } from '../../../sdk/protocol/types.js';
import type { Consumer } from '../model/consumer.js';
import { boundTo, type Copy, isSeed } from '../model/copy.js';
import { headersOf, type Message } from '../model/message.js';
import type { Segments } from '../persistence/segments.js';
import type { Backlog } from '../queues/backlog.js';
import type { Capacity } from '../queues/capacity.js';
import type { CopyStates } from '../queues/copy-states.js';
import type { Addresses } from '../registry/addresses.js';
import type { Sessions } from '../sessions/sessions.js';
import type { DeadLetters } from '../settlement/dead-letters.js';
import type { Idempotency } from '../settlement/idempotency.js';
import type { Outcomes } from '../settlement/outcomes.js';
import type { Results } from '../settlement/results.js';

interface Deps {
  readonly addresses: Addresses;
  readonly backlog: Backlog;
  readonly capacity: Capacity;
  readonly copies: CopyStates;
  readonly deadLetters: DeadLetters;
  readonly idempotency: Idempotency;
  readonly outcomes: Outcomes;
  readonly results: Results;
  readonly segments: Segments;
  readonly sessions: Sessions;
}

/** Starts copies on their way: those of new mail, of seeds, and of dead letters that are redriven. */
export class Enqueuer {
  constructor(readonly deps: Deps) {}

  enter(copy: Copy): void {
    if (this.isReady(copy)) this.deps.backlog.enqueue(copy);
  }

  /** Whether a new copy may be queued now. If not, it is seen to. */
  isReady(copy: Copy): boolean {
    const { backlog, copies, sessions } = this.deps;
    const { details } = copy.message;
    if (details === undefined) return true;
    if (isSeed(copy)) {
      copies.set(copy, 'seed');
      this.copySeeds([copy], copy.queue.address.consumers);
      return false;
    }
    return (details.session === undefined || sessions.enter(copy, details.session)) && backlog.isReady(copy);
  }

  /** Gives each active consumer a copy of every seed that it has not had. */
  copySeeds(seeds: Iterable<Copy>, consumers: readonly Consumer[]): void {
    const { addresses, capacity, copies, outcomes, segments } = this.deps;
    for (const { message } of seeds) {
      const takenBy = message.details!.takenBy!;
      for (const consumer of consumers) {
        const { id, active, standby } = consumer.service;
        if (!active || standby || takenBy.has(id) || message.route.excludes(id)) continue;
        takenBy.add(id);
        message.pruneCopies();
        segments.touch(message);
        const own = addresses.ownOf(consumer);
        const full = capacity.refusalAt(own, message);
        if (full === undefined) this.enter(copies.create(message, own));
        else outcomes.fail(copies.create(message, own), full);
      }
    }
  }

  /** A dead letter goes back to its place in the queue with fresh attempts, and no time limit or session. */
  redrive(copy: Copy): void {
    const { addresses, copies, deadLetters, outcomes, results, segments } = this.deps;
    const { message } = copy;
    const { route, details } = message;
    const id = boundTo(copy);
    const { holder } = deadLetters.remove(copy);
    if (details !== undefined) {
      if (holder !== undefined) details.takenBy!.delete(holder);
      outcomes.expiries.cancel(details.expiry);
      Object.assign(details, { expiresAt: 0, retryAt: 0, refusedBy: undefined });
      if (details.sticky !== undefined) this.#leaveSession(message);
    }
    if (route.submit && !details?.part?.optional) results.forget(message);
    if (details?.step !== undefined) this.deps.idempotency.reopen(message);
    if (details?.parenthood) details.parenthood = { ...details.parenthood, run: details.parenthood.run + 1 };
    Object.assign(copy, { attempts: 0, history: 'delivered' });
    copies.move(
      copy,
      (id === undefined ? addresses.of(route) : addresses.get(route.lane.namespace, { id }, route.event)).main,
    );
    copies.set(copy, 'new');
    segments.touch(message);
    this.enter(copy);
  }

  /** So that no handler takes it for part of one. */
  #leaveSession(message: Message): void {
    const { [STICKY_HEADER]: _key, ...headers } = headersOf(message.more.headers);
    Object.assign(message.more, { sticky: undefined, session: undefined });
    this.deps.copies.setHeaders(message, encode(headers));
  }
}
