import type { Job } from '../../../sdk/index.js';
import { Action, Outcome, useActions } from './actions.js';
import { DeadLetterLink } from './dead-letters.js';
import { addressee, counted, duration, excerpt, nameOf } from './format.js';
import { once, useClient, usePoll } from './hooks.js';
import { narrow, PagedTable, Search, usePage } from './paging.js';
import { Badge, Card, Json, Problem, Reason, Stack, Time, type Tone } from './parts.js';
import { linkTo, useParam, usePlace } from './place.js';
import { type Column, Table } from './table.js';

const TONES = { waiting: 'warn', running: 'note', done: 'good', failed: 'bad' } satisfies Record<Job['state'], Tone>;
const FILTERS = ['id', 'to', 'event', 'state', 'parent'];
const SHOWN_STEPS = 10;

export const JobState = ({ state }: Pick<Job, 'state'>) => <Badge tone={TONES[state]}>{state}</Badge>;

export const jobLink = (id: string): string => linkTo('jobs', { id, open: id });

const standing: Column<Job>[] = [
  ['To', ({ to }) => <b>{addressee(to)}</b>],
  ['Event', ({ event }) => event],
  ['State', stateOf, 'wide'],
  ['Accepted', ({ acceptedAt }) => <Time at={acceptedAt} />, 'figures'],
];

export function Jobs() {
  const client = useClient();
  const actions = useActions();
  const filters = Object.fromEntries([...usePlace().params].filter(([name]) => FILTERS.includes(name)));
  const page = usePage(
    (_, { cursor, limit }) =>
      client.jobs({ ...filters, cursor, limit }).then(({ jobs, cursor }) => ({ rows: jobs, cursor })),
    [filters, actions.ended],
  );
  const cancel = ({ id, to, event, endedAt }: Job) =>
    endedAt === undefined && (
      <Action
        actions={actions}
        question={`Cancel ${id}, ${event} for ${addressee(to)}? What it has done already stays done.`}
        disabled={page.isStale}
        work={async () => ((await client.cancel(id)) ? `Cancelled ${id}.` : `${id} had ended already.`)}
      >
        Cancel
      </Action>
    );
  const tools = (
    <div class="filters">
      <Search name="id" label="Job id" />
      <Search name="to" label="To, as in mail*" />
      <Search name="event" label="Event" />
      <select
        aria-label="State"
        value={filters.state ?? ''}
        onChange={({ currentTarget }) => narrow('state', currentTarget.value)}
      >
        <option value="">any state</option>
        {Object.keys(TONES).map((state) => (
          <option>{state}</option>
        ))}
      </select>
    </div>
  );
  return (
    <Card title="Newest first" tools={tools}>
      {filters.parent && (
        <p class="lead">
          The steps of <a href={jobLink(filters.parent)}>{filters.parent}</a>
        </p>
      )}
      <Outcome actions={actions} />
      <PagedTable
        page={page}
        filters={FILTERS}
        keyOf={({ id }) => id}
        empty="No jobs. A job is a message that was sent with submit()."
        detail={(job) => <JobDetail job={job} />}
        columns={[['Job', ({ id }) => <code>{id}</code>], ...standing, ['Actions', cancel, 'actions']]}
      />
    </Card>
  );
}

function stateOf({ state, attempt, progress, error, thrown }: Job) {
  if (error !== undefined) return <Reason code={error.code} message={(thrown ?? error).message} />;
  return (
    <span class="clamped">
      <JobState state={state} /> {attempt > 1 && <span class="quiet">attempt {attempt} </span>}
      {progress !== undefined && <code>{excerpt(progress)}</code>}
    </span>
  );
}

/** Until a job has ended, its `attempt` is the one that runs or comes next. */
function attemptsOf({ state, attempt }: Job): string {
  if (state === 'running') return `on attempt ${attempt}`;
  const made = state === 'waiting' ? attempt - 1 : attempt;
  if (made > 0) return `tried ${counted(made, 'time')}`;
  return state === 'waiting' ? 'not tried yet' : 'never tried';
}

export function JobDetail({ job }: { job: Job }) {
  const isAlone = useParam('id') === job.id;
  const { id, from, state, acceptedAt, endedAt, progress, error, thrown, parent, step } = job;
  return (
    <>
      {error && <p>{error.message}</p>}
      <p class="quiet">
        From {from.user ?? nameOf(from)}, {attemptsOf(job)}.{' '}
        {endedAt !== undefined && (
          <>
            Ended <Time at={endedAt} />, {duration(endedAt - acceptedAt)} after it was accepted.{' '}
          </>
        )}
        {parent && (
          <>
            The step “{step}” of <a href={jobLink(parent)}>{parent}</a>.{' '}
          </>
        )}
      </p>
      <p class="links">
        {!isAlone && <a href={jobLink(id)}>Show it alone</a>}
        {state === 'waiting' && <a href={linkTo('trace', { id })}>See why it waits</a>}
        {error && error.code !== 'CLEARED' && <DeadLetterLink id={id} />}
      </p>
      {progress !== undefined && <Json title="Progress" value={progress} />}
      {state === 'done' && <Result id={id} />}
      <Stack error={thrown} />
      <Steps parent={id} />
    </>
  );
}

function Result({ id }: { id: string }) {
  const { value, error } = usePoll(async (client) => ({ reply: await client.result(id) }), [], once);
  return value === undefined ? <Problem error={error} /> : <Json title="Result" value={value.reply} />;
}

function Steps({ parent }: { parent: string }) {
  const { value, error } = usePoll((client) => client.jobs({ parent, limit: SHOWN_STEPS }));
  if (!value?.jobs.length) return <Problem error={error} />;
  return (
    <>
      <h3>Steps, newest first {value.cursor && <a href={linkTo('jobs', { parent })}>See all</a>}</h3>
      <Problem error={error} />
      <Table
        rows={value.jobs}
        keyOf={({ id }) => id}
        empty=""
        columns={[['Step', ({ id, step }) => <a href={jobLink(id)}>{step}</a>], ...standing]}
      />
    </>
  );
}
