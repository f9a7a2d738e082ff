import { type Kept, Recent } from '../base/recent.js';
import { Ring, seqOf } from '../base/ring.js';
import type { DurableArea } from '../outbox/durable.js';
import { formatId, Ids, parseId } from '../protocol/ids.js';
import type { Job } from './job.js';

const PAGE_IDS = 1024;
const SHEET_PAGES = 32;
/** Four times what a service can hold unacknowledged for one event, even if no two ids share a page. */
const MAX_PAGES = 65_536;

/** One bit for each of 1,024 consecutive ids. */
interface Page extends Kept {
  readonly bits: Uint8Array;
  stored: boolean;
}

/** Stands for 32 consecutive pages. One of many workers gets only a few ids of each, and then needs no page. */
interface Sheet extends Kept {
  readonly number: number;
  /** For each page `ON_PAGE`, or up to five ids as the digits, to the base 1,024, that follow a 1. */
  readonly marks: number[];
  running: Ring<Job> | undefined;
}

const ON_PAGE = 0;
const NO_IDS = 1;
const FIVE_IDS = PAGE_IDS ** 5;

/** The ids that are running or have succeeded here. */
export class Handled {
  durable: DurableArea | undefined;
  readonly #sheets = new Recent<Sheet>(MAX_PAGES, ({ running }) => running === undefined);
  readonly #pages = new Recent<Page>(MAX_PAGES, ({ key, stored }) => {
    if (stored) this.durable?.keepHandled(key, undefined);
    return true;
  });

  recover(pages: [key: string, bits: Uint8Array][]): void {
    for (const [key, bits] of pages) {
      const { origin, seq: number } = parseId(key);
      this.#pages.use({ key, bits, stored: true });
      this.sheetOf(origin, number).marks[number % SHEET_PAGES] = ON_PAGE;
    }
  }

  /** `last` is the sheet that this sender's last id was on. */
  sheetOf(origin: string, page: number, last?: Sheet): Sheet {
    const number = Math.floor(page / SHEET_PAGES);
    if (last?.number === number && !last.forgotten) return this.#sheets.use(last);
    const key = formatId(origin, number);
    const known = this.#sheets.entries.get(key);
    return this.#sheets.use(known ?? { key, number, marks: [NO_IDS], running: undefined });
  }

  page(origin: string, number: number): Page {
    const key = formatId(origin, number);
    return this.#pages.use(this.#pages.entries.get(key) ?? { key, bits: new Uint8Array(PAGE_IDS / 8), stored: false });
  }

  jobs(): Job[] {
    return [...this.#sheets.entries.values()].flatMap(({ running }) => running?.all() ?? []);
  }
}

/** The handled ids of one sender. Consecutive ids share a page, so nearly every question is one bit test. */
export class Origin extends Ids {
  readonly #handled: Handled;
  /** The first id of the page that it is turned to, and that page's place on its sheet. */
  #first = -PAGE_IDS;
  #place = 0;
  #sheet!: Sheet;
  #page: Page | undefined;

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
    let mark = this.#sheet.marks[this.#place] ?? NO_IDS;
    if (mark === ON_PAGE) return (this.#openPage().bits[bit >> 3]! & (1 << (bit & 7))) !== 0;
    while (mark > NO_IDS && mark % PAGE_IDS !== bit) mark = Math.floor(mark / PAGE_IDS);
    return mark > NO_IDS;
  }

  add(seq: number, stored: boolean): void {
    const bit = this.#turnTo(seq);
    const { marks } = this.#sheet;
    const durable = stored ? this.#handled.durable : undefined;
    let mark = marks[this.#place] ?? NO_IDS;
    if (mark !== ON_PAGE && mark < FIVE_IDS && durable === undefined)
      return void (marks[this.#place] = mark * PAGE_IDS + bit);
    const page = this.#openPage();
    for (; mark > NO_IDS; mark = Math.floor(mark / PAGE_IDS)) setBit(page.bits, mark % PAGE_IDS);
    marks[this.#place] = ON_PAGE;
    setBit(page.bits, bit);
    if (durable === undefined) return;
    page.stored = true;
    durable.keepHandled(page.key, page.bits);
  }

  job(seq: number): Job | undefined {
    this.#turnTo(seq);
    return this.#sheet.running?.get(seq);
  }

  start(job: Job): void {
    this.#turnTo(job.seq);
    (this.#sheet.running ??= new Ring<Job>(seqOf)).add(job);
  }

  end(job: Job): void {
    this.#turnTo(job.seq);
    this.#sheet.running?.delete(job);
    if (this.#sheet.running?.size === 0) this.#sheet.running = undefined;
  }

  /** Returns the id's bit. */
  #turnTo(seq: number): number {
    if (seq < this.#first || seq >= this.#first + PAGE_IDS || this.#sheet.forgotten) {
      const number = Math.floor(seq / PAGE_IDS);
      this.#sheet = this.#handled.sheetOf(this.origin, number, this.#sheet);
      this.#first = number * PAGE_IDS;
      this.#place = number % SHEET_PAGES;
      this.#page = undefined;
    }
    return (seq - this.#first) | 0;
  }

  #openPage(): Page {
    if (this.#page === undefined || this.#page.forgotten)
      this.#page = this.#handled.page(this.origin, this.#first / PAGE_IDS);
    return this.#page;
  }
}

function setBit(bits: Uint8Array, bit: number): void {
  bits[bit >> 3]! |= 1 << (bit & 7);
}
