import { canonical, isPattern } from '../../sdk/protocol/profile.js';
import type { Copy, Message } from './message.js';

/** The copies that share an `orderKey`: those of one message are let through, and the rest wait for their end. */
class Gate {
  /** How many copies of `message` are through. */
  through = 0;
  readonly waiting = new Set<Copy>();
  /** Kept, since finding the oldest of a churning Set anew is slow. */
  readonly turns = this.waiting.values();

  constructor(
    readonly key: string,
    public message: Message,
  ) {}
}

/** Lets the messages with one addressee and `orderKey` into their queues one at a time. */
export class Gates {
  /** A key outlives its gate for a while: in a large Map, each deletion of a key slows the next search for it. */
  readonly #byKey = new Map<string, Gate | undefined>();
  readonly #byCopy = new Map<Copy, Gate>();
  #inUse = 0;

  get size(): number {
    return this.#byKey.size;
  }

  /** Whether it is the copy's turn. If not, `leave` returns it when it is. */
  enter(copy: Copy, orderKey: string): boolean {
    const key = keyOf(copy, orderKey);
    const gate = this.#byKey.get(key) ?? this.#add(key, copy.message);
    this.#byCopy.set(copy, gate);
    if (gate.message === copy.message) gate.through++;
    else gate.waiting.add(copy);
    return gate.message === copy.message;
  }

  /** The message whose end the copy waits for, if it is not the copy's turn. */
  blockerOf(copy: Copy): Message | undefined {
    const gate = this.#byCopy.get(copy);
    return gate?.waiting.has(copy) ? gate.message : undefined;
  }

  /** Takes a settled copy out, and returns those whose turn it now is. */
  leave(copy: Copy): Copy[] {
    const gate = this.#byCopy.get(copy);
    this.#byCopy.delete(copy);
    if (gate === undefined || gate.waiting.delete(copy) || --gate.through > 0) return [];
    if (gate.waiting.size === 0) {
      this.#remove(gate);
      return [];
    }
    const first = gate.turns.next().value!;
    const { message } = first;
    // A broadcast has one copy at each gate, and may have very many.
    const next = (message.route.copies === 'all' ? [first] : message.copies()).filter((one) =>
      gate.waiting.delete(one),
    );
    gate.message = message;
    gate.through = next.length;
    return next;
  }

  #add(key: string, message: Message): Gate {
    const gate = new Gate(key, message);
    this.#byKey.set(key, gate);
    this.#inUse++;
    return gate;
  }

  /** Forgets the unused keys once they outnumber those in use. */
  #remove(gate: Gate): void {
    this.#byKey.set(gate.key, undefined);
    if (this.#byKey.size <= 2 * --this.#inUse) return;
    for (const [key, other] of this.#byKey) if (other === undefined) this.#byKey.delete(key);
  }
}

/** Keys are per addressee, or a handler that awaits another service under the same key would wait for itself. */
function keyOf({ queue }: Copy, orderKey: string): string {
  const { namespace, profile } = queue.address;
  const { name } = profile;
  return JSON.stringify([namespace, orderKey, canonical(name === undefined || isPattern(name) ? profile : { name })]);
}
