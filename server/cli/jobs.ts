import type { Job } from '../../sdk/index.js';
import { ReflexError } from '../../sdk/protocol/errors.js';
import { clientFlags, withService } from './client.js';
import { defineCommand } from './command.js';
import { choiceFlag, durationFlag, given, integerFlag } from './flags.js';
import { filterFlags, matchOf } from './input.js';
import { jsonLine, note, show } from './output.js';
import { facts, paragraphs, table } from './table.js';
import { ago, nameOf, profileText, reasonText, stackLines } from './words.js';

const STATES = ['waiting', 'running', 'done', 'failed'] as const;

const progressText = ({ progress }: Job) => (progress === undefined ? undefined : jsonLine(progress));

function tableOf(jobs: Job[], none: string | undefined): string[] {
  return table(jobs, none, {
    ID: ({ id }) => id,
    ...(jobs.some(({ step }) => step !== undefined) && { STEP: ({ step }: Job) => step }),
    TO: ({ to }) => profileText(to),
    EVENT: ({ event }) => event,
    STATE: ({ state }) => state,
    ATTEMPT: ({ attempt }) => attempt,
    ACCEPTED: ({ acceptedAt }) => ago(acceptedAt),
    DETAIL: (job) => (job.error ? reasonText(job.error) : progressText(job)),
  });
}

function describe(job: Job): string[] {
  const { id, to, event, from, state, attempt, acceptedAt, endedAt, error, thrown, parent, step } = job;
  const envelope = facts({
    Id: id,
    To: profileText(to),
    Event: event,
    From: nameOf(from),
    User: from.user,
    Parent: parent,
    Step: step,
    State: state,
    Attempt: attempt,
    Progress: progressText(job),
    Accepted: new Date(acceptedAt).toISOString(),
    Ended: endedAt && new Date(endedAt).toISOString(),
    Error: error && reasonText(error),
  });
  return paragraphs(envelope, stackLines(thrown));
}

export const jobs = defineCommand({
  summary: 'List submitted jobs, newest first, or show one',
  operands: '[ID]',
  notes: ["An administrator sees every user's jobs, and the stacks of their errors."],
  flags: {
    to: filterFlags.to,
    event: filterFlags.event,
    state: ['STATE', 'only those that are waiting, running, done or failed'],
    parent: ['ID', 'only the steps of this message'],
    since: ['TIME', 'only those accepted within this time, such as 1d'],
    limit: ['N', 'at most this many (default 100, and at most 1000)'],
    cursor: ['CURSOR', 'go on where an earlier listing ended'],
    ...clientFlags,
  },
  example: 'reflexmq jobs --to email --state failed --since 1d',

  async run(flags, [id]) {
    const sinceMs = durationFlag('since', flags.since);
    const query = given({
      ...matchOf({ ...flags, from: undefined }, id),
      state: choiceFlag('state', flags.state, STATES),
      parent: flags.parent,
      acceptedAfter: sinceMs === undefined ? undefined : Math.max(0, Date.now() - sinceMs),
      limit: integerFlag('limit', flags.limit, 1),
      cursor: flags.cursor,
    });
    await withService(flags, async (service) => {
      const page = await service.jobs(query);
      if (id === undefined) {
        await show(flags, page, () => tableOf(page.jobs, 'No jobs.'));
        if (page.cursor !== undefined) await note(`There are older ones. Add --cursor ${page.cursor}`);
        return;
      }
      const [job] = page.jobs;
      if (job === undefined) throw new ReflexError('NOT_FOUND', `there is no job "${id}", or its result has expired.`);
      await show(flags, job, () => describe(job));
    });
  },
});

export const cancel = defineCommand({
  summary: 'Withdraw a message, or ask its handler to stop',
  operands: 'ID',
  notes: ['It is not tried again. What a running handler has done is not undone.'],
  flags: clientFlags,
  example: 'reflexmq cancel "$ID"',

  run: (flags, [id]) =>
    withService(flags, async (service) => {
      if (!(await service.cancel(id!)))
        throw new ReflexError('NOT_FOUND', `"${id}" has ended, is another user's, or is no message's id.`);
      await show(flags, { id, cancelled: true }, () => `Cancelled ${id}.`);
    }),
});
