import type { Node, Program, Statement } from 'acorn';

/** The name under which guarded code finds the function to call on each iteration of a loop. */
export const LOOP_GUARD = '__reflexmqLoop';

/**
 * Makes every loop call the guard, which throws once it has blocked the server for too long. A `vm` timeout would
 * cost 80 µs a call, miss loops after an `await`, and could stop the server's own code halfway through a change.
 * No line moves, so the source map still holds.
 */
export async function guardLoops(code: string): Promise<string> {
  const program = /\b(for|while)\b/.test(code) ? await parseIfValid(code) : undefined;
  if (program === undefined) return code;
  const insertions: [at: number, text: string][] = [];
  const guard = ({ body }: Node & { body: Statement }) => {
    insertions.push([body.start, `{${LOOP_GUARD}();`], [body.end, '}']);
  };
  const { simple } = await import('acorn-walk');
  simple(program, {
    ForStatement: guard,
    ForInStatement: guard,
    ForOfStatement: guard,
    WhileStatement: guard,
    DoWhileStatement: guard,
  });
  insertions.sort(([a], [b]) => a - b);
  const pieces = insertions.map(([at, text], index) => code.slice(insertions[index - 1]?.[0] ?? 0, at) + text);
  return pieces.join('') + code.slice(insertions.at(-1)?.[0] ?? 0);
}

/** What is wrong with the rest, such as a bad regular expression, is reported with its line when it is run. */
export async function parseIfValid(code: string): Promise<Program | undefined> {
  const { parse } = await import('acorn');
  try {
    return parse(code, { ecmaVersion: 'latest', sourceType: 'module' });
  } catch {
    return undefined;
  }
}
