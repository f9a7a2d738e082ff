import { printable } from '../base/printable.js';

type Cell = string | number | undefined;

/** A longer cell pushes its own row out of line, and not the whole table. Nothing is cut. */
const MAX_WIDTH = 48;
const WIDE = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}\p{Emoji_Presentation}\uff01-\uff60]/gu;

function widthOf(text: string): number {
  return text
    .replace(/[\p{M}\p{Cf}]/gu, '')
    .replace(WIDE, '..')
    .replace(/./gu, '.').length;
}

export function columns(rows: readonly (readonly Cell[])[]): string[] {
  const texts = rows.map((row) => row.map((cell) => printable(String(cell ?? '-'))));
  const widths: number[] = [];
  for (const row of texts)
    for (const [at, text] of row.entries())
      if (widthOf(text) <= MAX_WIDTH) widths[at] = Math.max(widths[at] ?? 0, widthOf(text));
  const padded = (text: string, at: number) => text + ' '.repeat(Math.max(0, (widths[at] ?? 0) - widthOf(text)));
  return texts.map((row) => row.map(padded).join('  ').trimEnd());
}

/** One column for each key of `cells`, or the sentence `none` if there are no items. */
export function table<Item>(
  items: readonly Item[],
  none: string | undefined,
  cells: Record<string, (item: Item) => Cell>,
): string[] {
  if (items.length === 0) return none === undefined ? [] : [none];
  return columns([Object.keys(cells), ...items.map((item) => Object.values(cells).map((cell) => cell(item)))]);
}

/** Labelled values, without those that are missing. */
export function facts(values: Record<string, Cell>): string[] {
  return columns(Object.entries(values).filter(([, value]) => value !== undefined));
}

export function paragraphs(...parts: (readonly string[])[]): string[] {
  return parts.flatMap((lines) => (lines.length > 0 ? ['', ...lines] : [])).slice(1);
}
