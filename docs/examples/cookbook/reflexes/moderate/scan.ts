export function isBanned(text: string, patterns: readonly string[]): boolean {
  // Takes off accents and invisible characters, so that they cannot hide a word.
  const plain = text.normalize('NFKD').replace(/[\p{M}\p{Cf}]/gu, '');
  return patterns.map((pattern) => new RegExp(pattern, 'iu')).some((pattern) => pattern.test(plain));
}
