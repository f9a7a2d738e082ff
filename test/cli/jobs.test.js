import assert from 'node:assert/strict';
import { gate, refused } from '../support/rig.js';
import { ESCAPED, HOSTILE, useCli } from './support.js';

describe('the commands for jobs', () => {
  const { rig, ok, fails, json, start } = useCli();

  it('list, show and cancel them', async () => {
    const handler = (body) => (body ? gate() : Promise.reject(new Error(HOSTILE)));
    const shop = await rig.receiver('desk', 'job', { handler, retry: { attempts: 1 } });
    const [failed, running] = [await shop.submit('desk', 'job', 0), await shop.submit('desk', 'job', 1)];
    await shop.got.take(2);
    await refused(shop.result(failed.id), 'HANDLER_FAILED');

    const listed = await ok(['jobs', '--to', 'desk', '--state', 'failed', '--since', '1h']);
    assert.match(listed, /^ID +TO +EVENT +STATE +ATTEMPT +ACCEPTED +DETAIL\n\S+ +desk +job +failed +1 .*\n$/);
    assert.ok(listed.includes(ESCAPED));
    assert.match(await ok(['jobs', failed.id]), /State:? +failed[^]*jobs\.test\.js/);
    const [, cursor] = /--cursor (\S+)/.exec((await start(['jobs', '--limit', '1']).ended).err);
    assert.equal((await json(['jobs', '--cursor', cursor])).jobs[0].id, failed.id);

    assert.equal(await ok(['cancel', running.id]), `Cancelled ${running.id}.\n`);
    await refused(shop.result(running.id), 'CLEARED');
    assert.match((await start(['cancel', running.id]).ended).err, /NOT_FOUND.*has ended/);
  });

  it('clear by id or by filter, and never everything by mistake', async () => {
    const shop = await rig.connect();
    const send = (campaign) => shop.send('email', 'send', 1, { delivery: 'persistent', headers: { campaign } });
    const [{ id }] = await Promise.all(['x', 'x', 'x', 'y'].map(send));
    await fails(['clear', '--event', 'send'], 2, /--to/);
    await fails(['clear', id, '--to', 'email'], 2, /not both/);
    assert.equal(await ok(['clear', id]), 'Cleared 1 message.\n');
    assert.deepEqual(await json(['clear', '--to', 'email', '--header', 'campaign=x']), { count: 2 });
  });
});
