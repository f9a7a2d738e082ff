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
  /** Made for the second id: one of thousands of workers seldom gets two of a page. */
  bits: Uint8Array | undefined;
  /** The first id's bit, or -1. */
  first: number;
  stored: boolean;
  forgotten?: true;
  running: Ring<Job> | undefined;
}

function setBit(bits: Uint8Array, bit: number): void {
  bits[bit >> 3]! |= 1 << (bit & 7);
}

/** The ids that are running or have succeeded here. At its bound it forgets the pages that have gone unused the longest. */
export class Handled {
  durable: DurableArea | undefined;
  readonly #pages = new Map<string, Page>();

  recover(pages: [key: string, bits: Uint8Array][]): void {
    for (const [key, bits] of pages) this.#pages.set(key, { key, bits, first: -1, stored: true, running: undefined });
  }

  page(origin: string, number: number): Page {
    const key = formatId(origin, number);
    const page = this.#pages.get(key) ?? { key, bits: undefined, first: -1, stored: false, running: undefined };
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
    const { bits, first } = this.#page;
    return bits === undefined ? bit === first : (bits[bit >> 3]! & (1 << (bit & 7))) !== 0;
  }

  add(seq: number, stored: boolean): void {
    const bit = this.#turnTo(seq);
    const page = this.#page;
    const durable = stored ? this.#handled.durable : undefined;
    if (page.bits === undefined) {
      if (page.first < 0) page.first = bit;
      if (page.first === bit && durable === undefined) return;
      setBit((page.bits = new Uint8Array(PAGE_IDS / 8)), page.first);
    }
    setBit(page.bits, bit);
    if (durable === undefined) return;
    page.stored = true;
    durable.keepHandled(page.key, page.bits);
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
