import { Slices } from '../../base/slices.js';
import type { Copy } from '../model/copy.js';
import type { Filter } from '../model/filter.js';
import type { Message } from '../model/message.js';
import { type PageCursor, type PagedRun, parsePageKey } from '../model/paged-run.js';
import type { PageIn } from './page-in.js';
import type { PageOut } from './page-out.js';

/** A search of the mail in memory and on disk. What it finds stays in memory until it is closed. */
export class Listing {
  readonly #unpins = new Map<Message | string, () => void>();

  constructor(
    readonly deps: { readonly pageIn: PageIn; readonly pageOut: PageOut },
    readonly filter: Filter,
    /** Those that may hold a match. */
    readonly runs: () => readonly PagedRun[],
  ) {
    filter.waiters++;
    if (filter.id !== undefined) this.#unpins.set(filter.id, deps.pageOut.pin(filter.id));
  }

  /** The first `limit` matches by their `order`, which is that of the pages. `find` gives at least those in memory. */
  async first<T extends { copy: Copy; order: number }>(limit: number, find: () => T[]): Promise<T[]> {
    const { pageIn, pageOut } = this.deps;
    if (this.filter.id !== undefined) await pageIn.loadMessage(this.filter.id);
    for (;;) {
      const found = find()
        .sort((a, b) => a.order - b.order || a.copy.message.rank - b.copy.message.rank)
        .slice(0, limit);
      for (const { message } of found.map(({ copy }) => copy))
        if (!this.#unpins.has(message)) this.#unpins.set(message, pageOut.pin(message.id));
      const before = found.length < limit ? Infinity : found.at(-1)!.order;
      let cursor = this.#nextCursor(before);
      if (cursor === undefined) return found;
      while (cursor !== undefined && (await pageIn.search(cursor)).length === 0) cursor = this.#nextCursor(before);
    }
  }

  /** Gives every match to `visit`, in slices. It must leave none that still matches. */
  async each(find: () => Copy[], visit: (copy: Copy) => void): Promise<void> {
    const { pageIn } = this.deps;
    const visitAll = (copies: Copy[]) => new Slices().each(copies, (copy) => this.filter.matches(copy) && visit(copy));
    if (this.filter.id !== undefined) await pageIn.loadMessage(this.filter.id);
    for (;;) {
      // Pages first, since they hold the older mail.
      for (let cursor; (cursor = this.#nextCursor(Infinity)) !== undefined;)
        await visitAll((await pageIn.search(cursor)).flatMap((message) => message.copies()));
      const found = find();
      if (found.length === 0 && this.#nextCursor(Infinity) === undefined) return;
      await visitAll(found);
    }
  }

  close(): void {
    this.filter.waiters--;
    for (const unpin of this.#unpins.values()) unpin();
    for (const run of this.runs()) run.cursors.delete(this.filter);
  }

  #nextCursor(before: number): PageCursor | undefined {
    let next: PageCursor | undefined;
    for (const run of this.filter.id === undefined ? this.runs() : []) {
      const cursor = run.unsearched(this.filter);
      const order = cursor === undefined ? Infinity : parsePageKey(cursor.from!).order;
      if (order < before) [next, before] = [cursor, order];
    }
    return next;
  }
}
