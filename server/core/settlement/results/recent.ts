import { detach, type Span } from '../../../../sdk/protocol/bytes.js';
import { costOf, type Result } from './result.js';

const GENERATION_BYTES = 1024 * 1024;
const MAX_REPLY_BYTES = 64 * 1024;

interface Entry {
  result: Result;
  reply: Span | undefined;
}

/**
 * The results that were saved last, since most are asked for at once. The older half is dropped whole, as finding the
 * oldest key of a churning Map is slow.
 */
export class RecentResults {
  #newer = new Map<string, Entry>();
  #older = new Map<string, Entry>();
  #newerBytes = 0;

  get(id: string): Entry | undefined {
    return this.#newer.get(id) ?? this.#older.get(id);
  }

  add(result: Result, reply: Span | undefined): void {
    if (this.#newerBytes >= GENERATION_BYTES) {
      this.#older = this.#newer;
      this.#newer = new Map();
      this.#newerBytes = 0;
    }
    const kept = reply !== undefined && reply.length <= MAX_REPLY_BYTES ? detach(reply) : undefined;
    this.#newer.set(result.id, { result, reply: kept });
    const texts = result.error === undefined ? 0 : JSON.stringify([result.error, result.hidden]).length;
    this.#newerBytes += costOf(result) - (kept ? 0 : result.size) + texts;
  }

  delete(id: string): void {
    this.#newer.delete(id);
    this.#older.delete(id);
  }
}
