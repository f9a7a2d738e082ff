import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { openLmdb } from '../../dist/server/store/lmdb.js';
import { useCluster } from '../cluster/support.js';
import { sql } from '../support/postgres.js';
import { cli, startNode, temporaryFolder } from '../support/processes.js';
import { eventually, range, refused } from '../support/rig.js';

const dieAfterTotals = ['--import', new URL('die-after-totals.js', import.meta.url).href];

describe('the index of results', () => {
  const rig = useCluster();
  let data;
  beforeEach(() => (data = temporaryFolder()));

  describe('in the embedded store', () => {
    async function withJournal(action) {
      const journal = openLmdb(data);
      return action(journal, (await journal.acquire()).epoch).finally(() => journal.close());
    }

    it('leaves a job the result that reached the disk before its end did, also among mail that is paged', async () => {
      const first = await rig.server({ data });
      const sender = await rig.connect();
      const jobs = await Promise.all(
        range(1000).map((n) => sender.submit('echo', 'job', n, { delivery: 'persistent' })),
      );
      const { id } = jobs[500];
      await sender.clear(jobs[0].id);
      await sender.close();
      await first.close();
      await withJournal(async (journal, epoch) => {
        const [value] = await journal.read('results', [jobs[0].id]);
        await journal.commit([{ table: 'results', key: id, value }], epoch);
      });

      const journal = openLmdb(data);
      rig.main = await rig.server({ journal, limits: { residentMessages: 16 } });
      await eventually(async () => (await journal.scan('pages', { from: '', to: '~', limit: 10 })).length >= 6);
      const shop = await rig.receiver('echo', 'job', { handler: (body) => body });
      assert.equal(await shop.result(jobs.at(-1).id), 999);
      await refused(shop.result(id), 'CLEARED');
    });

    indexContract(() => ({}), {
      keys: (table) =>
        withJournal(async (journal) => {
          const keys = [];
          await journal.load(table, (key) => keys.push(key));
          return keys;
        }),
      write: (table, keys, value) =>
        withJournal((journal, epoch) =>
          journal.commit(
            keys.map((key) => ({ table, key, value })),
            epoch,
          ),
        ),
    });
  });

  describe('in PostgreSQL', () => {
    indexContract(() => ({ store: rig.store, cluster: { partitions: 1, leaseMs: 2000 } }), {
      async keys(table) {
        const rows = await sql(rig.store, 'select key from reflexmq.entries where kind = $1 order by key', [table]);
        return rows.map(({ key }) => key.toString());
      },
      write(table, keys, value) {
        const change = value ? 'update reflexmq.entries set value = $3' : 'delete from reflexmq.entries';
        const values = [table, keys.map((key) => Buffer.from(key)), ...(value ? [value] : [])];
        return sql(rig.store, `${change} where kind = $1 and key = any($2)`, values);
      },
    });
  });

  /** While no server runs, `keys` lists a table, and `write` replaces rows or deletes them. */
  function indexContract(settings, { keys, write }) {
    /** Runs `action` on a server whose jobs give their body back. */
    async function served(limits, action) {
      const server = await rig.server({ ...settings(), data, limits });
      const shop = await rig.receiver('echo', 'job', { handler: (body) => body, concurrency: 100 });
      const run = async (body, options) =>
        (await shop.submit('echo', 'job', body, { until: 'processed', ...options })).id;
      const made = await action({ shop, run, server });
      await shop.close();
      await server.close();
      rig.main = undefined;
      return made;
    }

    const assertCount = (count) =>
      served({ results: count + 1 }, async ({ run }) => {
        await run('the last that fits');
        await refused(run('one too many'), 'CAPACITY_EXCEEDED', /limits.results/);
      });

    /** As in format 1. */
    async function dropIndex() {
      for (const table of ['times', 'totals']) await write(table, await keys(table));
    }

    /** Resolves to the counts in the progress that it has logged. */
    async function serveUntilKilled() {
      const config = temporaryFolder();
      writeFileSync(join(config, 'server.json'), JSON.stringify(settings()));
      const args = ['serve', '--config', config, '--data', data, '--port', '0'];
      const server = startNode(cli, args, { nodeArgs: dieAfterTotals });
      rig.later(() => server.kill());
      assert.equal((await server.exited).signal, 'SIGKILL');
      return server.logs.filter(({ msg }) => msg === 'indexing the stored results').map(({ results }) => results);
    }

    it('keeps its count and its bytes through a restart', async () => {
      await served({}, ({ run }) => Promise.all(range(3).map(() => run(new Uint8Array(10_000)))));
      await assertCount(3);
      await served({ resultBytes: 30_000 }, ({ run }) => refused(run(0), 'CAPACITY_EXCEEDED', /limits.resultBytes/));
    });

    it('is built for a store that has none, by a server that is killed after each of its commits', async () => {
      const ids = await served({}, ({ run }) => Promise.all(range(2500).map((n) => run(n))));
      await dropIndex();
      const progress = [];
      for (const _ of range(4)) progress.push(await serveUntilKilled());
      assert.deepEqual(progress, [[0], [1000], [2000], []]);
      await served({}, async ({ shop }) => {
        assert.deepEqual(await Promise.all(ids.map((id) => shop.result(id))), range(2500));
      });
      await assertCount(2500);
    }).timeout(120_000);

    for (const built of [false, true]) {
      it(`deletes what expires after a restart, and only that${built ? ', if it was built at the start' : ''}`, async () => {
        const [kept, ...brief] = await served({}, ({ run }) =>
          Promise.all([run('kept'), ...range(2500).map((n) => run(n, { keepMs: 4000 }))]),
        );
        if (built) await dropIndex();
        await served({ results: 2 }, async ({ shop, run }) => {
          await eventually(() => run('new').catch(() => false));
          await refused(shop.status(brief.at(-1)), 'NOT_FOUND');
          assert.equal(await shop.result(kept), 'kept');
        });
        assert.deepEqual([(await keys('results')).length, (await keys('bodies')).length], [2, 2]);
      });
    }

    it('is built anew if its totals are damaged', async () => {
      await served({}, ({ run }) => Promise.all(range(3).map((n) => run(n))));
      await write('totals', ['results'], Buffer.from('nonsense'));
      await assertCount(3);
    });

    it('is built anew at the start after one of its rows was found damaged', async () => {
      const [brief, kept] = await served({}, async ({ run }) => [await run(1, { keepMs: 3000 }), await run(2)]);
      const listings = (await keys('times')).filter((key) => key.startsWith('results '));
      await write('times', listings.slice(0, 1), Buffer.from('nonsense'));
      await served({}, async ({ shop, server }) => {
        assert.match((await server.logs.find(({ msg }) => msg === 'a stored row is damaged')).row, /^times\//);
        await refused(shop.result(brief), 'NOT_FOUND');
        await eventually(async () => (await shop.admin('server', {})).damagedRows === 0);
      });
      await served({ results: 2 }, ({ run }) => eventually(() => run(3).catch(() => false)));
      const left = await keys('results');
      assert.deepEqual([left.includes(brief), left.includes(kept)], [false, true]);
    });

    it('deletes a damaged result when it would have expired', async () => {
      const [brief, kept] = await served({}, async ({ run }) => [await run(1, { keepMs: 3000 }), await run(2)]);
      await write('results', [brief], Buffer.from('nonsense'));
      await served({ results: 2 }, async ({ shop, run }) => {
        await refused(shop.result(brief), 'NOT_FOUND');
        assert.equal(await shop.result(kept), 2);
        await eventually(() => run(3).catch(() => false));
      });
      assert.deepEqual([(await keys('results')).length, (await keys('bodies')).length], [2, 2]);
    });
  }
});
