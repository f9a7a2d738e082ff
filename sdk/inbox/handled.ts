import { Lru } from '../base/lru.js';
import { Ring, seqOf } from '../base/ring.js';
import type { DurableArea } from '../outbox/durable.js';
import { formatId, Ids, parseId } from '../protocol/ids.js';
import type { Delivery } from './delivery.js';

const PAGE_IDS = 1024;
const GROUP_PAGES = 32;
/** Four times what a service can hold unacknowledged for one event, even if no two ids share a page. */
const MAX_PAGES = 65_536;

/** One bit for each of 1,024 consecutive ids of a sender. */
interface Page {
  readonly key: string;
  readonly number: number;
  readonly bits: Uint8Array;
  stored: boolean;
  evicted: boolean;
}

/** The ids that are running or have succeeded here. */
export class Handled {
  durable: DurableArea | undefined;
  /** By origin, for the senders that have any. */
  readonly running = new Map<string, Ring<Delivery>>();
  /** Neighbouring pages are evicted together, so a sender that goes on keeps its recent ones. */
  readonly #groups = new Lru<string, Page[]>(MAX_PAGES);
  #pageCount = 0;

  recover(pages: [key: string, bits: Uint8Array][]): void {
    for (const [key, bits] of pages) {
      const { origin, seq: number } = parseId(key);
      const page = this.page(origin, number);
      page.bits.set(bits);
      page.stored = true;
    }
  }

  /** Adds an empty one if there is none. */
  page(origin: string, number: number): Page {
    const groupKey = formatId(origin, Math.floor(number / GROUP_PAGES));
    const group = this.#groups.get(groupKey) ?? [];
    const known = group.find((page) => page.number === number);
    if (known !== undefined) return known;
    if (++this.#pageCount > MAX_PAGES) this.#evict();
    const bits = new Uint8Array(PAGE_IDS / 8);
    const page = { key: formatId(origin, number), number, bits, stored: false, evicted: false };
    this.#groups.set(groupKey, [...group, page]);
    return page;
  }

  deliveries(): Delivery[] {
    return [...this.running.values()].flatMap((ring) => ring.all());
  }

  #evict(): void {
    for (const page of this.#groups.evict()!) {
      this.#pageCount--;
      page.evicted = true;
      if (page.stored) this.durable?.keepHandled(page.key, undefined);
    }
  }
}

/** The handled ids of one sender. Consecutive ids share a page, so nearly every question is one bit test. */
export class Origin extends Ids {
  readonly #handled: Handled;
  #lastPage: Page | undefined;

  constructor(origin: string, handled: Handled) {
    super(origin);
    this.#handled = handled;
  }

  static of(id: string, handled: Handled): { origin: Origin; seq: number } {
    const { origin, seq } = parseId(id);
    return { origin: new Origin(origin, handled), seq };
  }

  has(seq: number): boolean {
    const bit = seq % PAGE_IDS;
    return (this.#pageOf(seq).bits[bit >> 3]! & (1 << (bit & 7))) !== 0;
  }

  add(seq: number, stored: boolean): void {
    const bit = seq % PAGE_IDS;
    const page = this.#pageOf(seq);
    const { durable } = this.#handled;
    page.bits[bit >> 3]! |= 1 << (bit & 7);
    if (!stored || durable === undefined) return;
    page.stored = true;
    durable.keepHandled(page.key, page.bits);
  }

  delivery(seq: number): Delivery | undefined {
    return this.#handled.running.get(this.origin)?.get(seq);
  }

  start(delivery: Delivery): void {
    const { running } = this.#handled;
    if (!running.has(this.origin)) running.set(this.origin, new Ring<Delivery>(seqOf));
    running.get(this.origin)!.add(delivery);
  }

  end(delivery: Delivery): void {
    const ring = this.#handled.running.get(this.origin);
    if (ring?.delete(delivery) && ring.size === 0) this.#handled.running.delete(this.origin);
  }

  #pageOf(seq: number): Page {
    const number = Math.floor(seq / PAGE_IDS);
    if (this.#lastPage?.number !== number || this.#lastPage.evicted)
      this.#lastPage = this.#handled.page(this.origin, number);
    return this.#lastPage;
  }
}
