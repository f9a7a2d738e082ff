import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { migrateStore } from '../../dist/server/migrate/index.js';
import { backupLmdb, openLmdb } from '../../dist/server/store/lmdb.js';
import { useCluster } from '../cluster/support.js';
import { sql } from '../support/postgres.js';
import { temporaryFolder } from '../support/processes.js';
import { bodies, eventually } from '../support/rig.js';
import { damageContract } from './damage-contract.js';

describe('a damaged row', () => {
  const rig = useCluster();
  const migrate = (from, to) => migrateStore({ from, to, partitions: 1, quotas: [], sendWindow: 1000 });
  const member = (options) => rig.member('a', { ...options, cluster: { partitions: 1 } });
  let data;
  beforeEach(() => (data = temporaryFolder()));

  const flipInPostgres = (text) =>
    sql(
      rig.store,
      `update reflexmq.entries set value = set_bit(value, position($1 in value) * 8, 1 - get_bit(value, position($1 in value) * 8))
       where kind = 'bodies' and position($1 in value) > 0`,
      [Buffer.from(text)],
    );

  describe('in the embedded store', () => {
    async function withJournal(action) {
      const journal = openLmdb(data);
      await action(journal, (await journal.acquire()).epoch);
      await journal.close();
    }
    const backupFails = () => assert.rejects(backupLmdb(data, temporaryFolder()), /it is damaged \(the row/);

    /** Stale copies too, since there is no telling which is in use. */
    async function flip(text) {
      const bytes = readFileSync(join(data, 'journal.mdb'));
      for (let at = -1; (at = bytes.indexOf(text, at + 1)) >= 0;) bytes[at + text.length - 1] ^= 1;
      writeFileSync(join(data, 'journal.mdb'), bytes);
      await backupFails();
    }

    damageContract(rig, {
      serve: (options) => rig.server({ data, ...options }),
      async rows(table) {
        const rows = [];
        await withJournal((journal) => journal.load(table, (key, value) => rows.push([key, Buffer.from(value)])));
        return rows;
      },
      migrate: () => migrate(data, rig.store),
      flip,
      async remove(table, key) {
        await withJournal((journal, epoch) => journal.commit([{ table, key }], epoch));
        await backupFails();
      },
      async spoil(table, text) {
        const values = [];
        await withJournal((journal) => journal.load(table, (_, value) => values.push(Buffer.from(value))));
        for (const value of values) if (value.includes(text)) await flip(value);
      },
    });

    it('is noticed in PostgreSQL after a migration', async () => {
      const server = await rig.server({ data });
      await (await rig.connect()).send('box', 'put', 'the marked body', { delivery: 'persistent' });
      await server.close();
      await migrate(data, rig.store);
      await flipInPostgres('the marked body');
      await assert.rejects(migrate(rig.store, temporaryFolder()), /fails its checksum/);
    });
  });

  describe('in PostgreSQL', () => {
    damageContract(rig, {
      serve: member,
      rows: async (table) =>
        (await sql(rig.store, 'select key, value from reflexmq.entries where kind = $1 order by key', [table])).map(
          ({ key, value }) => [String(key), value],
        ),
      migrate: () => migrate(rig.store, data),
      flip: flipInPostgres,
      remove: (table, key) =>
        sql(rig.store, 'delete from reflexmq.entries where kind = $1 and key = $2', [table, Buffer.from(key)]),
      spoil: (table, text) =>
        sql(
          rig.store,
          `update reflexmq.entries set value = substring(value for 9) where kind = $1 and position($2 in value) > 0`,
          [table, Buffer.from(text)],
        ),
    });
  });

  it('is not assumed when a read fails: a get() times out, and the mail comes later', async () => {
    const first = await rig.server({ data });
    await (await rig.connect()).send('box', 'put', 'body', { delivery: 'persistent' });
    await first.close();
    const journal = openLmdb(data);
    let down = true;
    const readBodies = (keys) => (down ? Promise.reject(new Error('down')) : journal.readBodies(keys));
    rig.main = await rig.server({ journal: { ...journal, readBodies } });
    const box = await rig.connect({ name: 'box', events: { put: {} } });
    assert.equal(await box.get({}, { timeoutMs: 50 }), undefined);
    down = false;
    assert.equal((await box.get({}, { timeoutMs: 10_000 })).body, 'body');
  });

  describe('that a codec cannot decode', () => {
    let failures;
    const codec = `return { codec: { name: 'same', encode: (bytes) => bytes, decode: (bytes) => (probe.decoding(bytes), bytes) } };`;

    beforeEach(async () => {
      probe.decoding = (bytes) => {
        if (Buffer.from(bytes).includes('marked') && failures-- > 0) throw new Error('no key');
      };
      await rig.serve({ codec });
      const sender = await rig.connect();
      for (const body of ['marked', 'other']) await sender.send('box', 'put', body, { delivery: 'persistent' });
      await rig.restart();
    });

    it('is a dead letter that a redrive delivers once the codec is mended', async () => {
      failures = Infinity;
      const worker = await rig.receiver('box', 'put');
      assert.deepEqual(bodies(await worker.got.take(1)), ['other']);
      const [{ reason }] = await worker.deadLetters();
      assert.deepEqual([reason.code, /codec "same"/.test(reason.message)], ['DAMAGED', true]);
      failures = 0;
      await worker.redrive({});
      await eventually(() => worker.got.all.length === 2);
      assert.equal(worker.got.all[1].body, 'marked');
      assert.equal((await worker.admin('server', {})).damagedRows, 0);
    });

    it('is delivered in its turn if the codec fails only for a moment', async () => {
      failures = 2;
      assert.deepEqual(bodies(await (await rig.receiver('box', 'put')).got.take(2)), ['marked', 'other']);
    });
  });
});
