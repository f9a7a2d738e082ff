import { setTimeout as sleep } from 'node:timers/promises';
import { failure, type Failure, ReflexError, toFailure } from '../../sdk/protocol/errors.js';
import type { Logger } from '../base/log.js';
import { type DeferrableWrite, Deferrables } from './deferrables.js';
import { BATCH_BYTES, type Change, type Journal, rowName, type Table } from './journal.js';

/** A part of the state that knows what of it has changed. */
export interface Contributor {
  /** Adds its changes. Returns what to do once they are on disk, or have failed and must be offered again. */
  contribute(batch: Change[]): (error: Failure | undefined) => void;
  /** Whether it has left changes for the next commit, to keep this one small. */
  readonly hasMore?: boolean;
}

interface Waiter {
  resolve(error: Failure | undefined): void;
  /** The number of the last deferrable write that it waits for, or 0. */
  upTo: number;
}

const RETRY_MS = 250;

/**
 * Groups all that changes while one commit is under way into the next. A commit that fails with bodies or replies in
 * it is followed at once by one without, so that what needs room never holds up the acknowledgements that make room.
 */
export class Committer {
  readonly contributors: Contributor[] = [];
  epoch = 0;
  /** The bodies of the sends that wait for the next commit. */
  incomingBytes = 0;
  /** Whether the commit that is next or under way is one without bodies and replies. */
  withoutBodies = false;
  /** Why no commit succeeds, while none does. */
  problem: string | undefined;
  readonly #deferrables = new Deferrables();
  #rows = new Map<string, Change>();
  #waiting: Waiter[] = [];
  readonly #callbacks: (() => void)[] = [];
  #isClosing = false;
  #wanted = false;
  #running: Promise<void> | undefined;
  #failing = false;
  #retry: NodeJS.Timeout | undefined;
  #retryDue = false;
  /** Nothing is written until the whole store has been read, so a damaged one is left as it was. */
  #closed = true;

  constructor(
    readonly journal: Journal,
    readonly log: Logger,
  ) {}

  /** If not, stored sends are to wait for a later commit. */
  get takesSends(): boolean {
    return this.incomingBytes < BATCH_BYTES && !this.withoutBodies && !this.#retryDue;
  }

  /** Whether so much waits in memory for the store that no more should be made. */
  get isBackedUp(): boolean {
    return this.#deferrables.bytes >= 2 * BATCH_BYTES;
  }

  /** Whether the store has refused writes of `putWhenRoom`, which `flush` does not wait for. */
  get hasRefused(): boolean {
    return this.#deferrables.hasRefused;
  }

  /** Writes a row, or deletes it, with the next commit. */
  put(table: Table, key: string, value: Uint8Array | undefined): void {
    const change = { table, key, value };
    // What a reflex stores may be large, and nothing else depends on it.
    if (table === 'storage' && value)
      return this.putWhenRoom(table, key, { bytes: value.length, rows: () => [change] });
    this.#deferrables.delete(rowName(table, key));
    this.#rows.set(rowName(table, key), change);
    this.request();
  }

  /** Writes with the next commit if that has room, and otherwise later. A later write to the row takes its place. */
  putWhenRoom(table: Table, key: string, write: DeferrableWrite): void {
    this.#deferrables.set(rowName(table, key), write);
    this.request();
  }

  /** Forgets what waits to be written to a row. */
  cancel(table: Table, key: string): void {
    this.#deferrables.delete(rowName(table, key));
    this.#rows.delete(rowName(table, key));
  }

  /** For a contributor: whether the commit leaves out any write of `putWhenRoom`. */
  get defersAny(): boolean {
    return this.#deferrables.leavesAny;
  }

  defers(table: Table, key: string): boolean {
    return this.#deferrables.leaves(rowName(table, key));
  }

