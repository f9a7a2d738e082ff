import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf, ReflexError, toFailure } from '../../../sdk/protocol/errors.js';
import type { Logger } from '../../base/log.js';
import { Slices } from '../../base/slices.js';
import type { Change, Journal, Ownership, Table, KeyRange, StoredRow } from '../journal.js';
import { type SqlConnections, ignore, isInDoubt, TIMEOUT_MS } from './connections.js';
import { keysPage, PAGE_ROWS, type PageRow, tablePage } from './reads.js';
import { withJoined } from './spare-buffer.js';
import { type Claims, Tenure } from './tenure.js';
import type { Vacuum } from './vacuum.js';

/** What all the members and journals of one `Database` use. */
export interface Store {
  storeId: string;
  partitions: number;
  connections: SqlConnections;
  vacuum: Pick<Vacuum, 'wrote'>;
  log: Logger;
}

type Acquisition = { is: 'acquired'; epoch: number } | { is: 'held'; by: string } | { is: 'lapsed' };

/** Commit $4 has its epoch, and so is accepted, only if $3 is the last that was written. */
const WRITE_BATCH =
  'call reflexmq.write_batch($1, case when reflexmq.settle($1, $2, $3) then $2 end, $4, $5, $6, $7, $8)';

const AFTER_ALL_KEYS = Buffer.of(0xff);
const RELEASE_MS = 1000;
const SETTLE_RETRY_MS = 100;
const SENDS_PER_COMMIT = 3;
/** The slowest link that a large batch is given time for. */
const BYTES_PER_MS = 1000;
/** PostgreSQL does not tell its free space. A full disk shows as a refused commit. */
const NOMINAL_ROOM = 2 ** 40;

export class PostgresJournal implements Journal {
  #tenure: Tenure | undefined;

  constructor(
    readonly store: Store,
    readonly claims: Claims,
    readonly partition: number,
  ) {}

