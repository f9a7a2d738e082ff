import type { Span } from '../../../../sdk/protocol/bytes.js';
import type { Failure } from '../../../../sdk/protocol/errors.js';
import type { Committer, Contributor } from '../../../store/committer.js';
import { type Change, replyKey } from '../../../store/journal.js';
import type { DamagedRows } from '../../persistence/damage.js';
import type { ExpiryIndex } from './expiry-index.js';
import { RecentResults } from './recent.js';
import { costOf, decodeResult, encodeResult, HELD, type Result } from './result.js';

/** Without a result it deletes one. */
interface Write {
  readonly id: string;
  readonly result?: Result;
  readonly reply?: Span;
}

interface Deps {
  readonly committer: Committer;
  readonly damaged: DamagedRows;
}

/** The table of results, as it will be once all that was written to it is on disk. */
export class ResultRows implements Contributor {
  /** The results that are not on disk yet, and so not in the index. */
  readonly pending = { count: 0, bytes: 0 };
  readonly #unsaved = new Map<string, Write>();
  readonly #recent = new RecentResults();
  /** The rows that are being read, each with the last write that the read may miss. */
  readonly #reads = new Map<string, { readers: number; write: Write | undefined }>();
  /** Those that the next commit takes. */
  #offered: Write[] = [];

  constructor(
    readonly deps: Deps,
    readonly index: ExpiryIndex,
    readonly onSaved: (result: Result, reply: Span | undefined) => void,
  ) {}

  /** A result that is unsaved or recent. */
  peek(id: string): Result | undefined {
    return (this.#unsaved.get(id) ?? this.#recent.get(id))?.result;
  }

  peekReply(id: string): Span | undefined {
    return (this.#unsaved.get(id) ?? this.#recent.get(id))?.reply;
  }

  /** Each result in its place. A damaged row has none, and is reported. */
  async read(ids: readonly string[]): Promise<(Result | undefined)[]> {
    const { committer, damaged } = this.deps;
    const reads = ids.map((id) => {
      const read = this.#reads.get(id) ?? { readers: 0, write: this.#unsaved.get(id) };
      read.readers++;
      this.#reads.set(id, read);
      return read;
    });
    try {
      const values = await committer.journal.read('results', ids);
      return ids.map((id, at) => {
        const { write } = reads[at]!;
        if (write !== undefined) return write.result;
        return damaged.parse('results', id, values[at], (value) => decodeResult(id, value, this.index.clockLead));
      });
    } finally {
      for (const [at, read] of reads.entries()) if (--read.readers === 0) this.#reads.delete(ids[at]!);
    }
  }

  /** `reply` is left out if the result has none, or that is on disk already. */
  put(result: Result, reply: Span | undefined): void {
    const { committer } = this.deps;
    const { id } = result;
    const write = this.#begin({ id, result, reply });
    const value = encodeResult(result);
    if (reply === undefined) {
      this.#offered.push(write);
      return committer.put('results', id, value);
    }
    committer.putWhenRoom('results', id, {
      bytes: costOf(result),
      rows: () => {
        this.#offered.push(write);
        return [
          { table: 'bodies', key: replyKey(id), value: reply.toBytes(), holdsBodies: true },
          { table: 'results', key: id, value },
        ];
      },
    });
  }

  /** Deletes a result and its reply, if there are any. */
  delete(id: string): void {
    this.#offered.push(this.#begin({ id }));
    this.#recent.delete(id);
    this.deps.committer.put('results', id, undefined);
    this.deps.committer.put('bodies', replyKey(id), undefined);
  }

  contribute(batch: Change[]): (error: Failure | undefined) => void {
    const writes = this.#offered.filter((write) => this.#isLatest(write));
    this.#offered = [];
    const results = writes.map(({ result }) => result).filter(expires);
    const indexed = this.index.contribute(batch, results);
    return (error) => {
      indexed(error);
      for (const write of writes) {
        if (error === undefined) this.#saved(write);
        // One with a reply is offered again when the committer has room for it.
        else if (write.reply === undefined) this.#offered.push(write);
      }
    };
  }

  #begin(write: Write): Write {
    const { id } = write;
    this.#count(this.#unsaved.get(id)?.result, -1);
    this.#count(write.result, 1);
    this.#unsaved.set(id, write);
    const read = this.#reads.get(id);
    if (read !== undefined) read.write = write;
    return write;
  }

  #saved(write: Write): void {
    if (!this.#isLatest(write)) return;
    const { id, result, reply } = write;
    this.#unsaved.delete(id);
    if (result === undefined) return;
    this.#count(result, -1);
    result.saved = true;
    this.#recent.add(result, reply);
    this.onSaved(result, reply);
  }

  #isLatest(write: Write): boolean {
    return this.#unsaved.get(write.id) === write;
  }

  #count(result: Result | undefined, step: 1 | -1): void {
    if (result === undefined) return;
    this.pending.count += step;
    this.pending.bytes += step * costOf(result);
  }
}

const expires = (result: Result | undefined): result is Result => result !== undefined && result.expiresAt !== HELD;
