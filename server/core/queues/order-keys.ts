import { canonical, isPattern } from '../../../sdk/protocol/profile.js';
import type { Copy } from '../model/copy.js';
import type { Message } from '../model/message.js';

/** The copies that share an `orderKey`: those of one message are let through, and the rest wait for their end. */
class Lock {
  /** How many copies of `message` are through. */
  through = 0;
  readonly waiting = new Set<Copy>();
  /** Kept, since finding the oldest of a churning Set anew is slow. */
  readonly waiters = this.waiting.values();

  constructor(
    readonly key: string,
    public message: Message,
  ) {}
}

/** Lets the messages with one addressee and `orderKey` into their queues one at a time. */
export class OrderKeyLocks {
  /** A key outlives its lock for a while: in a large Map, each deletion of a key slows the next search for it. */
  readonly #byKey = new Map<string, Lock | undefined>();
  readonly #byCopy = new Map<Copy, Lock>();
  #inUse = 0;

  get size(): number {
    return this.#byKey.size;
  }

  /** Whether it is the copy's turn. If not, `release` returns it when it is. */
  acquire(copy: Copy, orderKey: string): boolean {
    const key = keyOf(copy, orderKey);
    const lock = this.#byKey.get(key) ?? this.#add(key, copy.message);
    this.#byCopy.set(copy, lock);
    if (lock.message === copy.message) lock.through++;
    else lock.waiting.add(copy);
    return lock.message === copy.message;
  }

  /** The message whose end the copy waits for, if it waits. */
  blockerOf(copy: Copy): Message | undefined {
    const lock = this.#byCopy.get(copy);
    return lock?.waiting.has(copy) ? lock.message : undefined;
  }

  /** Takes a settled copy out, and returns those that now have the key. */
  release(copy: Copy): Copy[] {
    const lock = this.#byCopy.get(copy);
    this.#byCopy.delete(copy);
    if (lock === undefined || lock.waiting.delete(copy) || --lock.through > 0) return [];
    if (lock.waiting.size === 0) {
      this.#remove(lock);
      return [];
    }
    const first = lock.waiters.next().value!;
    const { message } = first;
    // A broadcast has one copy at each lock, and may have very many.
    const next = (message.route.copies === 'all' ? [first] : message.copies()).filter((one) =>
      lock.waiting.delete(one),
    );
    lock.message = message;
    lock.through = next.length;
    return next;
  }

  #add(key: string, message: Message): Lock {
    const lock = new Lock(key, message);
    this.#byKey.set(key, lock);
    this.#inUse++;
    return lock;
  }

  /** Forgets the unused keys once they outnumber those in use. */
  #remove(lock: Lock): void {
    this.#byKey.set(lock.key, undefined);
    if (this.#byKey.size <= 2 * --this.#inUse) return;
    for (const [key, other] of this.#byKey) if (other === undefined) this.#byKey.delete(key);
  }
}

/** Keys are per addressee, or a handler that awaits another service under the same key would wait for itself. */
function keyOf({ message, queue }: Copy, orderKey: string): string {
  const { namespace } = queue.address;
  // For a session it is the addressee that the sender named, and not the instance.
  const { profile } = message.details!.session === undefined ? queue.address : message.route;
  const { name } = profile;
  return JSON.stringify([namespace, orderKey, canonical(name === undefined || isPattern(name) ? profile : { name })]);
}
