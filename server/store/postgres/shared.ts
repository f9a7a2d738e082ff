import { randomUUID } from 'node:crypto';
import type { SqlConnections } from './connections.js';
import type { Vacuum } from './vacuum.js';

/** No value deletes the key. */
export type SharedRow = [key: string, value: Uint8Array | undefined];

/** A number holds only for the run of PostgreSQL that gave it: a promoted replica may give the same ones again. */
export type SharedVersion = 0 | { number: string; run: string };

export interface SharedChanges {
  /** What to ask with next time. */
  version: SharedVersion;
  /** Whether `rows` is the whole set, so that any other key is deleted. */
  complete: boolean;
  rows: SharedRow[];
}

/** Rows that all servers share and any may write. The last write wins. */
export interface SharedRows {
  /** Durable when it resolves. One caller's writes apply in order. One that rejects as `'unknown'` may have applied. */
  write(rows: readonly SharedRow[]): Promise<void>;

  /** What has changed since `version`, deletions too. For 0, or one that is too old for that, the whole set. */
  changes(version: SharedVersion): Promise<SharedChanges>;
}

interface ChangeRow {
  newest: string;
  run: string;
  complete: boolean;
  key: Buffer | null;
  value: Buffer | null;
}

/** One statement, so that the version and the rows come from one snapshot. */
const changesSince = `
  select newest, run, complete, key, value from (
    select shared_version as newest, run,
      run <> $2 or $1::bigint not between shared_horizon and shared_version as complete
    from reflexmq.store, cast(extract(epoch from pg_postmaster_start_time()) as text) as run where single
  ) as state left join lateral (
    select * from reflexmq.shared where complete and value is not null
    union all
    select * from reflexmq.shared where not complete and version > $1
  ) as changed on true order by version`;

export class PostgresSharedRows implements SharedRows {
  readonly #writer = randomUUID();
  #turn = 0;

  constructor(
    readonly connections: SqlConnections,
    readonly vacuum: Pick<Vacuum, 'wrote'>,
  ) {}

  async write(changes: readonly SharedRow[]): Promise<void> {
    // One statement cannot change a row twice.
    const rows = new Map(changes.map(([key, value]) => [key.toWellFormed(), value]));
    const keys = [...rows.keys()].map((key) => Buffer.from(key));
    const values = [...rows.values()];
    await this.connections.call('write_shared', [this.#writer, ++this.#turn, keys, values], { verb: 'write to' });
    const bytes = values.reduce((sum, value) => sum + (value?.length ?? 0), 0);
    this.vacuum.wrote(rows.size, bytes);
  }

  async changes(version: SharedVersion): Promise<SharedChanges> {
    const values = version === 0 ? [0, ''] : [version.number, version.run];
    const found = await this.connections.run<ChangeRow>({ verb: 'read', text: changesSince, values });
    const { newest, run, complete } = found[0]!;
    const rows: SharedRow[] = [];
    for (const { key, value } of found) if (key !== null) rows.push([key.toString(), value ?? undefined]);
    return { version: { number: newest, run }, complete, rows };
  }
}
