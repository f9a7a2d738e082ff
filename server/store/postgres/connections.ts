import { Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { messageOf, ReflexError } from '../../../sdk/protocol/errors.js';
import type { Address } from './address.js';
import { CheckedClient } from './client.js';

/** The most connections for each kind of work. They are kept apart so that no kind queues behind another. */
const poolSizes = { commits: 8, general: 4, leases: 2, vacuum: 1 };
type Pool = keyof typeof poolSizes;

export const TIMEOUT_MS = 10_000;
const GOODBYE_MS = 500;

/** Lock timeout, serialization failure and deadlock: the statement did nothing, and may succeed if run again. */
const contention = new Set(['55P03', '40001', '40P01']);
const READ_ONLY = '25006';

export interface Statement {
  /** Completes "Cannot … the store". */
  verb: string;
  text: string;
  values?: unknown[];
  pool?: Pool;
  /** For all of it, the wait for a connection too. */
  timeoutMs?: number;
  signal?: AbortSignal;
}

/**
 * One server's connections. Each statement is a transaction of its own and leaves no session state, so a paused
 * server holds no lock and a pooler may stand in between.
 */
export class SqlConnections {
  closed = false;
  readonly #pools = new Map<Pool, pg.Pool>();
  readonly #sockets = new Set<Socket>();
  readonly #aborts = new Set<() => void>();

  constructor(readonly address: Address) {}

  /** Rejects with `STORE_FAILED`, whose `outcome` is `'refused'` only if the statement certainly did nothing. */
  async run<Row>(statement: Statement): Promise<Row[]> {
    const defaultMs = Math.max(TIMEOUT_MS, this.address.config.connectionTimeoutMillis + TIMEOUT_MS / 2);
    const { verb, timeoutMs = defaultMs, signal } = statement;
    const { promise: expired, reject: expire } = rejectable();
    const timer = setTimeout(() => expire(new Error(`it did not answer within ${timeoutMs} ms`)), timeoutMs);
    const abort = () => expire(new Error('it was closed'));
    signal?.addEventListener('abort', abort);
    this.#aborts.add(abort);
    try {
      for (;;) {
        if (this.closed || signal?.aborted) throw this.failed(verb, 'it was closed');
        try {
          return await this.#attempt<Row>(statement, expired);
        } catch (error) {
          if (error instanceof ReflexError) throw error;
          // If this fails, so does the next attempt, which says why.
          await this.#attempt({ ...statement, text: 'select reflexmq.end_stalled()', values: [] }, expired).catch(
            ignore,
          );
        }
      }
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener('abort', abort);
      this.#aborts.delete(abort);
    }
  }

  /** Runs a function of the schema, and gives what it returns. */
  async call<Result>(name: string, values: unknown[], options: Omit<Statement, 'text' | 'values'>): Promise<Result> {
    const text = `select reflexmq.${name}(${values.map((_, index) => `$${index + 1}`).join()}) as result`;
    const [row] = await this.run<{ result: Result }>({ ...options, text, values });
    return row!.result;
  }

  failed(verb: string, reason: string, outcome: ReflexError['outcome'] = 'refused'): ReflexError {
    return new ReflexError('STORE_FAILED', `Cannot ${verb} the store at ${this.address.label}: ${reason}.`, {
      outcome,
    });
  }

  async close(): Promise<void> {
    if (this.closed) return;
    this.closed = true;
    for (const pool of this.#pools.values()) pool.end().catch(ignore);
    const gone = [...this.#sockets].map((socket) => new Promise((resolve) => socket.once('close', resolve)));
    await Promise.race([Promise.all(gone), sleep(GOODBYE_MS, undefined, { ref: false })]);
    for (const abort of this.#aborts) abort();
    for (const socket of this.#sockets) socket.destroy();
  }

  /** Throws the database's own error after contention, and a `ReflexError` after anything else. */
  async #attempt<Row>({ verb, text, values, pool = 'general' }: Statement, expired: Promise<never>): Promise<Row[]> {
    const connecting = this.#pool(pool).connect();
    let client: pg.PoolClient;
    try {
      client = await Promise.race([expired, connecting]);
    } catch (error) {
      connecting.then((late) => late.release(), ignore);
      throw this.failed(verb, reasonOf(error));
    }
    try {
      const { rows } = await Promise.race([client.query(text, values), expired]);
      client.release();
      return rows as Row[];
    } catch (error) {
      const contended = error instanceof pg.DatabaseError && contention.has(error.code ?? '');
      // Dropped, because it may hang, or lead to a primary that has since been demoted.
      client.release(!contended);
      throw contended ? error : this.failed(verb, reasonOf(error), isRefusal(error) ? 'refused' : 'unknown');
    }
  }

  #pool(name: Pool): pg.Pool {
    let pool = this.#pools.get(name);
    if (pool === undefined) {
      pool = new pg.Pool({
        ...this.address.config,
        max: poolSizes[name],
        Client: CheckedClient,
        idleTimeoutMillis: 30_000,
        stream: () => this.#socket(),
      });
      // A broken connection leaves the pool by itself.
      pool.on('error', ignore);
      this.#pools.set(name, pool);
    }
    return pool;
  }

  #socket(): Socket {
    const socket = new Socket();
    this.#sockets.add(socket);
    // `pg` waits for the other end to close, which a dead one never does.
    socket.once('finish', () => socket.destroy());
    return socket.once('close', () => this.#sockets.delete(socket));
  }
}

export const isInDoubt = (error: unknown) => error instanceof ReflexError && error.outcome === 'unknown';

export function ignore(): void {}

function rejectable() {
  let reject!: (error: Error) => void;
  const promise = new Promise<never>((_, fail) => (reject = fail));
  promise.catch(ignore);
  return { promise, reject };
}

/** An ERROR rolls back. A FATAL or PANIC may come after the commit, and class 08 may be a pooler that lost its link. */
function isRefusal(error: unknown): boolean {
  if (!(error instanceof pg.DatabaseError)) return false;
  return error.code === READ_ONLY || (error.severity === 'ERROR' && !error.code?.startsWith('08'));
}

export function reasonOf(error: unknown): string {
  // A host with several addresses fails with one error for each, and no message of its own.
  if (error instanceof AggregateError) return error.errors.map(messageOf).join(', ');
  const reason = messageOf(error);
  return /^SASL: .*client password must be/.test(reason)
    ? 'it asks for a password. Give one in the URL or in PGPASSWORD'
    : reason;
}
