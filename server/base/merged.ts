/**
 * `{ ...base, ...more }`, for an object that is kept or often read. Where a spread is followed by new keys, V8 gives
 * each result a hidden class of its own: that takes 300 bytes, and slows all the code that reads such objects.
 */
export function merged<Base extends object, More extends object>(base: Base | undefined, more: More): Base & More {
  return Object.assign({}, base, more) as Base & More;
}
