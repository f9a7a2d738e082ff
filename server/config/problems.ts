import { ReflexError } from '../../sdk/protocol/errors.js';

export type Path = (string | number)[];

/** Gives `file:line` for a place in a value. */
export type Locate = (path: Path) => string;

export function invalid(where: string, problem: string, options?: ErrorOptions): ReflexError {
  return new ReflexError('INVALID_CONFIG', `${where}: ${problem}`, options);
}

/** Throws for the key at `path`. `problem` finishes the sentence that the key begins. */
export type Refuse = (path: Path, problem: string) => never;

export function refuser(locate: Locate): Refuse {
  return (path, problem) => {
    throw invalid(locate(path), `${label(path)} ${problem}`);
  };
}

/** A path as people write it, in quotes: `"reflexes[0].use"`. */
export function label(path: Path): string {
  const steps = path.map((step, index) => (typeof step === 'number' ? `[${step}]` : index ? `.${step}` : step));
  return JSON.stringify(steps.join(''));
}

/** The known word that `word` is probably a slip for. */
export function closest(word: string, known: readonly string[]): string | undefined {
  const typed = word.toLowerCase();
  let best: string | undefined;
  let least = Math.max(2, word.length / 3) + 0.5;
  for (const candidate of known) {
    if (Math.abs(candidate.length - word.length) >= least) continue;
    const edits = distance(typed, candidate.toLowerCase());
    if (edits < least && edits < word.length) [best, least] = [candidate, edits];
  }
  return best ?? known.find((candidate) => typed.length > 2 && candidate.toLowerCase().startsWith(typed));
}

function distance(a: string, b: string): number {
  let row = Array.from({ length: b.length + 1 }, (_, index) => index);
  for (let i = 0; i < a.length; i++) {
    const next = [i + 1];
    for (let j = 0; j < b.length; j++) {
      next.push(Math.min(next[j]! + 1, row[j + 1]! + 1, row[j]! + (a[i] === b[j] ? 0 : 1)));
    }
    row = next;
  }
  return row[b.length]!;
}
