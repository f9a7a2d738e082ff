#!/usr/bin/env node
import { readFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import { messageOf } from '../../sdk/protocol/errors.js';
import { closest } from '../config/problems.js';
import { backup } from './backup.js';
import { check } from './check.js';
import { type Command, UsageError } from './command.js';
import { hashPassword } from './hash-password.js';
import { init } from './init.js';
import { create } from './new.js';
import { serve } from './serve.js';

const commands = new Map<string, Command>(
  Object.entries({ init, serve, check, new: create, backup, 'hash-password': hashPassword }),
);

function overview(): string {
  const lines = [...commands].map(([name, { summary }]) => `  ${name.padEnd(14)} ${summary}`);
  return ['Usage: reflexmq COMMAND [--help]', '', ...lines].join('\n');
}

function helpOf(name: string, { summary, operands, flags, example }: Command): string {
  const lines = Object.entries(flags).map(
    ([flag, [value, meaning]]) => `  ${`--${flag} ${value}`.padEnd(14)} ${meaning}`,
  );
  return [
    `Usage: reflexmq ${name} ${operands}`.trim(),
    '',
    `${summary}.`,
    ...(lines.length ? ['', ...lines] : []),
    '',
    `Example: ${example}`,
  ].join('\n');
}

async function main([name = '--help', ...args]: string[]): Promise<void> {
  if (['--help', '-h', 'help'].includes(name)) return console.log(overview());
  if (['--version', '-v'].includes(name)) {
    return console.log(
      (JSON.parse(readFileSync(new URL('../../../package.json', import.meta.url), 'utf8')) as { version: string })
        .version,
    );
  }
  const command = commands.get(name);
  if (command === undefined) {
    const guess = closest(name, [...commands.keys()]);
    throw new UsageError(
      `there is no command "${name}". ${guess ? `Did you mean "${guess}"?` : 'See reflexmq --help.'}`,
    );
  }
  if (args.includes('--help') || args.includes('-h')) return console.log(helpOf(name, command));
  const { values, positionals } = parse(name, command, args);
  await command.run(values, positionals);
}

function parse(name: string, { flags, operands }: Command, args: string[]) {
  const options = Object.fromEntries(Object.keys(flags).map((flag) => [flag, { type: 'string' } as const]));
  try {
    const parsed = parseArgs({ args, options, allowPositionals: operands !== '' });
    const extra = parsed.positionals[operands.split(' ').length];
    if (extra !== undefined) throw new Error(`Unexpected argument '${extra}'`);
    return parsed;
  } catch (error) {
    throw new UsageError(`${messageOf(error).split(/\.\s/)[0]}. See reflexmq ${name} --help.`);
  }
}

// Taken now, since it is guarded while reflexes run.
const exit = process.exit.bind(process);
// A reflex may have left a timer or socket open, so the process is ended rather than left to end.
main(process.argv.slice(2)).then(
  () => exit(0),
  (error: unknown) => {
    console.error(`reflexmq: ${messageOf(error)}`);
    exit(error instanceof UsageError ? 2 : 1);
  },
);
