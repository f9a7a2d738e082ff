const CLASS = String.raw`\[(?:\\.|[^\\\]])*\]`;
const TOKEN = new RegExp(String.raw`\\[pPu]\{[^}]*\}|\\.|${CLASS}|\{\d*,?\d*\}|\(\?P<|[{}\]]`, 'gsu');
/** A hyphen beside a class such as `\w` makes no range. */
const IN_CLASS = /\\[dDwWsS]-?|-(?=\\[dDwWsS])|\\./gsu;
const POSIX_CLASS = /\[:\^?\w+:\]/;

const spellings: Record<string, string> = {
  '{': '\\{',
  '}': '\\}',
  '{}': '\\{\\}',
  ']': '\\]',
  // Python's and Rust's, which pydantic passes on.
  '(?P<': '(?<',
  '\\A': '^',
  '\\z': '$',
  '\\Z': '$',
};

/** What `\s` and `\S` mean in JavaScript, as ranges. RE2's own are ASCII. */
const spaces = String.raw`\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff`;
const others = String.raw`\x00-\x08\x0e-\x1f!-\x9f\xa1-\u167f\u1681-\u1fff\u200b-\u2027\u202a-\u202e\u2030-\u205e\u2060-\u2fff\u3001-\ufefe\uff00-\u{10ffff}`;
const ranges: Record<string, string> = { '\\s': spaces, '\\S': others };

/** RE2 knows only the short names. */
const categories = new Map(
  Object.entries({ Letter: 'L', Mark: 'M', Number: 'N', Punctuation: 'P', Symbol: 'S', Separator: 'Z' }),
);

/** Reads a pattern with the `u` flag, and forgives what JavaScript forgives without it. Throws at a backreference. */
export function parsePattern(source: string): RegExp {
  const backreference = source.match(/\\./gs)?.find((escape) => /[1-9k]/.test(escape));
  if (backreference !== undefined) throw new Error(`${backreference} is a backreference`);
  if (POSIX_CLASS.test(source)) return new RegExp(source, 'u');
  const strict = source.replace(TOKEN, (token) =>
    token.startsWith('[') ? token.replace(IN_CLASS, spellInClass) : (spellings[token] ?? spellEscape(token)),
  );
  return strict.startsWith('(?i)') ? new RegExp(strict.slice(4), 'iu') : new RegExp(strict, 'u');
}

const spellInClass = (token: string) => (/^(\\\w)?-$/.test(token) ? token.replace('-', '\\x2d') : spellEscape(token));

/** An escaped character that is no letter or digit stands for itself. */
const spellEscape = (token: string) =>
  /^\\[^a-zA-Z\d]$/u.test(token) ? `\\u{${token.codePointAt(1)!.toString(16)}}` : token;

/** Rewrites the classes that RE2 reads differently. */
export function forRe2({ source }: RegExp): string {
  return source
    .replace(/(\\[pP])\{(\w+)\}|\\./gs, (token, escape: string, name: string) =>
      categories.has(name) ? `${escape}{${categories.get(name)}}` : token,
    )
    .replace(new RegExp(String.raw`\\.|${CLASS}|\.`, 'gs'), (token) => {
      if (token === '.') return String.raw`[^\n\r\u2028\u2029]`;
      if (token === '[^]') return `[${spaces}${others}]`;
      if (token === '[]') return `[^${spaces}${others}]`;
      if (token.startsWith('[')) return token.replace(/\\./gs, (escape) => ranges[escape] ?? escape);
      return token in ranges ? `[${ranges[token]}]` : token;
    });
}
