/** A test for whether `search` is any part of one of the texts, in any letter case. */
export function searchFor(search = ''): (texts: readonly (string | undefined)[]) => boolean {
  const sought = search.toLowerCase();
  return (texts) => sought === '' || texts.some((text) => text?.toLowerCase().includes(sought));
}

/** The values of a profile, as a search looks through them. */
export function textsOf(value: unknown): string[] {
  return typeof value === 'object' && value !== null ? Object.values(value).flatMap(textsOf) : [String(value)];
}
