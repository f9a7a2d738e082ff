// Each partition numbers its mail by itself. A merge gives all of it ranks in one order.
import { countLeading } from '../../sdk/base/search.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import type { Letter } from './mail.js';

/** The most paged messages of one partition whose time of arrival is kept. */
const MAX_SAMPLES = 16_384;

/** The ranks from `rank` on and before those of the next block, which move together. */
interface Block {
  rank: number;
  at: number;
  width: number;
  newRank: number;
}

/** The new ranks of one partition's mail, which keep its order. It takes bounded memory for any amount of paged mail. */
export class Ranks {
  #blocks: Block[] = [];
  #samples: Block[] = [];
  /** One of so many paged messages is a sample. */
  #stride = 1;
  #paged = 0;
  #lowest: Block | undefined;
  #highest = 0;

  add({ rank, acceptedAt }: Letter, isPaged: boolean): void {
    const block = { rank, at: acceptedAt, width: 0, newRank: 0 };
    if (rank < (this.#lowest?.rank ?? Infinity)) this.#lowest = { ...block };
    this.#highest = Math.max(this.#highest, rank);
    if (!isPaged) this.#blocks.push(block);
    else if (this.#paged++ % this.#stride === 0 && this.#samples.push(block) === MAX_SAMPLES) {
      this.#samples = this.#samples.filter((_, at) => at % 2 === 0);
      this.#stride *= 2;
    }
  }

  /** Interleaves the partitions by time, and keeps the order of each whatever its clocks did. Follows every `add`. */
  static interleave(partitions: readonly Ranks[]): void {
    let next = 1;
    for (const block of partitions.flatMap((one) => one.#close()).sort((a, b) => a.at - b.at || a.rank - b.rank)) {
      block.newRank = next;
      next += block.width;
    }
    if (!Number.isSafeInteger(next * 2))
      throw new ReflexError('STORE_FAILED', 'its mail has been migrated too often. Let the oldest drain first.');
  }

  /** Follows `interleave`. */
  of(rank: number): number {
    const blocks = this.#blocks;
    const block = blocks[countLeading(blocks.length, (at) => blocks[at]!.rank <= rank) - 1]!;
    return block.newRank + rank - block.rank;
  }

  #close(): Block[] {
    const blocks = [this.#lowest ?? [], this.#blocks, this.#samples].flat().sort((a, b) => a.rank - b.rank);
    let latest = 0;
    for (const [at, block] of blocks.entries()) {
      block.at = latest = Math.max(latest, block.at);
      block.width = (blocks[at + 1]?.rank ?? this.#highest + 1) - block.rank;
    }
    return (this.#blocks = blocks);
  }
}
