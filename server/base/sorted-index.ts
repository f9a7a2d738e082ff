import { countLeading } from '../../sdk/base/search.js';

const MAX_PAGE_LENGTH = 256;

interface Page<T> {
  readonly keys: number[];
  readonly items: T[];
}

/** Items by key, each key's in their order. It takes two words for an item, where a map of lists would take dozens. */
export class SortedIndex<T> {
  /** All of it is one sorted row, cut into pages so that a change moves little. Only a sole page may be empty. */
  readonly #pages: Page<T>[] = [{ keys: [], items: [] }];

  /** An item's order must not change while it is here. */
  constructor(readonly orderOf: (item: T) => number) {}

  /** Behind its equals. */
  add(key: number, item: T): void {
    const order = this.orderOf(item);
    const [page, at] = this.#seek(key, (other) => this.orderOf(other) <= order);
    const { keys, items } = this.#pages[page]!;
    keys.splice(at, 0, key);
    items.splice(at, 0, item);
    if (keys.length < MAX_PAGE_LENGTH) return;
    const half = MAX_PAGE_LENGTH / 2;
    this.#pages.splice(page + 1, 0, { keys: keys.splice(half), items: items.splice(half) });
  }

  delete(key: number, item: T): void {
    const order = this.orderOf(item);
    for (const [page, at] of this.#placesFrom(key, order)) {
      const { keys, items } = this.#pages[page]!;
      if (items[at] !== item) continue;
      keys.splice(at, 1);
      items.splice(at, 1);
      if (keys.length === 0 && this.#pages.length > 1) this.#pages.splice(page, 1);
      return;
    }
  }

  /** The first of the key's items that passes the test, from an order on. */
  find(key: number, passes: (item: T) => boolean, fromOrder = -Infinity): T | undefined {
    for (const [page, at] of this.#placesFrom(key, fromOrder)) {
      const item = this.#pages[page]!.items[at]!;
      if (passes(item)) return item;
    }
    return undefined;
  }

  *#placesFrom(key: number, order: number): Generator<[page: number, at: number]> {
    let [page, at] = this.#seek(key, (other) => this.orderOf(other) < order);
    while (this.#pages[page]?.keys[at] === key) {
      yield [page, at];
      if (++at === this.#pages[page]!.keys.length) [page, at] = [page + 1, 0];
    }
  }

  /** The first place that has neither a lower key nor an earlier item of this one. */
  #seek(key: number, isEarlier: (item: T) => boolean): [page: number, at: number] {
    const pages = this.#pages;
    const isBefore = ({ keys, items }: Page<T>, at: number) =>
      keys[at] === key ? isEarlier(items[at]!) : keys[at]! < key;
    const page = countLeading(pages.length - 1, (one) => isBefore(pages[one]!, pages[one]!.keys.length - 1));
    return [page, countLeading(pages[page]!.keys.length, (at) => isBefore(pages[page]!, at))];
  }
}
