import { Catalog, type Test } from './catalog.js';
import type { Clue } from './clues.js';
import type { Copy } from './message.js';
import type { Queue } from './queue.js';

/** Up to this many copies, or queues, are quicker to look through than to catalogue. */
export const SHORT = 16;
/** Each is kept up until its queues are empty, and clients may search by any number of kinds. */
const MAX_KINDS = 8;

/** A catalog for each kind of clue that one queue, or several together, have been searched by. */
export class Catalogs {
  /** Those that are not empty. */
  readonly #queues = new Set<Queue>();
  /** Like `#narrow`, it has the latest used last. */
  readonly #byKind = new Map<string, Catalog>();
  /** For single filters that their kind has served badly. Apart, or they and that kind would evict each other. */
  readonly #narrow = new Map<string, Catalog>();
  /** The catalogs of both maps, which each change of a queue must reach. */
  #all: Catalog[] = [];

  include(queue: Queue): void {
    this.#queues.add(queue);
    for (const catalog of this.#all) catalog.include(queue);
  }

  /** The copy has just taken its place in its queue. */
  inserted(copy: Copy): void {
    if (copy.queue.length === 1) this.#queues.add(copy.queue);
    for (const catalog of this.#all) catalog.inserted(copy);
  }

  /** The copy is about to leave its queue. */
  removing(copy: Copy): void {
    if (copy.queue.length === 1) this.#queues.delete(copy.queue);
    if (this.#queues.size === 0 && this.#all.length > 0) this.#forget();
    for (const catalog of this.#all) catalog.removing(copy);
  }

  /** Whether it can be searched by the clue without forgetting another kind. */
  hasRoomFor(clue: Clue): boolean {
    return this.#byKind.size < MAX_KINDS || this.#byKind.has(this.#formOf(clue).kind);
  }

  find(clue: Clue, matches: Test, from: number, endsAt?: Test): Copy | undefined {
    const form = this.#formOf(clue);
    return this.#catalogFor(form, this.#byKind).find(form.key, matches, from, endsAt);
  }

  /** Like `find`, but a filter that is tried on much mail in vain gets a catalog of its own for the next time. */
  findNarrowly(clue: Clue, matches: Test, from: number): Copy | undefined {
    const { narrower } = clue;
    if (narrower === undefined) return this.find(clue, matches, from);
    if (this.#narrow.has(narrower.kind))
      return this.#catalogFor(narrower, this.#narrow).find(narrower.key, matches, from);
    let tried = 0;
    const found = this.find(clue, (copy) => ++tried > 0 && matches(copy), from);
    if (tried > SHORT) this.#catalogFor(narrower, this.#narrow);
    return found;
  }

  /** Kinds that can do with a broader one take only half of the places, or they would keep evicting each other. */
  #formOf(clue: Clue): Clue {
    return this.#byKind.size < MAX_KINDS / 2 || this.#byKind.has(clue.kind) ? clue : (clue.broader ?? clue);
  }

  #catalogFor({ kind, keyOf }: Clue, shelf: Map<string, Catalog>): Catalog {
    const known = shelf.get(kind);
    const catalog = known ?? new Catalog(keyOf, this.#queues);
    shelf.delete(kind);
    if (shelf.size === MAX_KINDS) shelf.delete(shelf.keys().next().value!);
    shelf.set(kind, catalog);
    if (known === undefined) this.#all = [...this.#byKind.values(), ...this.#narrow.values()];
    return catalog;
  }

  #forget(): void {
    this.#byKind.clear();
    this.#narrow.clear();
    this.#all = [];
  }
}
