import type { Failure, ScheduleInfo, Service } from '../../../sdk/index.js';
import { Action, Outcome, useActions } from './actions.js';
import { exactDuration } from './format.js';
import { useClient, usePoll } from './hooks.js';
import { JobDetail, jobLink, JobState } from './jobs.js';
import { inBrowser, PagedTable, Search, usePage } from './paging.js';
import { Badge, Card, Json, Problem, Time } from './parts.js';

const ADVICE = 'This page needs a "send" rule for the service "schedule".';

async function ask<Reply>(client: Service, event: string, body?: object): Promise<Reply> {
  try {
    return (await client.request('schedule', event, body)) as Reply;
  } catch (error) {
    const { code, handlerCode = code, message } = error as Failure;
    const text = code === 'FORBIDDEN' ? `${message}. ${ADVICE}` : message.replace(/^.*? failed: /, '');
    throw Object.assign(new Error(text, { cause: error }), { code: handlerCode });
  }
}

/** Asked first, or the server would count a refused request every few seconds. */
async function isRunning(client: Service): Promise<boolean> {
  const { services } = await client.admin('roster', { search: 'reflex:' });
  return services.some(({ name }) => name === 'schedule');
}

export function Schedules() {
  const client = useClient();
  const actions = useActions();
  const page = usePage(
    async (_, query) => {
      const all = (await isRunning(client)) ? await ask<ScheduleInfo[]>(client, 'list') : undefined;
      return { ...inBrowser(query, all ?? [], ({ name, to, event }) => [name, to, event]), isOff: all === undefined };
    },
    [actions.ended],
  );
  const buttons = ({ name, configured }: ScheduleInfo) => (
    <>
      <Action
        actions={actions}
        disabled={page.isStale}
        work={async () => `Submitted ${(await ask<{ id: string }>(client, 'run', { name })).id} for “${name}”.`}
      >
        Run now
      </Action>
      {!configured && (
        <Action
          actions={actions}
          question={`Remove the schedule “${name}”? Its jobs go on.`}
          disabled={page.isStale}
          work={() => ask(client, 'remove', { name }).then(() => `Removed “${name}”.`)}
        >
          Remove
        </Action>
      )}
    </>
  );
  return (
    <Card title="By name" tools={<Search label="Search by name, addressee or event" />}>
      <Outcome actions={actions} />
      <PagedTable
        page={page}
        keyOf={({ name }) => name}
        empty={
          page.value?.isOff
            ? 'No schedules run here. Add { "use": "schedule" } to reflexes.json.'
            : 'No schedules. List one in reflexes.json, or run: npx reflexmq schedules add --help'
        }
        detail={(schedule) => <Detail {...schedule} />}
        columns={[
          ['Schedule', ({ name }) => <b>{name}</b>],
          ['When', whenOf],
          ['Job', ({ to, event }) => `${event} for ${to}`],
          ['Last run', lastRunOf],
          ['Next run, your time', ({ nextRunAt }) => <Time at={nextRunAt} />],
          ['Skipped', ({ skipped }) => skipped, 'figures'],
          ['Actions', buttons, 'actions'],
        ]}
      />
    </Card>
  );
}

function whenOf({ cron, timeZone = 'UTC', everyMs }: ScheduleInfo) {
  if (everyMs !== undefined) return `every ${exactDuration(everyMs)}`;
  return (
    <>
      <code>{cron}</code> <div class="quiet unbroken">{timeZone}</div>
    </>
  );
}

function lastRunOf({ lastRun, error }: ScheduleInfo) {
  return (
    <>
      {lastRun?.state === undefined ? (
        <Time at={lastRun?.at} />
      ) : (
        <>
          <a href={jobLink(lastRun.id)}>
            <Time at={lastRun.at} />
          </a>{' '}
          <JobState state={lastRun.state} />
        </>
      )}
      {error && <Badge tone="bad">the latest was refused</Badge>}
    </>
  );
}

function Detail({ configured, runs, missed, overlap, body, error, lastRun }: ScheduleInfo) {
  return (
    <>
      {error && <p>{error}</p>}
      <p class="quiet">{configured ? 'It is in reflexes.json.' : 'It was added while the server ran.'}</p>
      <Json value={{ runs, missed, overlap, body }} />
      {lastRun && <LastJob key={lastRun.id} id={lastRun.id} />}
    </>
  );
}

function LastJob({ id }: { id: string }) {
  const { value, error } = usePoll((client) => client.jobs({ id }));
  const job = value?.jobs[0];
  return (
    <>
      <h3>Its last job</h3>
      <Problem error={error} />
      {job ? <JobDetail job={job} /> : value && <p class="quiet">{id} is no longer kept.</p>}
    </>
  );
}
