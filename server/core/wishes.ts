import { SortedIndex } from '../base/sorted-index.js';
import type { Clue } from './clues.js';
import type { Copy } from './message.js';

/** A seat in a ranking, whose consumer waits in `get` only for mail that has one of these clues. */
export interface Wish {
  readonly seat: number;
  readonly standing: number;
  readonly clues: readonly Clue[];
}

/** Finds the seats that may want a copy, without asking each. */
export class Wishes {
  readonly #bySeat = new Map<number, Wish>();
  readonly #byKey = new SortedIndex<Wish>(({ standing }) => standing);
  /** Of the clues. Mostly there is one. */
  readonly #kinds = new Map<string, { keyOf: Clue['keyOf']; clues: number }>();

  /** In place of any that its seat has. */
  add(wish: Wish): void {
    this.delete(wish.seat);
    this.#bySeat.set(wish.seat, wish);
    for (const { kind, key, keyOf } of wish.clues) {
      this.#byKey.add(key, wish);
      const known = this.#kinds.get(kind);
      if (known === undefined) this.#kinds.set(kind, { keyOf, clues: 1 });
      else known.clues++;
    }
  }

  delete(seat: number): void {
    const wish = this.#bySeat.get(seat);
    if (wish === undefined) return;
    this.#bySeat.delete(seat);
    for (const { kind, key } of wish.clues) {
      this.#byKey.delete(key, wish);
      if (--this.#kinds.get(kind)!.clues === 0) this.#kinds.delete(kind);
    }
  }

  /** For each kind of clue, takes out the wishes that the copy fits, best and oldest first, until one suffices. */
  takeFor(copy: Copy, suffices: (wish: Wish) => boolean): void {
    for (const { keyOf } of this.#kinds.values()) {
      const key = keyOf(copy);
      const fits = ({ key: own, narrower }: Clue) => own === key && narrower?.keyOf(copy) === narrower?.key;
      for (let wish; key !== undefined && (wish = this.#byKey.find(key, ({ clues }) => clues.some(fits)));) {
        this.delete(wish.seat);
        if (suffices(wish)) break;
      }
    }
  }
}
