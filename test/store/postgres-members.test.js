import assert from 'node:assert/strict';
import { eventually } from '../support/rig.js';
import { put, rowsOf, storeFailed } from './journal-contract.js';
import { useDatabase } from './postgres-rig.js';

describe('members of a PostgreSQL store', () => {
  const rig = useDatabase();

  it('are listed oldest first, with what they own, until they leave', async () => {
    const { member: a, epoch } = await rig.owner('a');
    const b = await rig.member('b');
    const census = await a.renew(true);
    assert.deepEqual(census.members, [
      { id: a.id, name: 'a', role: 1, url: 'ws://a', draining: true },
      { id: b.id, name: 'b', role: 1, url: 'ws://b', draining: false },
    ]);
    const free = Array.from({ length: 11 }, () => ({ member: undefined, epoch: 0 }));
    assert.deepEqual(census.owners, [{ member: a.id, epoch }, ...free]);
    await assert.rejects(b.journal(0).acquire(), storeFailed(/"a" holds it/));
    await assert.rejects(b.journal(12).acquire(), storeFailed(/0 to 11/));

    await a.leave();
    assert.deepEqual(await b.database.census(), {
      members: [census.members[1]],
      owners: [{ member: undefined, epoch }, ...free],
    });
  });

  it('lapse for good when they do not renew, and leave no row', async () => {
    const a = await rig.member('a', { leaseMs: 50 });
    await eventually(async () => (await a.database.census()).members.length === 0);
    assert.deepEqual(await rig.sql('select from reflexmq.members'), []);
    await assert.rejects(a.journal(0).acquire(), storeFailed(/lapsed/));
  });

  it('cannot renew a lease that has run out, though nobody has noticed', async () => {
    const a = await rig.member('a');
    await rig.expire(a);
    assert.equal(await a.renew(false), 'lapsed');
  });

  it('hand over every confirmed commit and no other, and then neither write nor read', async () => {
    const a = await rig.owner('a');
    await a.commit(put('lanes', 'n', '0'));
    let confirmed = 0;
    const fenced = assert.rejects(
      async () => {
        for (; ; confirmed++) await a.commit(put('lanes', 'n', `${confirmed + 1}`));
      },
      storeFailed(/no longer owns partition 0/),
    );
    await rig.expire(a.member);
    const b = await rig.owner('b');
    const inherited = await rowsOf(b.journal, 'lanes');
    await fenced;
    assert.deepEqual(inherited, [['n', `${confirmed}`]]);
    await assert.rejects(a.journal.readBodies(['a']), storeFailed(/no longer owns/));
    assert.equal(await a.member.renew(false), 'lapsed');
    await a.journal.close();
    await b.commit(put('lanes', 'n', 'b'));
  });

  it('give a free partition to exactly one of those that ask at once', async () => {
    const members = await Promise.all(['a', 'b', 'c', 'd'].map((name) => rig.member(name)));
    const results = await Promise.allSettled(members.map((member) => member.journal(3).acquire()));
    assert.equal(results.filter(({ status }) => status === 'fulfilled').length, 1);
  });

  it('keep their partitions if a renewal is under way as the lease ends', async () => {
    const a = await rig.owner('a');
    const b = await rig.member('b');
    const renewal = await rig.client();
    await rig.expire(a.member);
    await renewal.query(`begin; update reflexmq.members set expires = now() + lease where name = 'a'`);
    assert.equal((await b.renew(false)).owners[0].member, a.member.id);
    const refused = assert.rejects(b.journal(0).acquire(), storeFailed(/"a" holds it/));
    await eventually(async () => (await rig.sql('select from pg_locks where not granted')).length);
    await renewal.query('commit');
    await refused;
  });

  it('take over from an owner that stopped in the middle of a commit', async () => {
    const a = await rig.owner('a');
    const commit = `call reflexmq.write_batch(0, $1, $2, '{lanes}', '{half}', '{1}', 'x')`;
    await rig.stall(commit, [a.epoch, Number.MAX_SAFE_INTEGER]);
    await rig.expire(a.member);
    assert.deepEqual(await rowsOf((await rig.owner('b')).journal, 'lanes'), []);
  });

  it('outlive one that stopped in the middle of a renewal', async () => {
    const b = await rig.member('b');
    const a = await rig.member('a');
    await rig.sql(`update reflexmq.members set expires = now() + '500ms' where name = 'a'`);
    await rig.stall(`select reflexmq.renew($1, false, 0, '{}')`, [a.id]);
    await eventually(async () => (await b.renew(false)).members.length === 1);
  });

  it('renew while all their commits wait', async () => {
    const a = await rig.member('a');
    const journals = Array.from({ length: 12 }, (_, partition) => a.journal(partition));
    await Promise.all(journals.map((journal) => journal.acquire()));
    const blocker = await rig.client();
    await blocker.query('begin; select from reflexmq.partitions for update');
    const commits = journals.map((journal) => journal.commit([put('lanes', 'a', '1')], 1));
    assert.equal((await a.renew(false)).members.length, 1);
    await blocker.query('commit');
    await Promise.all(commits);
  });

  it('are told when a renewal gets no answer', async () => {
    const proxy = await rig.proxy();
    const a = await rig.member('a', { url: proxy.url, leaseMs: 300 });
    proxy.blackhole();
    await assert.rejects(a.renew(false), storeFailed(/did not answer/));
  });

  it('free, with the next renewal, a partition that they could not give up', async () => {
    const proxy = await rig.proxy();
    const a = await rig.owner('a', { url: proxy.url });
    await a.member.journal(1).acquire();
    proxy.refuse();
    proxy.cut();
    await a.journal.close();
    proxy.heal();
    const { owners } = await a.member.renew(false);
    assert.deepEqual([owners[0].member, owners[1].member], [undefined, a.member.id]);
  });
});