  request(): void {
    this.#wanted = true;
    if (!this.#closed) this.#running ??= this.#run();
  }

  /**
   * Resolves once all that has changed so far is on disk, or with why it is not. It does not wait for writes of
   * `putWhenRoom` that the store has refused before.
   */
  flush(): Promise<Failure | undefined> {
    if (this.#closed) return Promise.resolve(failure('STORE_FAILED', 'the store is closed'));
    return new Promise((resolve) => {
      this.#waiting.push({ resolve, upTo: this.#deferrables.lastUntried });
      this.request();
    });
  }

  /** Like `flush`, for a change that has taken effect in memory: throws if it may not outlive a crash. */
  async durable(): Promise<void> {
    const error = await this.flush();
    if (error !== undefined) throw ReflexError.from({ ...error, outcome: 'unknown' });
  }

  /** Calls back once all that has changed so far is on disk, however many tries that takes. */
  whenWritten(callback: () => void): void {
    if (this.#callbacks.push(callback) === 1)
      queueMicrotask(() => void this.#callWhenWritten(this.#callbacks.splice(0)));
  }

  async #callWhenWritten(callbacks: (() => void)[]): Promise<void> {
    while ((await this.flush()) !== undefined) {
      if (this.#isClosing) return;
      await sleep(RETRY_MS, undefined, { ref: false });
    }
    for (const callback of callbacks) callback();
  }

  start(): void {
    this.#closed = false;
    if (this.#wanted) this.request();
  }

  async close(): Promise<void> {
    this.#isClosing = true;
    this.#retryDue = this.#deferrables.hasRefused;
    await this.flush();
    clearTimeout(this.#retry);
    await this.#running;
    this.#closed = true;
    clearTimeout(this.#retry);
    await this.journal.close();
  }

  async #run(): Promise<void> {
    while (this.#wanted || this.withoutBodies) {
      // Lets every socket that is readable now add to this commit.
      if (!this.withoutBodies) await new Promise(setImmediate);
      this.#wanted = false;
      await this.#commit();
    }
    this.#running = undefined;
  }

  async #commit(): Promise<void> {
    const { withoutBodies } = this;
    // Writes that were refused before are tried apart from sends, which would be refused with them.
    const retries = this.#retryDue && !withoutBodies && this.incomingBytes === 0;
    const deferrable = this.#deferrables.take(withoutBodies ? 'none' : retries ? 'refused' : 'untried');
    const [rows, waiting] = [this.#rows, this.#waiting];
    const batch = overlay(rows, deferrable);
    const callbacks = this.contributors.map((contributor) => contributor.contribute(batch));
    const hasMore = this.contributors.some((contributor) => contributor.hasMore);
    this.#rows = new Map();
    this.#waiting = [];
    this.incomingBytes = 0;

    const error = await this.#write(batch);
    this.#deferrables.settle(error === undefined);
    this.withoutBodies =
      error !== undefined && !withoutBodies && (deferrable.length > 0 || batch.some(({ holdsBodies }) => holdsBodies));
    if (retries || error !== undefined) this.#retryDue = error === undefined && this.#deferrables.hasRefused;
    if (error !== undefined) this.#retryLater(rows);
    else if (hasMore || this.#retryDue || this.#deferrables.lastUntried > 0) this.#wanted = true;
    if (!this.withoutBodies) this.problem = error && `its store refuses writes: ${error.message}`;
    this.#logChange(error, withoutBodies);
    for (const callback of callbacks) callback(error);
    this.#answer(waiting, error, hasMore);
  }

  async #write(batch: Change[]): Promise<Failure | undefined> {
    try {
      // After a failure, even an empty commit tells whether the store is there.
      if (batch.length > 0 || this.withoutBodies || this.problem) await this.journal.commit(batch, this.epoch);
      return undefined;
    } catch (thrown) {
      return { ...toFailure(thrown), code: 'STORE_FAILED', retryable: true, outcome: 'refused' };
    }
  }

  #retryLater(rows: Map<string, Change>): void {
    for (const [name, change] of this.#rows) rows.set(name, change);
    this.#rows = rows;
    // Not put off by each failure, or sends that keep failing would keep smaller replies from being tried.
    this.#retry ??= setTimeout(() => {
      this.#retry = undefined;
      this.#retryDue = this.#deferrables.hasRefused;
      this.request();
    }, RETRY_MS);
  }

  #answer(covered: Waiter[], error: Failure | undefined, hasMore: boolean): void {
    const left: Waiter[] = [];
    const firstUntried = this.#deferrables.firstUntried;
    for (const waiter of covered) {
      if (error === undefined ? hasMore || waiter.upTo >= firstUntried : this.withoutBodies) left.push(waiter);
      else waiter.resolve(error);
    }
    for (const waiter of this.#waiting) left.push(waiter);
    // What these wait for may have been refused just now.
    if (error !== undefined) for (const waiter of left) if (waiter.upTo > 0) waiter.resolve(error);
    this.#waiting = error === undefined ? left : left.filter(({ upTo }) => upTo === 0);
  }

  #logChange(error: Failure | undefined, withoutBodies: boolean): void {
    const failing = error !== undefined || withoutBodies || this.#deferrables.hasRefused;
    if (failing && !this.#failing) this.log.error({ reason: error?.message }, 'the store refuses writes');
    if (!failing && this.#failing) this.log.info('the store takes writes again');
    this.#failing = failing;
  }
}

/** A batch names each row once. */
function overlay(rows: Map<string, Change>, later: Change[]): Change[] {
  if (rows.size === 0 || later.length === 0) return [...rows.values(), ...later];
  const all = new Map(rows);
  for (const change of later) all.set(rowName(change.table, change.key), change);
  return [...all.values()];
}
