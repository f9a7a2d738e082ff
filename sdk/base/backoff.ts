/** The wait before a retry: `firstMs` at attempt 0, and twice as long at each one after it, up to `maxMs`. */
export function backoffMs(attempt: number, firstMs: number, maxMs: number): number {
  // Past 2^1023 the factor is Infinity, and a `firstMs` of 0 would give NaN.
  return Math.min(firstMs * 2 ** Math.min(attempt, 1023), maxMs);
}
