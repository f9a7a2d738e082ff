import { type LocalService, ReflexError } from 'reflexmq/reflex';
import { type NamedSchedule, namedSchedule, nameOnly } from './options.js';
import type { Scheduler } from './scheduler.js';

type Event = LocalService['events'][string];

export function serviceOf(scheduler: Scheduler, isLeader: boolean): LocalService {
  const { context, table } = scheduler;

  const forAdministrators = (run: (body: NamedSchedule) => Promise<unknown>): Event => ({
    concurrency: 64,
    retry: { attempts: 1 },
    exposeErrors: true,
    async handler(body, message) {
      if (await context.granted(message, 'administer')) return scheduler.inTurn(() => run(body as NamedSchedule));
      throw new ReflexError('FORBIDDEN', 'listing, changing and running schedules takes the "administer" grant');
    },
  });

  async function describe(schedule: NamedSchedule) {
    const { timing: _timing, lastRun, ...history } = await table.historyOf(schedule);
    return {
      missed: 'once',
      overlap: false,
      ...schedule,
      configured: table.configured.has(schedule.name),
      ...history,
      lastRun: lastRun && { ...lastRun, state: await scheduler.stateOf(lastRun.id) },
    };
  }

  async function add(schedule: NamedSchedule) {
    await table.add(schedule);
    scheduler.dueAt = 0;
    return describe(schedule);
  }

  return {
    name: 'schedule',
    // Other servers learn of a change a moment later, so the leader answers whenever there is one.
    priority: isLeader ? 1 : 0,
    events: {
      list: forAdministrators(() => Promise.all(table.all().map(describe))),
      add: { ...forAdministrators(add), schema: namedSchedule },
      remove: { ...forAdministrators(async ({ name }) => ({ removed: await table.remove(name) })), schema: nameOnly },
      run: {
        ...forAdministrators(async ({ name }) => ({ id: await scheduler.runNow(table.get(name)) })),
        schema: nameOnly,
      },
    },
  };
}
