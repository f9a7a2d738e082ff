import { type ComponentChildren, Fragment } from 'preact';
import { count } from './format.js';
import { setParams, usePlace } from './place.js';

/** A number is shown as a count. `figures` and `actions` are set to the right, and `wide` gets more room. */
export type Column<Row> = [
  heading: string,
  cell: (row: Row) => ComponentChildren,
  kind?: 'figures' | 'actions' | 'wide',
];

export interface TableProps<Row> {
  rows: readonly Row[] | undefined;
  columns: Column<Row>[];
  keyOf: (row: Row, index: number) => string;
  empty: string;
  /** Shown below a row that has been opened by its first cell. It is made, and asks the server, only then. */
  detail?: (row: Row) => ComponentChildren;
}

export function Table<Row>({ rows, columns, keyOf, empty, detail }: TableProps<Row>) {
  const opened = usePlace().params.getAll('open');
  if (rows === undefined) return null;
  if (rows.length === 0) return <p class="empty">{empty}</p>;
  const toggle = (key: string) =>
    setParams({ open: opened.includes(key) ? opened.filter((other) => other !== key) : [...opened, key] });

  const linesOf = (row: Row, index: number) => {
    const key = keyOf(row, index);
    const more = detail?.(row);
    const isOpen = Boolean(more) && opened.includes(key);
    const opener = (cell: ComponentChildren) => (
      <button class="opener" aria-expanded={isOpen} onClick={() => toggle(key)}>
        {cell}
      </button>
    );
    return (
      <Fragment key={key}>
        <tr>
          {columns.map(([heading, cell, kind], at) => (
            <td class={kind} data-heading={heading}>
              {more && at === 0 ? opener(cell(row)) : shown(cell(row))}
            </td>
          ))}
        </tr>
        {isOpen && (
          <tr class="detail">
            <td colSpan={columns.length}>{more}</td>
          </tr>
        )}
      </Fragment>
    );
  };
  return (
    <div class="table">
      <table>
        <thead>
          <tr>
            {columns.map(([heading, , kind]) => (
              <th scope="col" class={kind}>
                {heading}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>{rows.map(linesOf)}</tbody>
      </table>
    </div>
  );
}

function shown(cell: ComponentChildren) {
  return typeof cell === 'number' ? <span class={cell === 0 ? 'quiet' : ''}>{count(cell)}</span> : cell;
}
