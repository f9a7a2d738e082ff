/**
 * A row's key for a name that is random. Rows of one commit then lie side by side and share a page of the store,
 * where each would have a page of its own written.
 */
export function datedKey(name: string): string {
  return `${Date.now().toString(36)}.${name}`;
}

export function nameIn(key: string): string {
  return key.slice(key.indexOf('.') + 1);
}
