import { closest, invalid } from './problems.js';

/** The keys of each object or array whose text came from the environment, and so may stand for a number or boolean. */
export const substitutedKeys = new WeakMap<object, ReadonlySet<string>>();

const REFERENCE = /\$\$\{|\$\{(?:([A-Za-z_]\w*)(?::-([^{}]*))?\})?/g;

/** Replaces `${NAME}` and `${NAME:-default}`. `$${` stands for a literal `${`. */
export function substitute(text: string, where: () => string): string {
  return text.replace(REFERENCE, (match, name?: string, fallback?: string) => {
    if (match === '$${') return '${';
    if (name === undefined) throw invalid(where(), 'a variable is written ${NAME}. For a literal "${", write "$${".');
    const value = Object.hasOwn(process.env, name) ? process.env[name] : undefined;
    if (fallback !== undefined) return value || fallback;
    if (value !== undefined) return value;
    const similar = closest(name, Object.keys(process.env));
    const fix = `Set it, or give a default: \${${name}:-value}.${similar ? ` Or did you mean ${similar}?` : ''}`;
    throw invalid(where(), `the environment variable ${name} is not set. ${fix}`);
  });
}

/** The number or boolean that a variable's text spells, if `types` asks for one. */
export function convert(text: string, types: readonly string[]): number | boolean | undefined {
  const word = text.trim().toLowerCase();
  if (types.includes('boolean') && (word === 'true' || word === 'false')) return word === 'true';
  if ((types.includes('integer') || types.includes('number')) && /^-?\d+(\.\d+)?$/.test(word)) return Number(word);
  return undefined;
}
