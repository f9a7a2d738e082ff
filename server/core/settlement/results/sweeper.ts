import type { Deadline, Deadlines } from '../../../../sdk/base/deadlines.js';
import { now } from '../../../../sdk/base/time.js';
import { messageOf } from '../../../../sdk/protocol/errors.js';
import type { Committer } from '../../../store/committer.js';
import type { Runtime } from '../../model/runtime.js';
import type { DamagedRows } from '../../persistence/damage.js';
import type { IndexRow } from './expiry-index.js';
import { HELD, type Result } from './result.js';
import type { ResultRows } from './rows.js';

const SLICE_RESULTS = 2000;
/** Between sweeps, so that results which expire one after another share a commit. */
const REST_MS = 1000;
const MAX_POSTPONE_MS = 60_000;

interface Deps extends Runtime {
  readonly committer: Committer;
  readonly damaged: DamagedRows;
}

/** Deletes expired results, a slice to a commit. */
export class Sweeper {
  readonly #timers: Deadlines<undefined>;
  #timer: Deadline<undefined> | undefined;
  #dueAt = Infinity;
  /** `Infinity` while a sweep is under way. */
  #restUntil = 0;

  constructor(
    readonly deps: Deps,
    readonly rows: ResultRows,
    /** Lets go of an expired result, unless its job or that job's parent still needs it. */
    readonly release: (id: string, result: Result | undefined) => boolean,
  ) {
    this.#timers = deps.deadlines(() => void this.#run());
  }

  /** Has a sweep follow `time`. */
  schedule(time: number): void {
    this.#dueAt = Math.min(this.#dueAt, time);
    const at = Math.max(this.#dueAt, this.#restUntil);
    if (at >= (this.#timer?.at ?? Infinity)) return;
    this.#timers.cancel(this.#timer);
    this.#timer = this.#timers.add(at, undefined);
  }

  async #run(): Promise<void> {
    this.#timer = undefined;
    this.#dueAt = this.#restUntil = Infinity;
    const next = await this.#sweep().catch((error: unknown) => {
      if (!this.deps.stopped) this.deps.log.error({ reason: messageOf(error) }, 'expired results cannot be deleted');
      return 0;
    });
    this.#restUntil = now() + REST_MS;
    this.schedule(next);
  }

  /** Resolves to when the next results expire. */
  async #sweep(): Promise<number> {
    const { index } = this.rows;
    let slice: IndexRow[] = [];
    let results = 0;
    for await (const row of index.due(now())) {
      if (this.deps.stopped) return Infinity;
      slice.push(row);
      if ((results += row.listing?.ids.length ?? 1) < SLICE_RESULTS) continue;
      await this.#expire(slice);
      [slice, results] = [[], 0];
    }
    if (slice.length > 0) await this.#expire(slice);
    return index.firstDueAt();
  }

  async #expire(slice: IndexRow[]): Promise<void> {
    const { committer, damaged } = this.deps;
    const ids = slice.flatMap(({ listing }) => listing?.ids ?? []);
    // A job that was redriven may have another result by now, which has its own row in the index.
    const stored = await this.rows.read(ids);
    if (this.deps.stopped) return;
    const time = now();
    const postponed: Result[] = [];
    for (const [at, id] of ids.entries()) {
      const result = this.rows.peek(id) ?? stored[at];
      if (result === undefined ? !damaged.has('results', id) : !hasExpired(result, time)) continue;
      if (this.release(id, result) || result === undefined) this.rows.delete(id);
      else postponed.push({ ...result, expiresAt: time + Math.min(time - result.expiresAt, MAX_POSTPONE_MS) });
    }
    this.rows.index.remove(slice, postponed);
    // Or the next sweep would find these rows again, and take them off the totals twice.
    await new Promise<void>((resolve) => committer.whenWritten(resolve));
  }
}

const hasExpired = ({ saved, expiresAt }: Result, time: number) => saved && expiresAt !== HELD && expiresAt <= time;
