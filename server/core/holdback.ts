import type { Copy } from './message.js';
import type { Partition } from './partition.js';
import type { Service } from './service.js';

const FIRST_RETRY_MS = 500;
const MAX_RETRY_MS = 30_000;

/**
 * Copies that a failing `choose` or `onDeliver` holds back. What the same sender sent that service afterwards waits behind
 * them, to keep its order; other senders' mail goes on.
 */
export class Holdback {
  readonly #held = new Map<string, Copy[]>();
  #timer: NodeJS.Timeout | undefined;
  #retryMs = FIRST_RETRY_MS;
  /** An async hook fails after `retry` has returned, so this is how a repeated failure is known. */
  #retried = new WeakSet<Copy>();

  constructor(readonly core: Partition) {}

  hold(copy: Copy, service: Service): void {
    if (this.holdsBehind(copy, service)) return;
    // A limited copy may yet go to any instance of the service, so none of them may get ahead of it.
    const receiver = copy.message.route.copies === 'all' ? service.id : nameOf(service);
    this.#held.set(keyOf(copy, receiver), [copy]);
    if (this.#timer === undefined && !this.#retried.has(copy)) this.#retryMs = FIRST_RETRY_MS;
    this.#timer ??= setTimeout(() => this.retry(Math.min(this.#retryMs * 2, MAX_RETRY_MS)), this.#retryMs);
  }

  holdsBehind(copy: Copy, service: Service): boolean {
    if (this.#held.size === 0) return false;
    const line = this.#held.get(keyOf(copy, service.id)) ?? this.#held.get(keyOf(copy, nameOf(service)));
    return line?.push(copy) !== undefined;
  }

  /** After a reload, and now and then in case the reflex failed for a passing reason. */
  retry(nextMs = FIRST_RETRY_MS): void {
    const copies = [...this.#held.values()].flat();
    this.stop();
    this.#held.clear();
    this.#retryMs = nextMs;
    this.#retried = new WeakSet(copies);
    this.core.dispatcher.together(() => {
      for (const copy of copies.reverse()) if (copy.state === 'aside') this.core.backlog.requeue(copy);
    });
  }

  stop(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
  }
}

function keyOf({ message }: Copy, receiver: string): string {
  return `${message.route.lane.origin} ${receiver}`;
}

function nameOf({ id, identity }: Service): string {
  return identity.name === undefined ? id : `named ${identity.name}`;
}
