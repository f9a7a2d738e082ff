import assert from 'node:assert/strict';
import { errorsIn, refused } from '../support/rig.js';
import { times, usePolicyRig } from './policy-rig.js';

describe('alert', () => {
  const rig = usePolicyRig('alert');
  const options = { to: 'pager', backlog: { service: 'desk*', event: 'job', above: 4, everyMs: 10 } };
  const mailbox = (name) => rig.connect({ name, events: { job: {}, other: {} } });
  const fill = (sender, to, count, event = 'job') => Promise.all(times(count, () => sender.send(to, event, {})));
  const nextBody = async ({ got }) => (await got.next()).body;

  it("tells the manual's pager of matching mail, without its body", async () => {
    const server = await rig.startExample('policies.md');
    const [reports, desk] = [await mailbox('reports'), await mailbox('desk')];
    await desk.send('reports', 'job', 'while nobody listens');
    await desk.send('desk', 'job', 'for another');
    const pager = await rig.receiver('pager', 'alert');
    await desk.send('desk', 'job', 'for another');
    await refused(desk.send('reports', 'unknown', {}), 'NO_ADDRESSEE');
    const { id } = await desk.send('reports', 'job', 'private');
    const { from, ...alert } = await nextBody(pager);
    assert.deepEqual([alert, from.name], [{ is: 'mail', id, event: 'job', to: 'reports' }, 'desk']);
    assert.equal((await reports.get({ id })).body, 'private');
    assert.equal(server.reflexes()[0].metrics.undelivered, 1);
    assert.deepEqual(errorsIn(server), []);
  });

  it('is not set off by its own alerts', async () => {
    await rig.start({ to: 'pager', event: 'ring', onMail: true });
    const [pager, desk] = [await rig.receiver('pager', 'ring'), await mailbox('desk')];
    for (let n = 0; n < 3; n++) assert.equal((await desk.send('desk', 'job', {})).id, (await nextBody(pager)).id);
  });

  it('tells once that a backlog has passed its mark, through a reload, and once that it has halved', async () => {
    await rig.start(options);
    const [pager, desk] = await Promise.all([rig.receiver('pager', 'alert'), ...['desk', 'desk', 'shop'].map(mailbox)]);
    await Promise.all([fill(desk, 'desk', 4), fill(desk, 'desk', 9, 'other'), fill(desk, 'shop', 9)]);
    await fill(desk, 'desk', 1);
    assert.deepEqual(await nextBody(pager), { is: 'backlog', service: 'desk', event: 'job', waiting: 5 });
    await fill(desk, 'desk', 1);
    await rig.reconfigure({ ...options, event: 'alert' });
    for (let n = 0; n < 4; n++) await (await desk.get({ event: 'job' })).ack();
    assert.deepEqual(await nextBody(pager), { is: 'recovered', service: 'desk', event: 'job', waiting: 2 });
    await fill(desk, 'desk', 3);
    assert.equal((await nextBody(pager)).is, 'backlog');
  });

  it('tells a pager that comes late, and does not take a departure for a recovery', async () => {
    const { logs } = await rig.start(options);
    const desk = await mailbox('desk');
    await fill(desk, 'desk', 5);
    await logs.find(({ msg }) => /an alert cannot be sent/.test(msg));
    const pager = await rig.receiver('pager', 'alert');
    assert.equal((await nextBody(pager)).is, 'backlog');
    await desk.close();
    await fill(await mailbox('desk2'), 'desk2', 5);
    assert.deepEqual(await nextBody(pager), { is: 'backlog', service: 'desk2', event: 'job', waiting: 5 });
  });

  it('does not load with nothing to watch', () => refused(rig.start({ to: 'pager' }), 'INVALID_CONFIG', /"onMail"/));
});
