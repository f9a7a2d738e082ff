#!/usr/bin/env node
// The command that is installed is a bundle of this file: see scripts/bundle-command.js.
import { version } from '../base/version.js';
import { backup } from './backup.js';
import { check } from './check.js';
import { clear } from './clear.js';
import { compact } from './compact.js';
import type { Command, Group } from './command.js';
import { asyncapi, types } from './contracts.js';
import { deadLetters } from './dead-letters.js';
import { drain } from './drain.js';
import { report } from './exit.js';
import { hashPassword } from './hash-password.js';
import { init } from './init.js';
import { cancel, jobs } from './jobs.js';
import { listen } from './listen.js';
import { migrate } from './migrate.js';
import { create } from './new.js';
import { print } from './output.js';
import { pools } from './pools.js';
import { queues } from './queues.js';
import { reflexes } from './reflexes.js';
import { join, rooms } from './rooms.js';
import { routes } from './routes.js';
import { schedules } from './schedules.js';
import { publish, request, result, send } from './send.js';
import { serve } from './serve.js';
import { pause, resume, services } from './services.js';
import { status } from './status.js';
import { paragraphs } from './table.js';
import { tail } from './tail.js';
import { helpOf, helpOfGroup, indented, parse, pick } from './usage.js';

type Commands = Record<string, Command | Group>;

const sections: Record<string, Commands> = {
  'Run a server': {
    init,
    serve,
    check,
    new: create,
    backup,
    compact,
    migrate,
    'hash-password': hashPassword,
  },
  'Send and receive': {
    send,
    request,
    result,
    listen,
    publish,
    join,
  },
  'Look and operate': {
    status,
    services,
    queues,
    rooms,
    jobs,
    cancel,
    clear,
    tail,
    reflexes,
    'dead-letters': deadLetters,
    routes,
    schedules,
    pools,
    pause,
    resume,
    drain,
  },
  'Write contracts': {
    types,
    asyncapi,
  },
};
const commands = Object.assign({}, ...Object.values(sections)) as Commands;

function overview(): string[] {
  const lists = Object.entries(sections).map(([title, entries]) => [
    `${title}:`,
    ...indented(Object.entries(entries).map(([name, { summary }]) => [name.padEnd(13), summary])),
  ]);
  return paragraphs(['Usage: reflexmq COMMAND [--help]'], ...lists);
}

/** What follows `--` is an operand, whatever it looks like. */
function hasFlag(args: string[], ...flags: string[]): boolean {
  return flags.includes(args.find((arg) => arg === '--' || flags.includes(arg)) ?? '');
}

async function main([name = '--help', ...args]: string[]): Promise<void> {
  if (name === 'help') return main([...args, '--help']);
  if (name === '--help' || name === '-h') return print(overview());
  if (name === '--version' || name === '-v') return print(version);
  const entry = pick(commands, name, 'reflexmq');
  if (!('commands' in entry)) return run(name, entry, args);
  const [word = '-', ...rest] = args;
  if (!word.startsWith('-')) return run(`${name} ${word}`, pick(entry.commands, word, `reflexmq ${name}`), rest);
  if (hasFlag(args, '--help', '-h')) return print(helpOfGroup(name, entry));
  return main([name, Object.keys(entry.commands)[0]!, ...args]);
}

async function run(name: string, command: Command, args: string[]): Promise<void> {
  if (hasFlag(args, '--help', '-h')) return print(helpOf(name, command));
  const { values, positionals } = parse(name, command, args);
  await command.run(values, positionals);
}

// Taken now, since it is guarded while reflexes run.
const exit = process.exit.bind(process);
const args = process.argv.slice(2);
// A reflex may have left a timer or socket open, so the process is ended rather than left to end.
main(args).then(
  () => exit(0),
  async (error: unknown) => exit(await report(error, hasFlag(args, '--json'))),
);
