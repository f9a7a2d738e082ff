import type { Copy } from './message.js';
import type { Partition } from './partition.js';
import type { Service } from './service.js';

const FIRST_RETRY_MS = 500;
const MAX_RETRY_MS = 30_000;

/**
 * Copies that a failing `onDeliver` holds back. What the same sender sent that service afterwards waits behind
 * them, to keep its order; other senders' mail goes on.
 */
export class Holdback {
  readonly #held = new Map<string, Copy[]>();
  #timer: NodeJS.Timeout | undefined;
  #retryMs = FIRST_RETRY_MS;

  constructor(readonly core: Partition) {}

  hold(copy: Copy, service: Service): void {
    this.#held.set(keyOf(copy, service), [copy]);
    this.#timer ??= setTimeout(() => this.retry(Math.min(this.#retryMs * 2, MAX_RETRY_MS)), this.#retryMs);
  }

  holdsBehind(copy: Copy, service: Service): boolean {
    return this.#held.size > 0 && this.#held.get(keyOf(copy, service))?.push(copy) !== undefined;
  }

  /** After a reload, and now and then in case the reflex failed for a passing reason. */
  retry(nextMs = FIRST_RETRY_MS): void {
    const copies = [...this.#held.values()].flat();
    this.stop();
    this.#held.clear();
    this.#retryMs = nextMs;
    this.core.dispatcher.together(() => {
      for (const copy of copies.reverse()) if (copy.state === 'aside') this.core.backlog.requeue(copy);
    });
    if (this.#held.size === 0) this.#retryMs = FIRST_RETRY_MS;
  }

  stop(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
  }
}

function keyOf({ message }: Copy, service: Service): string {
  return `${message.route.lane.origin} ${service.id}`;
}
