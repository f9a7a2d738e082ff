import { randomUUID } from 'node:crypto';
import type { SqlConnections } from './connections.js';
import type { Vacuum } from './vacuum.js';

/** No value deletes the key. */
export type SharedRow = [key: string, value: Uint8Array | undefined];

export interface SharedChanges {
  /** What to ask with next time. */
  version: number;
  /** Whether `rows` is the whole set, so that any other key is deleted. */
  complete: boolean;
  rows: SharedRow[];
}

/** Rows that all servers share and any may write. The last write wins. */
export interface SharedRows {
  /** Durable when it resolves. One caller's writes apply in order. One that rejects as `'unknown'` may have applied. */
  write(rows: readonly SharedRow[]): Promise<void>;

  /** What has changed since `version`, deletions too. For 0, or one whose deletions are forgotten, the whole set. */
  changes(version: number): Promise<SharedChanges>;
}

interface ChangeRow {
  newest: string;
  complete: boolean;
  key: Buffer | null;
  value: Buffer | null;
}

/** One statement, so that the version and the rows come from one snapshot. */
const changesSince = `
  select newest, complete, key, value from (
    select shared_version as newest, $1::bigint not between shared_horizon and shared_version as complete
    from reflexmq.store where single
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

  async changes(version: number): Promise<SharedChanges> {
    const found = await this.connections.run<ChangeRow>({ verb: 'read', text: changesSince, values: [version] });
    const { newest, complete } = found[0]!;
    const rows: SharedRow[] = [];
    for (const { key, value } of found) if (key !== null) rows.push([key.toString(), value ?? undefined]);
    return { version: Number(newest), complete, rows };
  }
}
