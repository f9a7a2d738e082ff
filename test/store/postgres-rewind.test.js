import assert from 'node:assert/strict';
import { put, rowsOf, storeFailed } from './journal-contract.js';
import { restorePoint, useDatabase } from './postgres-rig.js';

describe('a PostgreSQL store that goes back in time', () => {
  const rig = useDatabase();
  const notOwned = { ...storeFailed(/no longer owns partition 0/), outcome: 'refused' };
  const storedKeys = async () =>
    (await rig.sql('select key from reflexmq.entries order by key')).map(({ key }) => `${key}`);

  async function ownerThatLostACommit(options) {
    const a = await rig.owner('a', options);
    await a.commit(put('bodies', 'kept', '1'));
    const goBack = await restorePoint(rig.url);
    await a.commit(put('bodies', 'lost', '1'));
    return { ...a, goBack };
  }

  const notices = {
    'takes no commit from': (a) => assert.rejects(a.commit(put('lanes', 'next', '1')), notOwned),
    'shows no body as missing to': (a) => assert.rejects(a.journal.readBodies(['lost']), notOwned),
    'shows no table to': (a) => assert.rejects(rowsOf(a.journal, 'lanes'), notOwned),
    'ends the lease of': async (a) => assert.equal(await a.member.renew(false), 'lapsed'),
  };

  for (const [what, check] of Object.entries(notices)) {
    it(`${what} an owner whose commit it has lost`, async () => {
      const a = await ownerThatLostACommit();
      await a.goBack();
      await check(a);
      assert.equal(await a.member.renew(false), 'lapsed');
      assert.deepEqual(await storedKeys(), ['kept']);
    });

    it(`${what} an owner whose epoch it has given out again`, async () => {
      const member = await rig.member('a');
      const goBack = await restorePoint(rig.url);
      const journal = member.journal(0);
      const { epoch } = await journal.acquire();
      await goBack();
      assert.equal((await rig.owner('b')).epoch, epoch);
      await check({ member, journal, commit: (...batch) => journal.commit(batch, epoch) });
      assert.deepEqual(await storedKeys(), []);
    });
  }

  it('does not send a commit in doubt again, once those before it are lost', async () => {
    const proxy = await rig.proxy();
    const a = await ownerThatLostACommit({ url: proxy.url });
    proxy.refuse();
    proxy.cut();
    const refused = assert.rejects(a.commit(put('lanes', 'in doubt', '1')), notOwned);
    await a.logs.find(({ msg }) => msg.includes('in doubt'));
    await a.goBack();
    proxy.heal();
    await refused;
    assert.deepEqual(await storedKeys(), ['kept']);
  });

  it('keeps an owner that has lost nothing, whose reads and renewals overlap its commits', async () => {
    const a = await rig.owner('a');
    const goBack = await restorePoint(rig.url);
    await goBack();
    for (let n = 0; n < 50; n++) {
      const work = [a.member.renew(false), a.commit(put('lanes', 'n', `${n}`)), a.journal.readBodies(['none'])];
      assert.notEqual((await Promise.all(work))[0], 'lapsed');
    }
  });

  it('gives a reader all the shared rows, though their versions have caught up with its own', async () => {
    const { shared } = await rig.open();
    const value = Buffer.from('1');
    const goBack = await restorePoint(rig.url);
    await shared.write([['lost', value]]);
    const { version } = await shared.changes(0);
    await goBack();
    // A replica is another process.
    await rig.postgres.restart();
    await shared.write([['new', value]]);
    const { complete, rows } = await shared.changes(version);
    assert.deepEqual([complete, rows], [true, [['new', value]]]);
  });
});
