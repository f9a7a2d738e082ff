import assert from 'node:assert/strict';
import { useCli } from './support.js';

describe('reflexmq schedules', () => {
  const { rig, ok, fails, json } = useCli();

  it('adds, lists, runs and removes a schedule', async () => {
    await rig.server({ reflexes: [{ use: 'schedule' }] });
    const worker = await rig.receiver('reports', 'build', { handler: (body) => body });
    const add = ['schedules', 'add', 'yearly', 'reports', 'build', '{"all":true}'];
    await fails(
      [...add, '--cron', '@yearly', '--time-zone', 'Berlin'],
      2,
      /INVALID_ARGUMENT: "yearly.timeZone" is not a time zone/,
    );
    await ok([...add, '--cron', '0 0 1 1 *', '--time-zone', 'Asia/Tokyo']);
    assert.deepEqual(await json(['schedules', 'run', 'yearly']), { id: (await worker.got.next()).id });
    assert.deepEqual(worker.got.all[0].body, { all: true });
    assert.match(
      await ok(['schedules']),
      /^yearly +0 0 1 1 \* Asia\/Tokyo +reports +build +in .+ ago +done +1 +0 +added$/m,
    );
    await ok(['schedules', 'remove', 'yearly']);
    assert.deepEqual(await worker.request('schedule', 'list'), []);
  });

  it('says how to switch schedules on', async () => {
    await rig.server();
    await fails(['schedules'], 5, /Add { "use": "schedule" } to reflexes\.json/);
  });
});
