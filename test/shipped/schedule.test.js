import assert from 'node:assert/strict';
import { Slots } from '../../dist/reflexes/schedule/slots.js';
import { ask } from '../support/processes.js';
import { errorsIn, eventually, gate, refused } from '../support/rig.js';
import { usePolicyRig, usersOf } from './policy-rig.js';

const job = { to: 'reports', event: 'build' };
const YEARLY = { cron: '0 0 1 1 *', ...job };
const slotOf = ({ headers }) => headers['reflexmq-slot'];
const list = (client) => client.request('schedule', 'list');
const listed = (client, holds) => eventually(async () => (await list(client)).find(holds));
const preload = `--import ${new URL('../delivery/settable-clock.js', import.meta.url)}`;
const clockAhead = (ms) => ({ CLOCK_OFFSET_MS: ms, NODE_OPTIONS: preload });

describe('schedule', () => {
  const rig = usePolicyRig('schedule');

  async function refusedWith(promise, code, pattern) {
    assert.equal((await refused(promise, 'HANDLER_FAILED', pattern)).handlerCode, code);
  }

  /** A server in its own process, whose clock starts at `time` and can be set. */
  async function serveAt(time, schedules, options) {
    const offsetTo = (when) => Date.parse(when) - Date.now();
    const env = clockAhead(offsetTo(time));
    const entries = [{ use: 'schedule', options: { schedules } }];
    const server = await rig.serveApart({}, entries, { env, ipc: true, ...options });
    const admin = await rig.connect({ servers: server.url });

    /** Resolves to the first schedule, once the server has seen to what is due. */
    async function setClock(when) {
      await ask(server, { clockOffsetMs: offsetTo(when) });
      return listed(admin, ({ nextRunAt }) => nextRunAt > Date.parse(when));
    }
    return { ...server, admin, setClock };
  }

  it("lists the manual's schedules, and runs one for a worker that comes later", async () => {
    await rig.startExample('schedules.md');
    const admin = await rig.connect();
    const { id } = await admin.request('schedule', 'run', { name: 'nightly' });
    await refusedWith(admin.request('schedule', 'run', { name: 'nightly' }), 'REJECTED', /has not ended/);
    const [{ nextRunAt, lastRun, ...nightly }, poll] = await list(admin);
    const settings = { cron: '0 2 * * *', timeZone: 'Europe/Berlin', ...job, body: {}, missed: 'once', overlap: false };
    assert.deepEqual(nightly, { name: 'nightly', ...settings, configured: true, runs: 1, skipped: 0 });
    assert.deepEqual([lastRun.id, lastRun.state, poll.nextRunAt % 60_000], [id, 'waiting', 0]);
    assert.ok(nextRunAt > Date.now());

    const { headers, from, body } = await (await rig.receiver('reports', 'build')).got.next();
    assert.deepEqual([headers['reflexmq-schedule'], from.user, body], ['nightly', 'reflex:schedule', {}]);
    await listed(admin, (one) => one.lastRun?.state === 'done');
  });

  it('skips and counts the slots that pass while the last job runs, unless they may overlap', async () => {
    const schedules = { tick: { everyMs: 20, ...job } };
    const server = await rig.start({ schedules });
    const ended = gate();
    const worker = await rig.receiver('reports', 'build', { concurrency: 1000, handler: () => ended });
    await worker.got.next();
    assert.equal((await listed(worker, ({ skipped }) => skipped >= 5)).runs, 1);
    assert.ok(server.reflexes()[0].metrics.skipped >= 5);
    await rig.reconfigure({ schedules: { tick: { ...schedules.tick, overlap: true } } });
    await worker.got.take(3);
    ended.resolve();
  });

  it('gives a slot one job through reloads', async () => {
    const schedules = (body) => ({ schedules: { tick: { everyMs: 10, overlap: true, ...job, body } } });
    await rig.start(schedules(0));
    const { got } = await rig.receiver('reports', 'build');
    for (let version = 1; version <= 5; version++) {
      await rig.reconfigure(schedules(version));
      await got.find(({ body }) => body === version);
    }
    assert.equal(new Set(got.all.map(slotOf)).size, got.all.length);
    assert.deepEqual(errorsIn(rig.main), []);
  });

  it('runs once for the slots that passed while no server ran, or skips them', async () => {
    const hourly = { cron: '0 * * * *', ...job };
    const schedules = { once: hourly, skip: { ...hourly, missed: 'skip' } };
    const first = await serveAt('2031-05-01T10:30Z', schedules);
    await list(first.admin);
    await first.kill();
    const { admin, url } = await serveAt('2031-05-01T13:30Z', schedules, { data: first.data });
    const { got } = await rig.receiver('reports', 'build', {}, { servers: url });
    assert.equal(slotOf(await got.next()), Date.parse('2031-05-01T11:00Z'));
    assert.deepEqual(
      (await list(admin)).map(({ runs, skipped, nextRunAt }) => [runs, skipped, new Date(nextRunAt).getUTCHours()]),
      [
        [1, 2, 14],
        [0, 3, 14],
      ],
    );
  });

  it('does not repeat a job when the server died before it could note the slot, however long it was down', async () => {
    const die = `return { onAccept: ({ submitted }) => submitted && process.env.DIE && process.kill(process.pid, 'SIGKILL') };`;
    const entries = ['die', 'schedule'];
    const first = await rig.serveApart({ die }, entries, { env: { DIE: 'yes' } });
    const admin = await rig.connect();
    const tick = { name: 'tick', everyMs: 100, overlap: true, ...job };
    admin.request('schedule', 'add', tick).catch(() => {});
    await first.exited;
    const env = clockAhead(2 * 3_600_000);
    const { url } = await rig.serveApart({ die }, entries, { data: first.data, env, ipc: true });
    const { got } = await rig.receiver('reports', 'build', {}, { servers: url });
    assert.equal(new Set((await got.take(3)).map(slotOf)).size, 3);
  });

  it('runs a time that summer time skips just after the change, and one that it doubles once', async () => {
    const schedules = { nightly: { cron: '30 2 * * *', timeZone: 'Europe/Berlin', overlap: true, ...job } };
    const { setClock, admin } = await serveAt('2031-03-30T00:00Z', schedules);
    const runsAt = async (time) => (await setClock(time)).runs;
    await list(admin);
    assert.equal(await runsAt('2031-03-30T01:58+01:00'), 0);
    assert.equal(await runsAt('2031-03-30T03:00+02:00'), 1);
    assert.equal(await runsAt('2031-03-30T03:31+02:00'), 1);
    assert.equal(await runsAt('2031-10-26T02:28+02:00'), 2);
    assert.equal(await runsAt('2031-10-26T02:30+02:00'), 3);
    assert.equal(await runsAt('2031-10-26T02:31+01:00'), 3);
    assert.equal((await list(admin))[0].nextRunAt, Date.parse('2031-10-27T02:30+01:00'));
  });

  it('keeps lists of hours to their time of day, and steps to the clock, at both changes', () => {
    const countOn = (day, cron) => {
      const slots = new Slots({ cron, timeZone: 'America/New_York' });
      const [from, to] = day.map(Date.parse);
      return slots.count(slots.after(from - 1), to - 1);
    };
    const days = [
      ['2031-03-09T00:00-05:00', '2031-03-10T00:00-04:00'],
      ['2031-11-02T00:00-04:00', '2031-11-03T00:00-05:00'],
    ];
    assert.deepEqual(
      days.map((day) => ['30 1,2,14 * * *', '*/15 * * * *'].map((cron) => countOn(day, cron))),
      [
        [3, 92],
        [3, 100],
      ],
    );
  });

  for (const [key, value, problem] of [
    ['cron', '61 * * * *', /is not a cron expression .*61/],
    ['cron', 'nightly', /is not a cron expression/],
    ['cron', '0 0 30 2 *', /no day matches it/],
    ['cron', '2099-01-01T00:00:00', /it is a date/],
    ['timeZone', 'Europe/Berlim', /is not a time zone/],
  ]) {
    it(`fails the load at the line of the ${key} "${value}"`, async () => {
      const options = { schedules: { fine: YEARLY, bad: { ...YEARLY, [key]: value } } };
      const text = JSON.stringify({ reflexes: [{ use: 'schedule', options }] }, null, 2);
      const line = text.split('\n').findIndex((one) => one.includes(`"${value}"`)) + 1;
      rig.scratch.write({ 'config/reflexes.json': text });
      const { message } = await refused(rig.server({ config: rig.scratch.path('config') }), 'INVALID_CONFIG', problem);
      assert.ok(message.includes(`reflexes.json:${line}: "schedules.bad.${key}"`), message);
    });
  }

  it('keeps an added schedule through a restart, until it is removed', async () => {
    await rig.start({ schedules: { fixed: YEARLY } });
    const admin = await rig.connect();
    const call = (event, body) => admin.request('schedule', event, body);
    await refusedWith(call('add', { name: 'fixed', ...YEARLY }), 'REJECTED', /in reflexes\.json/);
    await refusedWith(call('remove', { name: 'fixed' }), 'REJECTED', /in reflexes\.json/);
    await refusedWith(call('add', { name: 'a', ...job }), 'INVALID_ARGUMENT', /either "cron" or "everyMs"/);
    await refusedWith(call('run', { name: 'constructor' }), 'NOT_FOUND', /no schedule is named/);
    await refused(call('add', { name: 'a', ...YEARLY, every: 1 }), 'INVALID_BODY');
    assert.equal((await call('add', { name: '__proto__', ...YEARLY })).configured, false);
    await call('add', { name: '__proto__', everyMs: 10, ...job, body: 'replaced' });

    await rig.restart();
    const worker = await rig.receiver('reports', 'build');
    assert.equal((await worker.got.take(2))[1].body, 'replaced');
    assert.deepEqual(await worker.request('schedule', 'remove', { name: '__proto__' }), { removed: true });
    const removedAt = Date.now();
    assert.deepEqual(await worker.request('schedule', 'remove', { name: '__proto__' }), { removed: false });
    await worker.request('schedule', 'add', { name: 'later', everyMs: 50, ...job });
    await worker.got.find(({ body }) => body === undefined);
    assert.ok(worker.got.all.every((one) => one.body === undefined || slotOf(one) <= removedAt));
  });

  it('says why a job is refused, and goes on with the next slot', async () => {
    const server = await rig.start({});
    const worker = await rig.receiver('reports', 'build', { schema: { type: 'number' } });
    await worker.request('schedule', 'add', { name: 'tick', everyMs: 20, ...job, body: 'text' });
    assert.match((await listed(worker, ({ skipped }) => skipped > 1)).error, /^INVALID_BODY/);
    assert.equal(errorsIn(server)[0].schedule, 'tick');
    await worker.request('schedule', 'add', { name: 'tick', everyMs: 20, ...job, body: 1 });
    assert.equal((await listed(worker, ({ runs }) => runs > 0)).error, undefined);
  });

  it('submits a slot again that was refused for a passing reason', async () => {
    const busy = `return { onMessage(message) { if (message.submitted && !state.seen) {
      probe.note(state.seen = message); return { reject: 'busy', code: 'CAPACITY_EXCEEDED' }; } } };`;
    await rig.serve({ busy }, ['busy', { use: 'schedule', options: { schedules: { tick: { everyMs: 20, ...job } } } }]);
    const { got } = await rig.receiver('reports', 'build');
    assert.equal(slotOf(await got.next()), slotOf(await rig.notes.next()));
  });

  it('answers only those who may administer', async () => {
    const rules = [
      { users: ['*'], send: [{ to: '*' }] },
      { users: ['root'], administer: true },
    ];
    await rig.serve({}, [{ use: 'access', options: { users: usersOf('root', 'ann'), rules } }, 'schedule']);
    const [root, ann] = [await rig.as('root'), await rig.as('ann')];
    const name = 'mine';
    await root.request('schedule', 'add', { name, ...YEARLY });
    for (const [event, body] of Object.entries({ list: {}, add: { name, ...YEARLY }, remove: { name }, run: { name } }))
      await refusedWith(ann.request('schedule', event, body), 'FORBIDDEN', /"administer"/);
    assert.equal((await list(root))[0].runs, 0);
  });
});
