import { useEffect, useRef } from 'preact/hooks';
import type { Service } from '../../../sdk/index.js';
import { count } from './format.js';
import { type Polled, usePoll } from './hooks.js';
import { Problem } from './parts.js';
import { linkWith, setParams, useParam, usePlace } from './place.js';
import { Table, type TableProps } from './table.js';

const PAGE_ROWS = 100;
const TYPING_MS = 250;

export interface Page<Row> {
  rows: readonly Row[];
  /** On all pages, if the server counts them. */
  total?: number;
  /** Asks for the next page, if there is one. */
  cursor?: string;
}

interface Query {
  search: string;
  cursor: string | undefined;
  limit: number;
}

/** Polls the page that the URL names. That has the cursor of each page on the way to it, so that there is a way back. */
export function usePage<P extends Page<unknown>>(
  ask: (client: Service, query: Query) => Promise<P>,
  inputs: unknown[] = [],
): Polled<P> {
  const { params } = usePlace();
  const query = { search: params.get('search') ?? '', cursor: params.getAll('after').at(-1), limit: PAGE_ROWS };
  return usePoll((client) => ask(client, query), [query, inputs]);
}

/** For a list that the server pages by position. */
export async function byOffset<Row>(
  { cursor, ...query }: Query,
  ask: (params: { search: string; offset: number; limit: number }) => Promise<[rows: Row[], total: number]>,
): Promise<Page<Row>> {
  const offset = Number(cursor ?? 0);
  return pageAt(offset, ...(await ask({ ...query, offset })));
}

/** For a short list that the server gives whole. */
export function inBrowser<Row>(
  { search, cursor, limit }: Query,
  all: Row[],
  textsOf: (row: Row) => string[],
): Page<Row> {
  const found = all.filter((row) => textsOf(row).some((text) => text.toLowerCase().includes(search.toLowerCase())));
  const offset = Number(cursor ?? 0);
  return pageAt(offset, found.slice(offset, offset + limit), found.length);
}

function pageAt<Row>(offset: number, rows: Row[], total: number): Page<Row> {
  const end = offset + rows.length;
  return { rows, total, cursor: rows.length > 0 && end < total ? String(end) : undefined };
}

/** Another search or filter begins at its first page. */
export const narrow = (name: string, value: string): void => setParams({ [name]: value, after: [], open: [] });

export function Search({ label, name = 'search' }: { label: string; name?: string }) {
  const search = useParam(name);
  const input = useRef<HTMLInputElement>(null);
  const timer = useRef<number | undefined>(undefined);
  const typed = () => input.current!.value.trim();
  const apply = () => {
    clearTimeout(timer.current);
    timer.current = undefined;
    if (typed() !== search) narrow(name, typed());
  };
  useEffect(() => {
    if (timer.current === undefined && typed() !== search) input.current!.value = search;
  }, [search]);
  useEffect(() => () => clearTimeout(timer.current), []);
  return (
    <input
      ref={input}
      type="search"
      maxLength={250}
      aria-label={label}
      placeholder={label}
      onChange={apply}
      onInput={() => {
        clearTimeout(timer.current);
        timer.current = window.setTimeout(apply, TYPING_MS);
      }}
    />
  );
}

type PagedTableProps<Row> = Omit<TableProps<Row>, 'rows'> & {
  page: Polled<Page<Row>>;
  /** The params of the URL that narrow it. */
  filters?: string[];
};

/** `empty` is for a list that has nothing at all. */
export function PagedTable<Row>({
  page: { value, error, isStale },
  filters = ['search'],
  empty,
  ...table
}: PagedTableProps<Row>) {
  const { params } = usePlace();
  const trail = params.getAll('after');
  const sought = filters.flatMap((name) => params.getAll(name).map((text) => `“${text}”`)).join(' and ');
  const nothing = trail.length > 0 ? 'Nothing is left on this page.' : sought ? `Nothing matches ${sought}.` : empty;
  const step = (name: string, after: string[]) => (
    <a class="button" href={linkWith({ after, open: [] })} onClick={() => scrollTo(0, 0)}>
      {name}
    </a>
  );
  const { rows = [], total, cursor } = value ?? {};
  const isPaged = trail.length > 0 || cursor !== undefined;
  return (
    <div aria-busy={isStale}>
      <Problem error={error} />
      <Table {...table} rows={isStale ? rows : value?.rows} empty={isStale ? 'Loading…' : nothing} />
      {!isStale && (isPaged || rows.length > 0) && (
        <nav class="pager" aria-label="Pages">
          <span class="quiet">
            Showing {count(rows.length)}
            {total !== undefined && ` of ${count(total)}`}
            {isPaged && `, page ${trail.length + 1}`}
          </span>
          {trail.length > 1 && step('First', [])}
          {trail.length > 0 && step('Previous', trail.slice(0, -1))}
          {cursor !== undefined && step('Next', [...trail, cursor])}
        </nav>
      )}
    </div>
  );
}
