import assert from 'node:assert/strict';
import { once } from 'node:events';
import { tokenOf, usersOf } from '../shipped/policy-rig.js';
import { gate, range, refused } from '../support/rig.js';
import { agree, button, failing, go, MARKUP, open, page, rig, row, search, sees, showsAll } from './support.js';

export function jobs() {
  it("shows another user's job with its progress, steps and stack, and cancels it", async () => {
    const rules = [
      { users: ['admin'], administer: true },
      { users: ['shop'], register: ['*'], send: [{ to: '*' }] },
    ];
    await rig.start({ users: usersOf('admin', 'shop'), anonymous: 'admin', rules });
    const shop = { token: tokenOf('shop') };
    const started = gate();
    await rig.receiver('render', 'page', { handler: () => 'a picture' }, shop);
    await failing('binder', 'bind', shop, MARKUP);
    const handler = async (_, message) => {
      await message.step('cover', 'render', 'page', 0);
      await message.step('binding', 'binder', 'bind', 0).catch(() => {});
      message.progress({ pages: 3 });
      started.resolve();
      await once(message.signal, 'abort');
    };
    const reports = await rig.receiver('reports', 'build', { handler }, shop);
    const { id } = await reports.submit('reports', 'build', {});
    await started;

    await open('#jobs');
    await button(id).click();
    await sees('"pages": 3');
    await sees('binding');
    await showsAll('jobs');
    await go('binding');
    await sees(/Error: <img.*\n +at /);
    await go(id);
    await go('cover');
    await sees('"a picture"');
    await go(id);
    await Promise.all([agree(), button('Cancel').click()]);
    await sees(`Cancelled ${id}.`);
    await refused(reports.result(id), 'CLEARED');
    await sees('CLEARED', row(id));
  });

  it('leads from a waiting job to why it waits, and counts no attempt that was not made', async () => {
    const desk = await rig.receiver('desk', 'job');
    const { id } = await desk.submit('desk', 'job', {}, { delayMs: 3_600_000 });
    await open(`#jobs?open=${id}`);
    await sees('not tried yet');
    await go('See why it waits');
    await sees(/due at \d{4}-/);
    await desk.cancel(id);
    await page.goBack();
    await sees('never tried');
  });

  it('pages and filters jobs', async () => {
    const shop = await rig.connect();
    await Promise.all(
      range(103).map((n) => shop.submit(n < 2 ? 'post' : 'mailer', 'send', n, { delivery: 'persistent' })),
    );
    await open('#jobs');
    await go('Next');
    await sees('Showing 3, page 2');
    await page.getByPlaceholder('To,').fill('po*');
    await sees(/^Showing 2$/);
    await page.getByLabel('State').selectOption('failed');
    await sees('Nothing matches “po*” and “failed”.');
  });

  it('lists, runs and removes schedules, and says how to get them where there are none', async () => {
    await rig.serve({});
    await open('#schedules');
    await sees('No schedules run here.');
    const nightly = { cron: '0 2 29 2 *', timeZone: 'Europe/Berlin', to: 'reports', event: 'build' };
    await rig.change({}, [{ use: 'schedule', options: { schedules: { nightly } } }]);
    const admin = await rig.connect();
    const { nextRunAt } = await admin.request('schedule', 'add', { ...nightly, name: MARKUP });
    await sees(new Date(nextRunAt).toLocaleString('sv'), row(MARKUP));
    assert.equal((await admin.admin('server', {})).totals.refused, 0);

    await button('Run now', row('nightly')).dblclick({ delay: 60 });
    await sees('waiting', row('nightly'));
    await button('Run now', row('nightly')).click();
    await sees('the last job of "nightly" has not ended', page.getByRole('alert'));
    await showsAll('schedules');
    await Promise.all([agree(), button('Remove').click()]);
    await row(MARKUP).waitFor({ state: 'detached' });
    assert.equal(await page.getByRole('alert').count(), 0);
    await admin.request('schedule', 'add', { name: 'sync', everyMs: 90 * 60_000, to: 'crm', event: 'sync' });
    await sees('every 90 min', row('sync'));
    await admin.request('schedule', 'remove', { name: 'sync' });
    await search('weekly');
    await sees('Nothing matches “weekly”.');
    assert.equal((await admin.jobs()).jobs.length, 1);

    await rig.receiver('render', 'page');
    const seen = gate();
    const handler = async (_, message) => {
      await message.step('cover', 'render', 'page', 0);
      message.progress({ pages: 3 });
      await seen;
      throw new Error('out of paper');
    };
    await rig.receiver('reports', 'build', { retry: { attempts: 1 }, handler });
    await open('#schedules?open=nightly');
    for (const text of ['"pages": 3', 'cover']) await sees(text);
    seen.resolve();
    await sees(/Error: out of paper\n +at /);
    await showsAll('schedule');
  });
}
