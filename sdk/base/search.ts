import type { Fifo } from './fifo.js';

/** Binary search among places of which only the first ones pass the test. */
export function countLeading(length: number, passes: (at: number) => boolean): number {
  let low = 0;
  for (let high = length; low < high;) {
    const middle = (low + high) >>> 1;
    if (passes(middle)) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** In a list that is ordered by `seq`. */
export function findBySeq<T extends { seq: number }>(list: Fifo<T> | T[], seq: number): T | undefined {
  const item = list.at(countLeading(list.length, (at) => list.at(at)!.seq < seq));
  return item?.seq === seq ? item : undefined;
}
