import { closeSync, fstatSync, openSync, readSync } from 'node:fs';

// Byte offsets in the structs of mdb.c: data version 2, 64-bit, little-endian.
const PAGE = { number: 0, transaction: 8, flags: 18, lower: 20, upper: 22, span: 20, size: 24 };
const META = { magic: 24, version: 28, pageSize: 48, free: 48, main: 96, lastPage: 144, transaction: 152, size: 160 };
const TREE = { flags: 4, depth: 6, entries: 32, root: 40 };
const NODE = { flags: 4, keySize: 6, size: 8 };
const OVERFLOW = { page: 0, span: 16, size: 24 };
const KIND = { branch: 1, leaf: 2, overflow: 4, meta: 8, mask: 0x6f };
const MAGIC = 0xbeefc0de;
const INTEGER_KEYS = 8;
const VERSIONED = 0x100;
/** LMDB may lose track of a few free pages, which harms nothing. */
const maxLeakedPages = 4096;

export class Damage extends Error {}

/**
 * Throws `Damage` unless every page that LMDB can reach is present and well formed. LMDB trusts its memory map, so
 * a fault that it meets first is a signal that kills the process. Large values are not read: they have checksums.
 * Nobody may be writing to the file.
 */
export function verifyFile(path: string): void {
  for (const steps = verifyInSteps(path); !steps.next().done;);
}

/**
 * The same, with a pause after each leaf that gives how many reads it has made. The headers, the file's length and the
 * tree of free pages come before the first. Writing may then begin, if a reader keeps the pages from being reused.
 */
export function* verifyInSteps(path: string): Generator<number, void> {
  const file = openSync(path, 'r');
  try {
    const walk = new Walk(file);
    Array.from(walk.tree(META.free));
    // If pages are absent that may be in use, only the whole walk can tell.
    if (walk.lacksOnlyFreePages()) yield* walk.tree(META.main);
    else Array.from(walk.tree(META.main));
    walk.freePages();
  } catch (error) {
    throw error instanceof RangeError ? new Damage('a page points outside itself') : error;
  } finally {
    closeSync(file);
  }
}

class Walk {
  private readonly meta: DataView;
  private readonly pageSize: number;
  private readonly pageCount: number;
  private readonly lastPage: number;
  private readonly transaction: number;
  private readonly seen: Uint8Array;
  private readonly overflowHeader = view(PAGE.size);
  /** One page buffer for each level of the tree. */
  private levels: DataView[] = [];
  private readonly freeLists: DataView[] = [];
  private freedBy = 0;
  private inFreeList = false;
  private entries = 0;
  private reads = 0;
  private previous = { page: view(0), start: 0, size: 0 };

  constructor(private readonly file: number) {
    const first = this.readMeta(0);
    this.pageSize = first.getUint32(META.pageSize, true);
    if (this.pageSize < 512 || this.pageSize > 65536) throw new Damage('its header is invalid');
    const second = this.readMeta(this.pageSize);
    // Commits alternate between the two headers, so any other gap would silently bring back an older state.
    const lead = uint64(first, META.transaction) - uint64(second, META.transaction);
    if (Math.abs(lead) !== 1 || second.getUint32(META.pageSize, true) !== this.pageSize) {
      throw new Damage('its two headers disagree');
    }
    this.meta = lead > 0 ? first : second;
    this.transaction = uint64(this.meta, META.transaction);
    this.lastPage = uint64(this.meta, META.lastPage);
    // Free pages at the end may never have been written, so a whole file can be shorter than its header says.
    this.pageCount = Math.min(this.lastPage + 1, Math.floor(fstatSync(file).size / this.pageSize));
    this.seen = new Uint8Array(this.pageCount);
  }

  *tree(at: number): Generator<number, void> {
    this.inFreeList = at === META.free;
    const depth = this.meta.getUint16(at + TREE.depth, true);
    const flags = this.meta.getUint16(at + TREE.flags, true);
    const expected = this.inFreeList ? (flags & 0x7e) === INTEGER_KEYS : (flags & ~VERSIONED) === 0;
    const empty = this.meta.getBigInt64(at + TREE.root, true) === -1n;
    if (!expected || depth > 32 || empty !== (depth === 0)) throw new Damage('its header is invalid');
    this.levels = Array.from({ length: depth }, () => view(this.pageSize));
    this.entries = 0;
    if (!empty) yield* this.visit(uint64(this.meta, at + TREE.root), depth - 1);
    if (this.entries !== uint64(this.meta, at + TREE.entries)) throw new Damage('rows are missing');
  }

  /** Checks that no page in use is listed as free, and that those past the end of the file are. */
  freePages(): void {
    let unlisted = this.lastPage + 1 - this.pageCount;
    for (const [first, span] of this.freeRuns()) {
      if (this.seen.subarray(first, first + span).includes(1)) throw invalidFreeList();
      unlisted -= span;
    }
    if (unlisted > maxLeakedPages) throw new Damage('its header is invalid');
  }

  lacksOnlyFreePages(): boolean {
    let absent = this.lastPage + 1 - this.pageCount;
    for (const [first, span] of this.freeRuns()) absent -= Math.max(0, first + span - Math.max(first, this.pageCount));
    return absent === 0;
  }

