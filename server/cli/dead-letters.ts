import type { DeadLetter } from '../../sdk/index.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import { clientFlags, withService } from './client.js';
import { type Command, defineCommand, type Group, UsageError } from './command.js';
import { integerFlag } from './flags.js';
import { filterFlags, matchOf } from './input.js';
import { indentedJson, note, show, withProgress } from './output.js';
import { facts, paragraphs, table } from './table.js';
import { ago, counted, nameOf, profileText, reasonText, stackLines } from './words.js';

const LIMIT = 100;

/** Whether it leaves anything out. `*` and `{}` are other ways to say "all". */
function narrows(part: unknown): boolean {
  if (Array.isArray(part)) return part.every(narrows);
  if (typeof part === 'object' && part !== null) return Object.values(part).some(narrows);
  return !/^[*.]+$/.test(String(part));
}

const notFound = (id: string) =>
  new ReflexError('NOT_FOUND', `no dead letter matches "${id}". To find a message, use reflexmq status ID.`);

const list = defineCommand({
  summary: 'List dead letters, oldest first',
  operands: '',
  flags: { ...filterFlags, limit: ['N', `at most this many (default ${LIMIT})`], ...clientFlags },
  example: 'reflexmq dead-letters list --to billing',

  async run(flags) {
    const limit = integerFlag('limit', flags.limit, 1) ?? LIMIT;
    const match = matchOf(flags);
    await withService(flags, async (service) => {
      const letters = await service.deadLetters({ ...match, limit });
      await show(flags, letters, () =>
        table(letters, 'No dead letters.', {
          ID: ({ id }) => id,
          TO: ({ to }) => profileText(to),
          EVENT: ({ event }) => event,
          DIED: ({ diedAt }) => ago(diedAt),
          ATTEMPTS: ({ attempts }) => attempts,
          REASON: ({ reason }) => reasonText(reason),
        }),
      );
      if (letters.length === limit) await note(`These are the oldest ${limit}. To see any others, raise --limit.`);
    });
  },
});

function describe(letter: DeadLetter): string[] {
  const { id, to, service, serviceName, from, event, headers, acceptedAt, diedAt, attempts, reason, error, body } =
    letter;
  const envelope = facts({
    Id: id,
    To: profileText(to),
    'Copy for': serviceName ?? service,
    Event: event,
    From: nameOf(from),
    User: from.user,
    Headers: Object.keys(headers).length > 0 ? JSON.stringify(headers) : undefined,
    Accepted: new Date(acceptedAt).toISOString(),
    Died: new Date(diedAt).toISOString(),
    Attempts: attempts,
    Reason: reasonText(reason),
  });
  return paragraphs(envelope, stackLines(error), body === undefined ? [] : indentedJson(body));
}

const showOne = defineCommand({
  summary: "Print a message's dead letters, with its body",
  operands: 'ID',
  flags: clientFlags,
  example: 'reflexmq dead-letters show "$ID"',

  run: (flags, [id]) =>
    withService(flags, async (service) => {
      const letters = await service.deadLetters({ id: id!, bodies: true });
      if (letters.length === 0) throw notFound(id!);
      await show(flags, letters, () => paragraphs(...letters.map(describe)));
    }),
});

function changing(verb: 'redrive' | 'purge', done: string, summary: string): Command {
  return defineCommand({
    summary,
    operands: '[ID]',
    flags: { ...filterFlags, all: ['', `${verb} every dead letter`], ...clientFlags },
    example: `reflexmq dead-letters ${verb} --to billing --event charge`,

    async run(flags, [id]) {
      const match = matchOf(flags, id);
      if (!flags.all && !narrows(match))
        throw new UsageError(
          `this would ${verb} every dead letter. Give an ID, --to, --from or --event, or else --all.`,
        );
      if (flags.all && narrows(match)) throw new UsageError('--all takes no ID and no filter');
      await withService(flags, async (service) => {
        const count = await withProgress('Waiting for the store', service[verb](match));
        if (count === 0 && id !== undefined) throw notFound(id);
        await show(flags, { count }, () => `${done} ${counted(count, 'dead letter')}.`);
      });
    },
  });
}

export const deadLetters: Group = {
  summary: 'List, show, redrive or purge the messages that have failed',
  commands: {
    list,
    show: showOne,
    redrive: changing('redrive', 'Redrove', 'Put dead letters back in their queues, with fresh attempts'),
    purge: changing('purge', 'Purged', 'Delete dead letters'),
  },
};
