/** The tables of the disk format. Keys and values mean nothing to a journal. */
export const tables = [
  'envelopes',
  'bodies',
  'services',
  'lanes',
  'idempotency',
  'storage',
  'codings',
  'results',
  'sessions',
  'pauses',
  'pages',
  'runs',
  'ids',
  'times',
  'totals',
  'rooms',
] as const;
export type Table = (typeof tables)[number];

/** Writes `value` under `key`, or deletes the key when there is no value. Keys are printable ASCII, at most 256 characters. */
export interface Change {
  table: Table;
  key: string;
  value?: Uint8Array;
  /** Whether users' bodies or replies are in it, so that codecs must see it. */
  holdsBodies?: boolean;
}

export const rowName = (table: Table, key: string): string => `${table}/${key}`;

/** The key in `bodies` of a job's reply. */
export const replyKey = (id: string): string => `reply ${id}`;

/** The key in `bodies` of a page's bodies, with which its key and those of its rows in `ids` and `times` end. */
export const segmentIn = (key: string): string => key.slice(key.lastIndexOf('/') + 1);

/** The key in `runs` of a page's run, with which its key begins. */
export const runIn = (key: string): string => key.split('/', 1)[0]!;

/** About the most that one commit takes of each kind: new mail, replies, and changes to envelopes. */
export const BATCH_BYTES = 32 * 1024 * 1024;

/** Stands for a row that is there and cannot be read. */
export class Unreadable {
  constructor(
    /** It follows the row's name, as in "fails its checksum". */
    readonly reason: string,
    /** The row may be sound, and the fault a codec's. */
    readonly byCodec = false,
  ) {}
}

/** The keys from `from` on and before `to`. */
export interface KeyRange {
  from: string;
  to: string;
  limit: number;
  /** Highest key first. */
  reverse?: boolean;
}

export interface StoredRow {
  key: string;
  value: Uint8Array | Unreadable;
}

/** About the most that one `scan` gives. */
export const SCAN_BYTES = 4 * 1024 * 1024;
const SCAN_ROWS = 1000;

/** A whole number from 0 up, as text that sorts as the number does. */
export const sortable = (number: number): string => Math.floor(number).toString(36).padStart(11, '0');

/** The first key after `key`, and the first after all that start with `prefix`. */
export const keyAfter = (key: string): string => `${key}\x01`;
export const keyAfterAll = (prefix: string): string => `${prefix}\x7f`;

export interface Ownership {
  /** Higher than that of every earlier owner. */
  epoch: number;
  /** Minted when the store is created, and the same ever after. */
  storeId: string;
}

/** Where a partition's state is kept. Every failure is a `ReflexError` with the code `STORE_FAILED`. */
export interface Journal {
  /** Whether it notices by itself that a row has changed on disk. */
  readonly hasChecksums?: boolean;

  /** Makes this the only writer. Refuses, changing nothing, a store that is held, damaged or of a newer format. */
  acquire(): Promise<Ownership>;

  /**
   * Visits a table in key order. `value` is valid only during the call. Rejects at a row that cannot be read, unless
   * there is a `skip` to tell.
   */
  load(
    table: Exclude<Table, 'bodies'>,
    visit: (key: string, value: Uint8Array) => void,
    skip?: (key: string, cause: Unreadable) => void,
  ): Promise<void>;

  /**
   * The caller's own copies of the first rows of a range, in key order. It may give fewer than `limit` to bound the
   * bytes, and gives none only if there are none. It is for `bodies`, and for tables that no codec sees.
   */
  scan(table: Table, range: KeyRange): Promise<StoredRow[]>;

  /**
   * The caller's own copies of rows, in the order asked for; `undefined` where there is none. It is for tables that no
   * codec sees.
   */
  read(table: Table, keys: readonly string[]): Promise<(Uint8Array | Unreadable | undefined)[]>;

  /** Like `read`, for rows of `bodies`. */
  readBodies(keys: readonly string[]): Promise<(Uint8Array | Unreadable | undefined)[]>;

  /**
   * Resolves once the whole batch is synced to disk. Rejects, writing nothing, if it cannot be written or `epoch`
   * no longer owns the partition; a later commit may succeed. The caller runs one commit at a time.
   */
  commit(batch: readonly Change[], epoch: number): Promise<void>;

  /** About how many more bytes fit while leaving room for the commits that delete. */
  room(): Promise<number>;

  close(): Promise<void>;
}

/** The rows from `from` on and before `to`, a scan at a time. */
export async function* scanAll(
  journal: Pick<Journal, 'scan'>,
  table: Table,
  from = '',
  to = keyAfterAll(''),
): AsyncGenerator<StoredRow[]> {
  for (let rows; (rows = await journal.scan(table, { from, to, limit: SCAN_ROWS })).length > 0;) {
    from = keyAfter(rows.at(-1)!.key);
    yield rows;
  }
}
