// A whole store for one user, in one transaction: what it writes appears all at once or never.
import { addressOf } from './address.js';
import { CheckedClient } from './client.js';
import { SqlConnections, ignore, reasonOf, type Statement, TIMEOUT_MS } from './connections.js';
import { type Database, databaseOn, type DatabaseOptions } from './index.js';
import { formatOf, migrate } from './migrations.js';

export interface ExclusiveDatabase extends Database {
  /** Host, port and database. */
  readonly label: string;
  /** Without this, `close` undoes everything. */
  commit(): Promise<void>;
}

/** Runs every statement on one connection, for as long as it takes. */
class OneConnection extends SqlConnections {
  readonly #client = new CheckedClient({
    ...this.address.config,
    keepAlive: true,
    // Nothing else notices a dead link here, and the system's own delay is two hours.
    keepAliveInitialDelayMillis: TIMEOUT_MS,
  });
  #connected: Promise<unknown> | undefined;

  override async run<Row>({ verb, text, values }: Statement): Promise<Row[]> {
    try {
      await (this.#connected ??= this.#client.connect());
      return (await this.#client.query(text, values)).rows as Row[];
    } catch (error) {
      throw this.failed(verb, reasonOf(error));
    }
  }

  async any(query: string): Promise<boolean> {
    return (await this.run({ verb: 'open', text: `${query} limit 1` })).length > 0;
  }

  override async close(): Promise<void> {
    if (this.closed) return;
    this.closed = true;
    await this.#client.end();
  }
}

/** No server can join, or write, until the transaction ends. */
const begin = `
  begin isolation level read committed;
  set local statement_timeout = 0;
  set local idle_in_transaction_session_timeout = 0;
  set local lock_timeout = '5s';
  lock table reflexmq.store, reflexmq.members, reflexmq.partitions in exclusive mode`;

const aStore = 'select from reflexmq.store';
const aServer = 'select from reflexmq.members where expires > clock_timestamp()';

/** Refuses a database that has no store, or whose store a server is using. */
export function openExclusively(url: string, options: Pick<DatabaseOptions, 'log'>): Promise<ExclusiveDatabase> {
  return hold(url, options, async (connection) => {
    if ((await formatOf(connection)) === 0 || !(await connection.any(aStore)))
      throw connection.failed('open', 'there is none. Name the database of a cluster');
    if (await connection.any(aServer))
      throw connection.failed('open', 'it is in use. Stop every server of the cluster, and let their leases run out');
  });
}

/** Refuses a database that has a store. */
export function createExclusively(url: string, options: DatabaseOptions): Promise<ExclusiveDatabase> {
  return hold(url, options, async (connection) => {
    if ((await formatOf(connection)) > 0 && (await connection.any(aStore)))
      throw connection.failed('create', 'the database is not empty: it has a store already. Name a new database');
  });
}

async function hold(
  url: string,
  options: DatabaseOptions,
  check: (connection: OneConnection) => Promise<void>,
): Promise<ExclusiveDatabase> {
  const connection = new OneConnection(addressOf(url));
  try {
    // Before the lock as well, which would hold up the servers of a store that is named by mistake.
    await check(connection);
    await migrate(connection);
    await connection.run({ verb: 'lock', text: begin });
    await check(connection);
    return {
      // A vacuum cannot run inside a transaction.
      ...(await databaseOn(connection, { wrote: ignore }, options)),
      label: connection.address.label,
      async commit() {
        // A transaction that has failed answers a bare commit by rolling back, with no error.
        await connection.run({ verb: 'commit to', text: 'select reflexmq.begin_write(); commit' });
      },
    };
  } catch (error) {
    await connection.close();
    throw error;
  }
}
