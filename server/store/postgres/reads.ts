import { SCAN_BYTES } from '../journal.js';

export const PAGE_ROWS = 1000;

export interface PageRow {
  key: Buffer;
  value: Buffer | null;
  /** Its position among the rows that were asked for, from 1. */
  place: number | null;
  /** The partition's last commit. */
  written: string;
}

/**
 * The start of `rows`, since `pg` reads values as hex in the event loop's time.
 * It has no row at all if epoch $2 has lost partition $1, whose new owner may have deleted
 * anything, and one without a `place` if `rows` is empty.
 */
const page = (rows: string) => `
  select key, value, place::int, written from reflexmq.partitions left join (
    select *, sum(coalesce(octet_length(value), 0)) over (order by place) - coalesce(octet_length(value), 0) as before
    from (${rows}) as wanted
  ) as page on before < ${SCAN_BYTES}
  where number = $1 and epoch = $2 order by place`;

/** At most $6 rows of table $3 from key $4 on and before $5, backwards if $7. */
export const tablePage = page(`
  select * from reflexmq.entries_between($1, $3, $4, $5, $6, $7) with ordinality as next (key, value, place)`);

/** The rows of table $3 with the keys $4. */
export const keysPage = page(`
  select * from reflexmq.entries_of($1, $3, $4) with ordinality as asked (key, value, place)`);
