import { parseArgs } from 'node:util';
import { messageOf } from '../../sdk/protocol/errors.js';
import { closest } from '../config/problems.js';
import { type Command, type Flags, type Group, UsageError, type Values } from './command.js';
import { columns, paragraphs } from './table.js';

export const indented = (rows: string[][]): string[] => columns(rows).map((line) => `  ${line}`);

export function helpOf(name: string, { summary, operands, flags, notes = [], example }: Command): string[] {
  const options = indented(Object.entries(flags).map(([flag, [value, meaning]]) => [`--${flag} ${value}`, meaning]));
  return paragraphs([`Usage: reflexmq ${name} ${operands}`.trim()], [`${summary}.`], notes, options, [
    `Example: ${example}`,
  ]);
}

export function helpOfGroup(name: string, { summary, commands }: Group): string[] {
  const entries = Object.entries(commands);
  return paragraphs(
    [`Usage: reflexmq ${name} [${Object.keys(commands).join('|')}] [--help]`],
    [`${summary}.`],
    indented(entries.map(([word, command]) => [`${word} ${command.operands}`, command.summary])),
    entries.map(([, { example }]) => `Example: ${example}`),
  );
}

/** Looks a word up among the commands of `parent`. */
export function pick<Entry>(entries: Record<string, Entry>, word: string, parent: string): Entry {
  if (Object.hasOwn(entries, word)) return entries[word]!;
  const guess = closest(word, Object.keys(entries));
  if (word.startsWith('-')) throw new UsageError(`the command comes before its flags. See ${parent} --help.`);
  throw new UsageError(
    `there is no command "${word}". ${guess ? `Did you mean "${guess}"?` : `See ${parent} --help.`}`,
  );
}

export function parse(name: string, { flags, operands }: Command, args: string[]) {
  const options = Object.fromEntries(
    Object.entries(flags).map(([flag, [value]]) => [
      flag,
      { type: value === '' ? 'boolean' : 'string', multiple: value.endsWith('...') } as const,
    ]),
  );
  try {
    const { values, positionals, tokens } = parseArgs({ args, options, allowPositionals: true, tokens: true });
    // The last would win in silence, and `--event a --event b` would seem to cover both.
    const once = tokens.flatMap((token) =>
      token.kind === 'option' && !options[token.name]!.multiple ? token.name : [],
    );
    const twice = once.find((flag, index) => once.indexOf(flag) < index);
    if (twice !== undefined) throw new Error(`--${twice} is given twice`);
    countOperands(name, operands, positionals);
    return { values: values as Values<Flags>, positionals };
  } catch (error) {
    const [problem = ''] = messageOf(error).split(/\.\s/);
    if (/^Unknown option '-\d/.test(problem)) throw new UsageError('a negative number goes last, after --');
    const unknown = /^Unknown option '--(.+)'/.exec(problem)?.[1];
    const guess = unknown && closest(unknown, Object.keys(flags));
    throw new UsageError(`${problem}. ${guess ? `Did you mean --${guess}? ` : ''}See reflexmq ${name} --help.`);
  }
}

function countOperands(name: string, shown: string, operands: string[]): void {
  const words = shown.split(' ').filter(Boolean);
  const missing = words.slice(operands.length).filter((word) => !word.startsWith('['));
  if (missing.length > 0) throw new Error(`${name} needs ${missing.join(' ')}`);
  if (operands.length > words.length && !shown.includes('...'))
    throw new Error(`Unexpected argument '${operands[words.length]}'`);
}
