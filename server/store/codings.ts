import { ReflexError } from '../../sdk/protocol/errors.js';
import { type Change, type Journal, keyAfterAll, rowName, scanAll, type Table, Unreadable } from './journal.js';

/** The names of the codecs that a row went through, in order. */
export type Coding = readonly string[];

/** The key in `totals` of the `CodecCounts`. */
export const COUNTS_KEY = 'codings';

const BODIES = rowName('bodies', '');
const utf8 = new TextDecoder();

/** How many rows of `bodies` went through each codec. */
export class CodecCounts extends Map<string, number> {
  add(coding: Coding, step: 1 | -1 = 1): void {
    for (const name of coding) {
      const count = (this.get(name) ?? 0) + step;
      if (count > 0) this.set(name, count);
      else this.delete(name);
    }
  }

  toBytes(): Uint8Array | undefined {
    return this.size === 0 ? undefined : Buffer.from(JSON.stringify([...this]));
  }
}

/**
 * Which codecs the stored rows went through. Of bodies, which may be any number, memory has only the counts. The other
 * rows that codecs see are all in memory themselves, and so are their codings.
 */
export class Codings {
  /** By table and key. */
  readonly #others = new Map<string, Coding>();
  #counts = new CodecCounts();
  /** `lost`: a damaged coding is not in the counts, so the store is left without them and the next start counts anew. */
  #countsAre: 'saved' | 'unsaved' | 'lost' = 'saved';

  constructor(readonly journal: Journal) {}

  get names(): Set<string> {
    return new Set([...this.#counts.keys(), ...[...this.#others.values()].flat()]);
  }

  get isEmpty(): boolean {
    return this.#others.size === 0 && !this.#coversBodies;
  }

  async restore(): Promise<void> {
    // The tables that codecs see all sort after `bodies`.
    for await (const rows of scanAll(this.journal, 'codings', keyAfterAll(BODIES))) {
      for (const { key, value } of rows) {
        const coding = parseCoding(value);
        if (coding instanceof Unreadable)
          throw new ReflexError(
            'STORE_FAILED',
            `the stored row "${key}" ${coding.reason}. Nothing was changed; restore a backup.`,
          );
        this.#others.set(key, coding);
      }
    }
    const [stored] = await this.journal.read('totals', [COUNTS_KEY]);
    const counts = parseArray(stored, isCount);
    if (counts === undefined) await this.#recount(stored !== undefined);
    else this.#counts = new CodecCounts(counts);
  }

  hasAnyIn(table: Exclude<Table, 'bodies'>): boolean {
    return [...this.#others.keys()].some((row) => row.startsWith(rowName(table, '')));
  }

  of(table: Exclude<Table, 'bodies'>, key: string): Coding {
    return this.#others.get(rowName(table, key)) ?? [];
  }

  async ofBodies(keys: readonly string[]): Promise<(Coding | Unreadable)[]> {
    const rows = keys.map((key) => BODIES + key);
    const values = this.#coversBodies && rows.length > 0 ? await this.journal.read('codings', rows) : [];
    return rows.map((_, at) => parseCoding(values[at]));
  }

  /** The changes that go with a batch whose rows have these codings, and what to call once all is on disk. */
  async changesFor(batch: readonly Change[], codings: readonly Coding[]): Promise<[Change[], () => void]> {
    const stored = await this.ofBodies(batch.filter(({ table }) => table === 'bodies').map(({ key }) => key));
    const [changes, others]: [Change[], [string, Coding][]] = [[], []];
    const counts = new CodecCounts(this.#counts);
    let countsAre = this.#countsAre;
    let next = 0;
    for (const [at, { table, key }] of batch.entries()) {
      const [before, after] = [table === 'bodies' ? stored[next++]! : this.of(table, key), codings[at]!];
      if (!(before instanceof Unreadable) && before.length === 0 && after.length === 0) continue;
      const value = after.length > 0 ? Buffer.from(JSON.stringify(after)) : undefined;
      changes.push({ table: 'codings', key: rowName(table, key), value });
      if (table !== 'bodies') {
        others.push([rowName(table, key), after]);
        continue;
      }
      counts.add(after);
      if (before instanceof Unreadable) countsAre = 'lost';
      else counts.add(before, -1);
      if (countsAre === 'saved') countsAre = 'unsaved';
    }
    if (countsAre !== 'saved')
      changes.push({ table: 'totals', key: COUNTS_KEY, value: countsAre === 'lost' ? undefined : counts.toBytes() });
    const saved = () => {
      this.#counts = counts;
      this.#countsAre = countsAre === 'lost' ? 'lost' : 'saved';
      for (const [row, coding] of others) {
        if (coding.length > 0) this.#others.set(row, coding);
        else this.#others.delete(row);
      }
    };
    return [changes, saved];
  }

  get #coversBodies(): boolean {
    return this.#counts.size > 0 || this.#countsAre !== 'saved';
  }

  /** For a store of format 1, and after damage. */
  async #recount(isDamaged: boolean): Promise<void> {
    for await (const rows of scanAll(this.journal, 'codings', BODIES, keyAfterAll(BODIES))) {
      for (const coding of rows.map(({ value }) => parseCoding(value))) {
        if (coding instanceof Unreadable) this.#countsAre = 'lost';
        else this.#counts.add(coding);
      }
    }
    if (this.#countsAre === 'saved' && (isDamaged || this.#counts.size > 0)) this.#countsAre = 'unsaved';
  }
}

/** Of a row of `codings`, which a row that no codec has changed does not have. */
export function parseCoding(value: Uint8Array | Unreadable | undefined): Coding | Unreadable {
  if (value === undefined) return [];
  return parseArray(value, (name) => typeof name === 'string') ?? new Unreadable('has a damaged row in "codings"');
}

const isCount = (entry: unknown): entry is [string, number] =>
  Array.isArray(entry) && typeof entry[0] === 'string' && typeof entry[1] === 'number';

function parseArray<T>(value: unknown, isItem: (item: unknown) => item is T): T[] | undefined {
  try {
    const items: unknown = value instanceof Uint8Array && JSON.parse(utf8.decode(value));
    return Array.isArray(items) && items.every(isItem) ? items : undefined;
  } catch {
    return undefined;
  }
}