  async acquire(): Promise<Ownership> {
    const { store, claims, partition } = this;
    const verb = `acquire partition ${partition} of`;
    const refusal = (reason: string) => store.connections.failed(verb, reason);
    if (!Number.isInteger(partition) || partition < 0 || partition >= store.partitions) {
      throw refusal(`it has partitions 0 to ${store.partitions - 1}`);
    }
    if (claims.held.has(partition)) throw refusal('this server holds it already');
    const tenure = (this.#tenure = new Tenure(++claims.last));
    claims.held.set(partition, tenure);
    try {
      const values = [partition, claims.member, tenure.claim];
      const result = await store.connections.call<Acquisition>('acquire', values, { verb });
      if (result.is === 'lapsed') throw refusal("this server's lease has lapsed");
      if (result.is === 'held') throw refusal(`the server ${JSON.stringify(result.by)} holds it`);
      // An empty commit tells this owner from any other that is given the same epoch.
      if (this.#tenure === tenure) await this.#write(tenure, result.epoch, [], Buffer.alloc(0));
      if (this.#tenure !== tenure) throw refusal('it was closed');
      tenure.epoch = result.epoch;
      return { epoch: result.epoch, storeId: store.storeId };
    } catch (error) {
      if (this.#tenure === tenure) this.#forget();
      throw error;
    }
  }

  async load(table: Exclude<Table, 'bodies'>, visit: (key: string, value: Uint8Array) => void): Promise<void> {
    for (let from = Buffer.alloc(0); ;) {
      const rows = await this.#read(tablePage, [table, from, AFTER_ALL_KEYS, PAGE_ROWS, false]);
      if (rows.length === 0) return;
      await new Slices().each(rows, ({ key, value }) => visit(key.toString(), value!));
      from = Buffer.concat([rows.at(-1)!.key, Buffer.of(0)]);
    }
  }

  async scan(table: Table, { from, to, limit, reverse = false }: KeyRange): Promise<StoredRow[]> {
    const range = [Buffer.from(from), Buffer.from(to), Math.min(limit, PAGE_ROWS), reverse];
    const rows = await this.#read(tablePage, [table, ...range]);
    return rows.map(({ key, value }) => ({ key: key.toString(), value: value! }));
  }

  async read(table: Table, keys: readonly string[]): Promise<(Uint8Array | undefined)[]> {
    const values: (Uint8Array | undefined)[] = [];
    do {
      const next = keys.slice(values.length, values.length + PAGE_ROWS).map((key) => Buffer.from(key));
      for (const { value } of await this.#read(keysPage, [table, next])) values.push(value ?? undefined);
    } while (values.length < keys.length);
    return values;
  }

  readBodies(keys: readonly string[]): Promise<(Uint8Array | undefined)[]> {
    return this.read('bodies', keys);
  }

  async commit(batch: readonly Change[], epoch: number): Promise<void> {
    const tenure = this.#open('write to');
    if (epoch !== tenure.epoch) throw this.#notOwned('write to');
    const values = batch.flatMap(({ value }) => value ?? []);
    return withJoined(values, (bytes) => this.#write(tenure, epoch, batch, bytes));
  }

  async #write(tenure: Tenure, epoch: number, batch: readonly Change[], bytes: Buffer): Promise<void> {
    const { connections, vacuum } = this.store;
    const verb = 'write to';
    const changes = [
      batch.map(({ table }) => table),
      batch.map(({ key }) => Buffer.from(key)),
      batch.map(({ value }) => value?.length),
      bytes,
    ];
    const { signal } = tenure.closing;
    const timeoutMs = TIMEOUT_MS + batch.length + Math.ceil(bytes.length / BYTES_PER_MS);
    for (let sends = 1; ; sends++) {
      const commit = ++tenure.sent;
      try {
        const values = [this.partition, epoch, tenure.written, commit, ...changes];
        const statement = { verb, text: WRITE_BATCH, values, pool: 'commits', timeoutMs, signal } as const;
        const [row] = await connections.run<{ accepted: boolean }>(statement);
        if (row!.accepted) break;
        throw this.#fenced(verb, tenure);
      } catch (error) {
        if (!isInDoubt(error)) throw error;
        if (await this.#wasWritten([this.partition, epoch, commit], signal, messageOf(error))) break;
        if (sends === SENDS_PER_COMMIT) throw ReflexError.from({ ...toFailure(error), outcome: 'refused' });
      }
    }
    tenure.written = tenure.sent;
    vacuum.wrote(batch.length, bytes.length);
  }

  async room(): Promise<number> {
    this.#open('measure');
    return NOMINAL_ROOM;
  }

  async close(): Promise<void> {
    const tenure = this.#tenure;
    if (tenure === undefined) return;
    this.#forget();
    const values = [this.partition, this.claims.member, tenure.claim];
    // If this fails, the member's next renewal frees the partition.
    await this.store.connections.call('release', values, { verb: 'release', timeoutMs: RELEASE_MS }).catch(ignore);
    tenure.closing.abort();
  }

  /** Asks until the database says what became of a commit whose answer was lost. */
  async #wasWritten(commit: number[], signal: AbortSignal, reason: string): Promise<boolean> {
    const { connections, log } = this.store;
    const verb = 'learn the outcome of a commit to';
    log.warn({ partition: this.partition, reason }, 'a commit is in doubt until the store answers');
    while (!signal.aborted && !connections.closed) {
      const options = { verb, pool: 'commits', signal } as const;
      const written = await connections.call<boolean | null>('settle', commit, options).catch(ignore);
      if (written === null) throw connections.failed(verb, 'it has no record of that owner', 'unknown');
      if (written !== undefined) return written;
      await sleep(SETTLE_RETRY_MS, undefined, { signal }).catch(ignore);
    }
    throw connections.failed(verb, 'it was closed before it answered', 'unknown');
  }

  async #read(text: string, values: unknown[]): Promise<PageRow[]> {
    const verb = 'read';
    const tenure = this.#open(verb);
    const { epoch, closing } = tenure;
    const isCurrent = tenure.expect();
    const statement = { verb, text, values: [this.partition, epoch, ...values], signal: closing.signal };
    const rows = await this.store.connections.run<PageRow>(statement);
    if (!isCurrent(rows[0]?.written)) throw this.#fenced(verb, tenure);
    return rows.filter(({ place }) => place !== null);
  }

  #open(verb: string): Tenure {
    if (this.#tenure?.epoch !== undefined) return this.#tenure;
    throw this.store.connections.failed(verb, `partition ${this.partition} is not open`);
  }

  #fenced(verb: string, tenure: Tenure): Error {
    if (tenure === this.#tenure && tenure.epoch !== undefined) this.claims.lose(this.partition);
    return this.#notOwned(verb);
  }

  #notOwned(verb: string): Error {
    return this.store.connections.failed(verb, `this server no longer owns partition ${this.partition}`);
  }

  #forget(): void {
    this.#tenure = undefined;
    this.claims.held.delete(this.partition);
  }
}
