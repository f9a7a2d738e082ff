import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { eventually } from '../support/rig.js';
import { put, rowsOf, storeFailed } from './journal-contract.js';
import { useDatabase } from './postgres-rig.js';

describe('a PostgreSQL journal in trouble', () => {
  const rig = useDatabase();
  const stored = async () => (await rig.sql('select from reflexmq.entries')).length;
  const onWrite = (body) =>
    rig.sql(`create function reflexmq.spy() returns trigger language plpgsql as $$ begin ${body}; return new; end $$;
      create trigger spy before insert on reflexmq.entries for each row execute function reflexmq.spy()`);

  /** An owner that is cut off from the database with a commit under way, which either `arrives` or not. */
  async function inDoubt({ arrives }) {
    const proxy = await rig.proxy();
    const owner = await rig.owner('a', { url: proxy.url });
    await owner.commit();
    proxy.halfOpen(arrives ? 'toClient' : 'toServer');
    const outcome = owner.commit(put('lanes', 'a', '1')).then(
      () => 'written',
      (error) => error.outcome,
    );
    await eventually(async () => (await stored()) === Number(arrives));
    proxy.refuse();
    proxy.cut();
    await owner.logs.find(({ msg }) => msg.includes('in doubt'));
    return { ...owner, proxy, outcome };
  }

  for (const arrives of [true, false]) {
    const lost = arrives ? 'answer' : 'request';

    it(`completes a commit whose ${lost} was lost`, async () => {
      const a = await inDoubt({ arrives });
      a.proxy.heal();
      assert.equal(await a.outcome, 'written');
      assert.deepEqual(await rowsOf(a.journal, 'lanes'), [['a', '1']]);
    });

    it(`tells the truth about a commit whose ${lost} was lost before a takeover`, async () => {
      const a = await inDoubt({ arrives });
      await rig.expire(a.member);
      await (await rig.owner('b')).commit();
      a.proxy.heal();
      assert.equal(await a.outcome, arrives ? 'written' : 'refused');
      assert.equal(await stored(), Number(arrives));
    });
  }

  it('ignores a lost commit that turns up late', async () => {
    const a = await inDoubt({ arrives: false });
    await onWrite(`if new.value = '1' then raise 'no room'; end if`);
    a.proxy.heal();
    assert.equal(await a.outcome, 'refused');
    const [{ lost }] = await rig.sql('select written + 1 as lost from reflexmq.partitions where number = 0');
    await rig.sql(`call reflexmq.write_batch(0, $1, $2, '{lanes}', '{a}', '{4}', 'late')`, [a.epoch, lost]);
    assert.equal(await stored(), 0);
  });

  it('stops waiting when it is closed, though the database hangs', async () => {
    const a = await inDoubt({ arrives: false });
    a.proxy.blackhole();
    await a.journal.close();
    assert.equal(await a.outcome, 'unknown');
  });

  it('writes none of a batch that the disk has no room for, and takes the next', async () => {
    const a = await rig.owner('a');
    await onWrite(`if new.kind = 'bodies' then raise disk_full using message = 'No space left on device'; end if`);
    await assert.rejects(a.commit(put('lanes', 'a', '1'), put('bodies', 'b', '1')), {
      ...storeFailed(/No space left/),
      outcome: 'refused',
    });
    await a.commit(put('lanes', 'c', '1'));
    assert.deepEqual(await rowsOf(a.journal, 'lanes'), [['c', '1']]);
  });

  it('refuses commits while the database is read-only', async () => {
    const proxy = await rig.proxy();
    const a = await rig.owner('a', { url: proxy.url });
    // Only new connections get the setting.
    proxy.cut();
    const admin = await rig.client();
    const alter = (how) => admin.query(`alter database ${admin.database} ${how}`);
    await alter('set default_transaction_read_only = on');
    try {
      await assert.rejects(a.commit(put('lanes', 'a', '1')), { ...storeFailed(/read-only/), outcome: 'refused' });
    } finally {
      await alter('reset all');
    }
    await a.commit(put('lanes', 'a', '1'));
  });

  for (const [setting, used] of Object.entries({ off: 'on', remote_apply: 'remote_apply' })) {
    it(`commits with synchronous_commit ${used} where the default is ${setting}`, async () => {
      const a = await rig.owner('a', { url: `${rig.url}?options=-c synchronous_commit=${setting}` });
      // Deferred, so that it sees the setting as the transaction ends.
      await rig.sql(`create table reflexmq.seen (setting text);
        create function reflexmq.spy() returns trigger language plpgsql as $$ begin
          insert into reflexmq.seen values (current_setting('synchronous_commit')); return null; end $$;
        create constraint trigger spy after insert on reflexmq.entries initially deferred
          for each row execute function reflexmq.spy()`);
      await a.commit(put('lanes', 'a', '1'));
      assert.deepEqual(await rig.sql('select * from reflexmq.seen'), [{ setting: used }]);
    });
  }

  it('refuses work while the database is down, and resumes with exactly what it confirmed', async () => {
    const a = await rig.owner('a');
    const confirmed = [];
    let writing = true;
    const writer = (async () => {
      for (let n = 0; ; n++) {
        if (!writing) return;
        await a.commit(put('lanes', `${n}`, '')).then(() => confirmed.push(`${n}`), assertRefused);
      }
    })();
    await eventually(() => confirmed.length > 20);
    await rig.postgres.stop({ immediate: true });
    await assert.rejects(a.journal.readBodies(['a']), storeFailed(/Cannot read the store at 127.0.0.1/));
    await assert.rejects(a.member.renew(false), storeFailed(/ECONNREFUSED/));
    const before = confirmed.length;
    await rig.postgres.start();
    await eventually(() => confirmed.length > before + 20);
    writing = false;
    await writer;
    const keys = (await rowsOf(a.journal, 'lanes')).map(([key]) => key);
    assert.deepEqual(new Set(keys), new Set(confirmed));
    assert.equal((await a.member.renew(false)).owners[0].member, a.member.id);
  });

  it('reads tables and bodies that take several pages', async () => {
    const a = await rig.owner('a');
    const keys = ['a', 'a\0', 'b', 'c'];
    const large = keys.map(() => randomBytes(1_500_000).toString('hex'));
    await a.commit(...['bodies', 'results'].flatMap((table) => keys.map((key, i) => put(table, key, large[i]))));
    const loaded = await rowsOf(a.journal, 'results');
    assert.deepEqual(
      loaded.map(([key, value], i) => [key, value === large[i]]),
      keys.map((key) => [key, true]),
    );
    const bodies = await a.journal.readBodies([...keys, ...Array(1500).fill('none'), 'a']);
    assert.deepEqual(
      bodies.map((body) => large.indexOf(body?.toString())),
      [0, 1, 2, 3, ...Array(1500).fill(-1), 0],
    );
  });

  it('stays small under churn, without autovacuum', async () => {
    const a = await rig.owner('a');
    await rig.sql('alter table reflexmq.entries set (autovacuum_enabled = off, toast.autovacuum_enabled = off)');
    const value = randomBytes(120 * 1024);
    const commits = 2500;
    for (let n = 0; n < commits; n++) {
      const body = { table: 'bodies', key: `${n}`, value };
      await a.commit(body, { table: 'bodies', key: `${n - 2}` }, put('lanes', 'a', `${n}`));
    }
    const [{ size }] = await rig.sql(`select pg_total_relation_size('reflexmq.entries')::float as size`);
    assert.ok(size < (commits * value.length) / 2, `${size} bytes`);
  });
});

function assertRefused(error) {
  assert.deepEqual([error.code, error.outcome], ['STORE_FAILED', 'refused']);
}
