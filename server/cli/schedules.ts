import type { ScheduleInfo, Service } from '../../sdk/index.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import { clientFlags, withService } from './client.js';
import { defineCommand, type Group, UsageError } from './command.js';
import { choiceFlag, durationFlag, given } from './flags.js';
import { bodyFlags, readBody } from './input.js';
import { show } from './output.js';
import { paragraphs, table } from './table.js';
import { ago, duration } from './words.js';

async function ask<Reply>(client: Service, event: string, body?: object): Promise<Reply> {
  try {
    return (await client.request('schedule', event, body)) as Reply;
  } catch (error) {
    if (!(error instanceof ReflexError)) throw error;
    if (error.code === 'NO_ADDRESSEE')
      throw new ReflexError(error.code, 'no schedules run here. Add { "use": "schedule" } to reflexes.json.');
    if (error.handlerCode === undefined) throw error;
    throw new ReflexError(error.handlerCode, error.message.replace(/^.*? failed: /, ''));
  }
}

const whenText = ({ cron, timeZone = 'UTC', everyMs }: ScheduleInfo) =>
  everyMs === undefined
    ? `${cron} ${timeZone}`
    : `every ${everyMs % 1000 === 0 ? `${everyMs / 1000}s` : `${everyMs}ms`}`;

const nextText = ({ nextRunAt }: ScheduleInfo) => `in ${duration(nextRunAt - Date.now())}`;

const list = defineCommand({
  summary: 'List the schedules, with their last and next runs',
  operands: '',
  flags: clientFlags,
  example: 'reflexmq schedules list',

  run: (flags) =>
    withService(flags, async (client) => {
      const all = await ask<ScheduleInfo[]>(client, 'list');
      await show(flags, all, () =>
        paragraphs(
          table(all, 'No schedules.', {
            NAME: ({ name }) => name,
            WHEN: whenText,
            TO: ({ to }) => to,
            EVENT: ({ event }) => event,
            NEXT: nextText,
            LAST: ({ lastRun }) => lastRun && ago(lastRun.at),
            STATE: ({ lastRun }) => lastRun?.state,
            RUNS: ({ runs }) => runs,
            SKIPPED: ({ skipped }) => skipped,
            SOURCE: ({ configured }) => (configured ? 'reflexes.json' : 'added'),
          }),
          table(
            all.filter(({ error }) => error !== undefined),
            undefined,
            { NAME: ({ name }) => name, 'LAST JOB REFUSED': ({ error }) => error },
          ),
        ),
      );
    }),
});

const add = defineCommand({
  summary: 'Add a schedule, or replace one that was added',
  operands: 'NAME TO EVENT [BODY]',
  notes: ['BODY is JSON, or - for standard input. The schedule outlives restarts.'],
  flags: {
    cron: ['EXPRESSION', "when it runs, such as '0 2 * * *'"],
    'time-zone': ['ZONE', 'of --cron, such as Europe/Berlin (default UTC)'],
    every: ['TIME', 'in place of --cron: how often it runs, such as 5m'],
    missed: ['WHAT', 'once (default) or skip, for slots that passed while no server ran'],
    overlap: ['', 'run even while the last job has not ended'],
    ...bodyFlags,
    ...clientFlags,
  },
  example: "reflexmq schedules add nightly reports build '{}' --cron '0 2 * * *' --time-zone Europe/Berlin",

  async run(flags, [name, to, event, body]) {
    if ((flags.cron === undefined) === (flags.every === undefined)) throw new UsageError('give --cron or --every');
    const schedule = given({
      name,
      to,
      event,
      body: await readBody(body, flags),
      cron: flags.cron,
      timeZone: flags['time-zone'],
      everyMs: durationFlag('every', flags.every),
      missed: choiceFlag('missed', flags.missed, ['once', 'skip']),
      overlap: flags.overlap,
    });
    await withService(flags, async (client) => {
      const added = await ask<ScheduleInfo>(client, 'add', schedule);
      await show(flags, added, () => `Added the schedule. It runs next ${nextText(added)}.`);
    });
  },
});

const remove = defineCommand({
  summary: 'Remove a schedule that was added',
  operands: 'NAME',
  flags: clientFlags,
  example: 'reflexmq schedules remove nightly',

  run: (flags, [name]) =>
    withService(flags, async (client) => {
      const answer = await ask<{ removed: boolean }>(client, 'remove', { name });
      if (!answer.removed) throw new ReflexError('NOT_FOUND', `no schedule is named "${name}"`);
      await show(flags, answer, () => 'Removed the schedule.');
    }),
});

const run = defineCommand({
  summary: "Submit a schedule's job now, and print its id",
  operands: 'NAME',
  flags: clientFlags,
  example: 'reflexmq schedules run nightly',

  run: (flags, [name]) =>
    withService(flags, async (client) => {
      const job = await ask<{ id: string }>(client, 'run', { name });
      await show(flags, job, () => job.id);
    }),
});

export const schedules: Group = { summary: 'List, add, remove or run schedules', commands: { list, add, remove, run } };
