import { Ring, seqOf } from '../base/ring.js';
import type { DurableArea } from '../outbox/durable.js';
import type { Job } from './job.js';
import { formatId, Ids, parseId } from '../protocol/ids.js';

const PAGE_IDS = 1024;
/** Four times what a service can hold unacknowledged for one event, even if no two ids share a page. */
const MAX_PAGES = 65_536;

/** One bit for each of 1,024 consecutive ids. */
interface Page {
  readonly key: string;
  readonly bits: Uint8Array;
  stored: boolean;
  forgotten?: true;
  running: Ring<Job> | undefined;
}

/** The ids that are running or have succeeded here. At its bound it forgets the pages that have gone unused the longest. */
export class Handled {
  durable: DurableArea | undefined;
  readonly #pages = new Map<string, Page>();

  recover(pages: [key: string, bits: Uint8Array][]): void {
    for (const [key, bits] of pages) this.#pages.set(key, { key, bits, stored: true, running: undefined });
  }

  page(origin: string, number: number): Page {
    const key = formatId(origin, number);
    const page = this.#pages.get(key) ?? { key, bits: new Uint8Array(PAGE_IDS / 8), stored: false, running: undefined };
    this.#pages.delete(key);
    this.#pages.set(key, page);
    if (this.#pages.size > MAX_PAGES) this.#trim();
    return page;
  }

  jobs(): Job[] {
    return [...this.#pages.values()].flatMap((page) => page.running?.all() ?? []);
  }

  /** Many at once, since finding the oldest entry of a churning Map is slow. */
  #trim(): void {
    for (const page of this.#pages.values()) {
      if (this.#pages.size <= MAX_PAGES - 1024) return;
      if (page.running?.size) continue;
      this.#pages.delete(page.key);
      page.forgotten = true;
      if (page.stored) this.durable?.keepHandled(page.key, undefined);
    }
  }
}

/** The handled ids of one sender. Consecutive ids share a page, so nearly every question is one bit test. */
export class Origin extends Ids {
  readonly #handled: Handled;
  #first = -PAGE_IDS;
  #page!: Page;

  constructor(origin: string, handled: Handled) {
    super(origin);
    this.#handled = handled;
  }

  static of(id: string, handled: Handled): { origin: Origin; seq: number } {
    const { origin, seq } = parseId(id);
    return { origin: new Origin(origin, handled), seq };
  }

  has(seq: number): boolean {
    const bit = this.#turnTo(seq);
    return (this.#page.bits[bit >> 3]! & (1 << (bit & 7))) !== 0;
  }

  add(seq: number, stored: boolean): void {
    const bit = this.#turnTo(seq);
    const page = this.#page;
    page.bits[bit >> 3]! |= 1 << (bit & 7);
    if (!stored || this.#handled.durable === undefined) return;
    page.stored = true;
    this.#handled.durable.keepHandled(page.key, page.bits);
  }

  job(seq: number): Job | undefined {
    this.#turnTo(seq);
    return this.#page.running?.get(seq);
  }

  start(job: Job): void {
    this.#turnTo(job.seq);
    (this.#page.running ??= new Ring<Job>(seqOf)).add(job);
  }

  end(job: Job): void {
    this.#turnTo(job.seq);
    this.#page.running?.delete(job);
    if (this.#page.running?.size === 0) this.#page.running = undefined;
  }

  #turnTo(seq: number): number {
    if (seq < this.#first || seq >= this.#first + PAGE_IDS || this.#page.forgotten) {
      const number = Math.floor(seq / PAGE_IDS);
      this.#first = number * PAGE_IDS;
      this.#page = this.#handled.page(this.origin, number);
    }
    return (seq - this.#first) | 0;
  }
}
