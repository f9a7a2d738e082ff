import { backoffMs } from '../../../sdk/base/backoff.js';
import type { Deadline, Deadlines } from '../../../sdk/base/deadlines.js';
import { now } from '../../../sdk/base/time.js';
import type { Copy } from '../model/copy.js';
import type { Runtime } from '../model/runtime.js';
import type { Service } from '../model/service.js';
import type { Backlog } from '../queues/backlog.js';
import type { CopyStates } from '../queues/copy-states.js';

const FIRST_RETRY_MS = 500;
const MAX_RETRY_MS = 30_000;

interface Deps extends Runtime {
  readonly backlog: Backlog;
  readonly copies: CopyStates;
}

/**
 * Copies that a failing `choose` or `onDeliver` holds back. What the same sender sent that service afterwards waits behind
 * them, to keep its order; other senders' mail goes on.
 */
export class HookRetries {
  /** By sender and receiver. */
  readonly #held = new Map<string, Copy[]>();
  readonly #timers: Deadlines<void>;
  #timer: Deadline<void> | undefined;
  #round = 0;
  /** An async hook fails after `retry` has returned, so this is how a repeated failure is known. */
  #retried = new WeakSet<Copy>();

  constructor(readonly deps: Deps) {
    this.#timers = deps.deadlines(() => this.retry(this.#round + 1));
  }

  hold(copy: Copy, service: Service): void {
    if (this.holdsBehind(copy, service)) return;
    // A limited copy may yet go to any instance of the service, so none of them may get ahead of it.
    const receiver = copy.message.route.copies === 'all' ? service.id : nameOf(service);
    this.#held.set(keyOf(copy, receiver), []);
    this.holdsBehind(copy, service);
    if (this.#timer === undefined && !this.#retried.has(copy)) this.#round = 0;
    this.#timer ??= this.#timers.add(now() + backoffMs(this.#round, FIRST_RETRY_MS, MAX_RETRY_MS));
  }

  /** Holds the copy back if earlier mail is, and returns whether it did. */
  holdsBehind(copy: Copy, service: Service): boolean {
    if (this.#held.size === 0) return false;
    const line = this.#held.get(keyOf(copy, service.id)) ?? this.#held.get(keyOf(copy, nameOf(service)));
    if (line === undefined) return false;
    line.push(copy);
    this.deps.copies.set(copy, 'hookFailed');
    return true;
  }

  /** After a reload, and now and then in case the reflex failed for a passing reason. */
  retry(round = 0): void {
    const copies = [...this.#held.values()].flat();
    this.#timers.cancel(this.#timer);
    this.#timer = undefined;
    this.#held.clear();
    this.#round = round;
    this.#retried = new WeakSet(copies);
    for (const copy of copies) if (copy.state === 'hookFailed') this.deps.backlog.enqueue(copy);
  }
}

function keyOf({ message }: Copy, receiver: string): string {
  return `${message.route.lane.origin} ${receiver}`;
}

function nameOf({ id, identity }: Service): string {
  return identity.name === undefined ? id : `named ${identity.name}`;
}
