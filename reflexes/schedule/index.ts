import { defineReflex } from 'reflexmq/reflex';
import { options } from './options.js';
import { Scheduler } from './scheduler.js';
import { serviceOf } from './service.js';
import { Table } from './table.js';

/** How soon a new leader, a new schedule or a clock that has been set is noticed. */
const LOOK_EVERY_MS = 100;

export default defineReflex({
  options,
  setup(context) {
    const { isLeader, storage, metrics, signal } = context;
    const scheduler = new Scheduler(context, new Table(context.options.schedules, storage));
    for (const name of ['runs', 'skipped', 'refused']) metrics.count(name, 0);
    storage.watch(() => (scheduler.dueAt = 0));

    let leads = false;
    async function look() {
      if (leads !== isLeader()) {
        leads = !leads;
        scheduler.dueAt = 0;
        context.declare(serviceOf(scheduler, leads)).catch(() => {});
      }
      if (leads && scheduler.dueAt <= Date.now()) await scheduler.inTurn(() => scheduler.runDue());
      const waitMs = leads ? Math.min(scheduler.dueAt - Date.now(), LOOK_EVERY_MS) : LOOK_EVERY_MS;
      if (!signal.aborted) setTimeout(() => void look(), Math.max(waitMs, 0));
    }
    void look();

    return { service: serviceOf(scheduler, leads), dispose: () => scheduler.inTurn(async () => {}) };
  },
});