  private *freeRuns(): Generator<[first: number, span: number]> {
    for (const list of this.freeLists) {
      const length = uint64(list, 0);
      const entry = (i: number) => (i > length ? 0 : Number(list.getBigInt64(i * 8, true)));
      for (let i = 1; i <= length; i++) {
        // An entry is a page number, a gap (0), or the negated length of a run whose first page follows.
        const span = entry(i) < 0 ? -entry(i++) : 1;
        const first = entry(i);
        if (first === 0 && span <= this.lastPage) continue;
        if (first < 2 || first + span > this.lastPage + 1) throw invalidFreeList();
        yield [first, span];
      }
    }
  }

  private *visit(number: number, level: number): Generator<number, void> {
    const page = this.readPage(this.levels[level]!, number, 1, level > 0 ? KIND.branch : KIND.leaf);
    const lower = page.getUint16(PAGE.lower, true);
    const upper = page.getUint16(PAGE.upper, true);
    if (lower === 0 || lower % 2 !== 0 || lower > upper) throw invalid(number);
    let unaccounted = this.pageSize - PAGE.size - upper;
    for (let slot = 0; slot < lower; slot += 2) {
      const node = PAGE.size + page.getUint16(PAGE.size + slot, true);
      const keySize = page.getUint16(node + NODE.keySize, true);
      const data = node + NODE.size + keySize;
      if (node < PAGE.size + upper || data > this.pageSize) throw invalid(number);
      // The first key of a branch is never compared.
      if ((level === 0 || slot > 0) && !this.acceptKey(page, node + NODE.size, keySize)) throw invalid(number);
      // A branch keeps a child's number where a leaf keeps a value's size and flags.
      const size = page.getUint32(node, true);
      const flags = page.getUint16(node + NODE.flags, true);
      if (level > 0) yield* this.visit(size + flags * 2 ** 32, level - 1);
      else if (!this.acceptValue(page, number * this.pageSize, data, size, flags)) throw invalid(number);
      const nodeSize = data - node + (level > 0 ? 0 : flags === 1 ? OVERFLOW.size : size);
      unaccounted -= nodeSize + (nodeSize % 2);
    }
    // Nodes are packed, and LMDB moves memory on the strength of that.
    if (unaccounted !== 0) throw invalid(number);
    if (level === 0) yield this.reads;
  }

  /** A key out of order would hide its neighbours from a search. */
  private acceptKey(page: DataView, start: number, size: number): boolean {
    if (this.inFreeList) {
      const before = this.freedBy;
      this.freedBy = uint64(page, start);
      return size === 8 && before <= this.freedBy && this.freedBy <= this.transaction;
    }
    const { previous } = this;
    const shared = Math.min(size, previous.size);
    let order = 0;
    for (let i = 0; i < shared && order === 0; i++) {
      order = page.getUint8(start + i) - previous.page.getUint8(previous.start + i);
    }
    order ||= size - previous.size;
    previous.page = page;
    previous.start = start;
    previous.size = size;
    return size > 0 && order >= 0;
  }

  private acceptValue(page: DataView, pagePosition: number, data: number, size: number, flags: number): boolean {
    this.entries++;
    // Every value starts with eight bytes: a version, or the length of a list of free pages.
    if (size < 8 || flags > 1) return false;
    let position = pagePosition + data;
    if (flags === 1) {
      const first = uint64(page, data + OVERFLOW.page);
      const span = uint64(page, data + OVERFLOW.span);
      const header = this.readPage(this.overflowHeader, first, span, KIND.overflow);
      if (header.getUint32(PAGE.span, true) !== span || PAGE.size + size > span * this.pageSize) return false;
      position = first * this.pageSize + PAGE.size;
    } else if (data + size > this.pageSize) return false;
    if (this.inFreeList) this.freeLists.push(this.read(view(size), position));
    return true;
  }

  private readPage(into: DataView, number: number, span: number, kind: number): DataView {
    if (number + span > this.pageCount) throw new Damage(`it is cut short before page ${number + span}`);
    for (let i = number; i < number + span; i++) if (this.seen[i]!++) throw invalid(i);
    const page = this.read(into, number * this.pageSize);
    const sound =
      uint64(page, PAGE.number) === number &&
      uint64(page, PAGE.transaction) <= this.transaction &&
      (page.getUint16(PAGE.flags, true) & KIND.mask) === kind;
    if (!sound) throw invalid(number);
    return page;
  }

  private readMeta(position: number): DataView {
    const meta = this.read(view(META.size), position);
    const sound =
      meta.getUint16(PAGE.flags, true) === KIND.meta &&
      meta.getUint32(META.magic, true) === MAGIC &&
      meta.getUint16(META.version, true) === 2;
    if (!sound) throw new Damage('its header is invalid');
    return meta;
  }

  private read(into: DataView, position: number): DataView {
    this.reads++;
    if (readSync(this.file, into, 0, into.byteLength, position) < into.byteLength) throw new Damage('it is cut short');
    return into;
  }
}

const view = (bytes: number): DataView => new DataView(new ArrayBuffer(bytes));
const uint64 = (from: DataView, at: number) => from.getUint32(at, true) + from.getUint32(at + 4, true) * 2 ** 32;
const invalidFreeList = () => new Damage('its list of free pages is invalid');
const invalid = (page: number) => new Damage(`page ${page} is invalid`);
