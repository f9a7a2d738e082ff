import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { acquireStore, headerOf, releaseStore } from '../../dist/sdk/platform/lmdb/store.js';
import { headerKey } from '../../dist/sdk/platform/lmdb/rows.js';
import { openDisk } from '../../dist/sdk/platform/node-disk.js';
import { format1 } from '../../dist/server/store/postgres/format-1.js';
import { useCluster } from '../cluster/support.js';
import { sql } from '../support/postgres.js';
import { cli, startNode, temporaryFolder } from '../support/processes.js';
import { bodies, range, refused } from '../support/rig.js';

const COUNT = 3000;
const limits = { residentMessages: 256 };
const cluster = { partitions: 1, leaseMs: 2000 };
const dieWhilePaging = ['--import', new URL('die-while-paging.js', import.meta.url).href];

describe('the upgrade to format 2', () => {
  const rig = useCluster();
  const priorityOf = (n) => (n < COUNT / 2 ? 0 : n % 2);

  /** With a window that takes it all, a backlog is in the rows of format 1. */
  async function fill(options) {
    const server = await rig.server(options);
    const sender = await rig.connect();
    const send = (n) =>
      sender.send('worker', 'job', n, { delivery: 'persistent', priority: priorityOf(n), headers: { n } });
    await Promise.all(range(COUNT).map(send));
    await sender.close();
    await server.close();
    rig.main = undefined;
  }

  /** Kills a server after its first commit that moves mail, the next after its second, and so on. */
  async function assertSurvivesKills(data, settings, afterKill) {
    const config = temporaryFolder();
    writeFileSync(join(config, 'server.json'), JSON.stringify({ ...settings, limits }));
    const paged = [];
    for (const commits of range(4, 1)) {
      const args = ['serve', '--config', config, '--data', data, '--port', '0'];
      const server = startNode(cli, args, { nodeArgs: dieWhilePaging, env: { COMMITS: commits } });
      rig.later(() => server.kill());
      assert.equal((await server.exited).signal, 'SIGKILL');
      const progress = server.logs.find(({ msg }) => msg === 'paging out the stored backlog');
      assert.equal(progress.paged + progress.inMemory, COUNT);
      paged.push(progress.paged);
      await afterKill?.();
    }
    assert.ok(paged[0] === 0 && paged.at(-1) > 0, paged.join());

    const server = await rig.server({ ...settings, data, limits });
    const done = await server.logs.find(({ msg }) => msg === 'the stored backlog is paged out');
    assert.ok(done.inMemory <= 2 * limits.residentMessages && done.paged + done.inMemory === COUNT);
    const got = await (await rig.receiver('worker', 'job')).got.take(COUNT);
    assert.deepEqual(
      bodies(got),
      range(COUNT).sort((a, b) => priorityOf(b) - priorityOf(a) || a - b),
    );
    assert.ok(got.every(({ body, headers }) => headers.n === body));
  }

  it('pages a backlog out in LMDB through kills, and keeps a reader of format 1 out', async () => {
    const data = temporaryFolder();
    const path = join(data, 'journal.mdb');
    await fill({ data });
    const store = await acquireStore(path, 2);
    store.environment.putSync(headerKey, headerOf(1, store.storeId), store.epoch);
    await releaseStore(store);
    await releaseStore(await acquireStore(path, 1));
    await assertSurvivesKills(data, {}, () => assert.rejects(acquireStore(path, 1), /it has format 2/));
  });

  it("leaves a client's outbox at format 1", async () => {
    const directory = temporaryFolder();
    await (await openDisk(directory, true)).close();
    await releaseStore(await acquireStore(join(directory, 'outbox.mdb'), 1));
  });

  describe('in PostgreSQL', () => {
    const formatOf = async () => (await sql(rig.store, 'select version from reflexmq.format'))[0].version;
    const addOldMember = () => sql(rig.store, `select reflexmq.add_member('id', 'old-1', 1, '', '1 hour')`);

    beforeEach(() =>
      sql(
        rig.store,
        `create schema reflexmq; ${format1}; update reflexmq.format set version = 1;
         select reflexmq.open_store('id', 'secret', 1)`,
      ),
    );

    it('pages a backlog out through kills', async () => {
      const store = await rig.postgres.createDatabase();
      await fill({ store, cluster });
      const [{ rows }] = await sql(store, 'select json_agg(e)::text as rows from reflexmq.entries e');
      const insert = 'insert into reflexmq.entries select * from json_populate_recordset(null::reflexmq.entries, $1)';
      await sql(rig.store, insert, [rows]);
      await assertSurvivesKills(temporaryFolder(), { store: rig.store, cluster }, async () => {
        assert.equal(await formatOf(), 2);
        // In place of waiting for the lease.
        await sql(rig.store, 'delete from reflexmq.members');
      });
    });

    it('is refused while a server of format 1 is alive, and then keeps such servers out', async () => {
      await addOldMember();
      await refused(rig.member('a'), 'STORE_FAILED', /format 1, and servers .* \(old-1\)\. Stop them all/);
      assert.equal(await formatOf(), 1);
      await sql(rig.store, 'update reflexmq.members set expires = clock_timestamp()');
      await Promise.all(['a', 'b'].map((name) => rig.member(name)));
      assert.equal(await formatOf(), 2);
      await assert.rejects(addOldMember(), /does not exist/);
    });
  });
});
