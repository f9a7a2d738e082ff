import { Writer } from './bytes.js';

/** This many are kept whatever their size, and more while they weigh little: one turn may write to thousands. */
const ALWAYS_KEPT = 64;
const MAX_WEIGHT = 16 * 1024 * 1024;

const spares: Writer[] = [];
let weight = 0;

const weightOf = ({ bytes }: Writer) => Math.max(bytes.length, 2048);

/** Idle connections hold no buffer: they borrow one for each frame. */
export function borrowWriter(): Writer {
  const writer = spares.pop();
  if (writer === undefined) return new Writer(1024);
  weight -= weightOf(writer);
  return writer;
}

export function returnWriter(writer: Writer): void {
  if (spares.length >= ALWAYS_KEPT && weight >= MAX_WEIGHT) return;
  spares.push(writer);
  weight += weightOf(writer);
}
