import { Catalog } from './catalog.js';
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
  /** The latest used last. */
  readonly #byKind = new Map<string, Catalog>();

  /** Shared ones do not make room, or one service's searches could pass another's backlog again and again. */
  constructor(readonly areShared: boolean) {}

  include(queue: Queue): void {
    this.#queues.add(queue);
    for (const catalog of this.#byKind.values()) catalog.include(queue);
  }

  /** The copy has just taken its place in its queue. */
  inserted(copy: Copy): void {
    if (copy.queue.length === 1) this.#queues.add(copy.queue);
    for (const catalog of this.#byKind.values()) catalog.inserted(copy);
  }

  /** The copy is about to leave its queue. */
  removing(copy: Copy): void {
    if (copy.queue.length === 1) this.#queues.delete(copy.queue);
    if (this.#queues.size === 0) this.#byKind.clear();
    for (const catalog of this.#byKind.values()) catalog.removing(copy);
  }

  serves({ kind, broader }: Clue): boolean {
    return this.#mayAdd || this.#byKind.has(kind) || (broader !== undefined && this.#byKind.has(broader.kind));
  }

  /** The first copy that matches, from a turn on. */
  find(clue: Clue, matches: (copy: Copy) => boolean, from: number): Copy | undefined {
    const { kind, key, keyOf } = this.#bestFormOf(clue);
    let tried = 0;
    const found = this.#catalogFor(kind, keyOf).find(key, (copy) => ++tried > 0 && matches(copy), from);
    const { narrower } = clue;
    if (tried > SHORT && narrower !== undefined && this.#mayAdd) this.#catalogFor(narrower.kind, narrower.keyOf);
    return found;
  }

  get #mayAdd(): boolean {
    return !this.areShared || this.#byKind.size < MAX_KINDS;
  }

  /** Kinds that can do with a broader one take only half of the places, or they would keep evicting each other. */
  #bestFormOf(clue: Clue): Clue {
    const { narrower, broader } = clue;
    if (narrower !== undefined && this.#byKind.has(narrower.kind)) return narrower;
    return this.#byKind.size < MAX_KINDS / 2 || this.#byKind.has(clue.kind) ? clue : (broader ?? clue);
  }

  #catalogFor(kind: string, keyOf: Clue['keyOf']): Catalog {
    const catalog = this.#byKind.get(kind) ?? new Catalog(keyOf, this.#queues);
    this.#byKind.delete(kind);
    if (this.#byKind.size === MAX_KINDS) this.#byKind.delete(this.#byKind.keys().next().value!);
    this.#byKind.set(kind, catalog);
    return catalog;
  }
}
