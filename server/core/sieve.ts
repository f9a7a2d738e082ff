import type { Crowd } from './crowd.js';
import type { Copy } from './message.js';
import type { Consumer, Service } from './service.js';

const FIRST_BIT = 2 ** 31;

/** Finds those of many consumers that no crowd halts. It has a bit for each, and so rules them out 32 at a time. */
export class Sieve {
  readonly #positions: Map<Service, number>;
  readonly #all: Int32Array;
  readonly #left: Int32Array;
  readonly #bitsByCrowd = new WeakMap<Crowd, Int32Array>();

  constructor(readonly consumers: readonly Consumer[]) {
    this.#positions = new Map(consumers.map(({ service }, position) => [service, position]));
    this.#all = this.#bitsOf(consumers);
    this.#left = this.#all.slice();
  }

  /** Their positions, in order. */
  unhalted(copy: Copy): number[] {
    const found: number[] = [];
    const left = this.#left;
    left.set(this.#all);
    for (let word = 0; word < left.length; word++) {
      while (left[word] !== 0) {
        const bit = Math.clz32(left[word]!);
        left[word]! ^= FIRST_BIT >>> bit;
        const crowd = this.consumers[32 * word + bit]!.service.haltFor(copy);
        if (crowd === undefined) found.push(32 * word + bit);
        else if (crowd.size > left.length) this.#ruleOut(crowd, word);
      }
    }
    return found;
  }

  #ruleOut(crowd: Crowd, firstWord: number): void {
    let bits = this.#bitsByCrowd.get(crowd);
    if (bits === undefined) this.#bitsByCrowd.set(crowd, (bits = this.#bitsOf(crowd.members ?? [])));
    for (let word = firstWord; word < bits.length; word++) this.#left[word]! &= ~bits[word]!;
  }

  #bitsOf(some: readonly Consumer[]): Int32Array {
    const bits = new Int32Array(Math.ceil(this.consumers.length / 32));
    for (const { service } of some) {
      const position = this.#positions.get(service);
      if (position !== undefined) bits[position >> 5]! |= FIRST_BIT >>> (position & 31);
    }
    return bits;
  }
}
