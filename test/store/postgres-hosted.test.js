import assert from 'node:assert/strict';
import { join } from 'node:path';
import { sql, startPostgres } from '../support/postgres.js';
import { startServer } from '../support/processes.js';
import { eventually, range } from '../support/rig.js';
import { put, storeFailed } from './journal-contract.js';
import { startWithTls, useDatabase } from './postgres-rig.js';

describe('PostgreSQL as it is hosted', () => {
  const rig = useDatabase();
  const SESSIONS = `select bool_and(ssl) as ssl from pg_stat_ssl join pg_stat_activity using (pid)
    where application_name = 'reflexmq'`;

  it('goes without TLS under sslmode=prefer only where the database has none', async function () {
    await (await rig.owner('a', { url: `${rig.url}?sslmode=prefer` })).commit(put('lanes', 'a', '1'));
    await assert.rejects(rig.open(`${rig.url}?sslmode=require`), storeFailed(/does not support SSL/));
    await assert.rejects(rig.open(`${rig.url}?sslmode=prefer&channel_binding=require`), storeFailed(/channel binding/));

    const { postgres } = await startWithTls(this, rig);
    await rig.open(`${postgres.url}?sslmode=prefer`);
    assert.deepEqual(await sql(postgres.url, SESSIONS), [{ ssl: true }]);
    await assert.rejects(rig.open(`${postgres.url}?sslmode=require`), storeFailed(/self.signed/));
  });

  it('verifies against the trusted authorities under sslrootcert=system', async function () {
    const { postgres, folder } = await startWithTls(this, rig);
    const url = `${postgres.url}?sslrootcert=system`;
    for (const more of ['', '&sslmode=require&uselibpqcompat=true'])
      await assert.rejects(rig.open(url + more), storeFailed(/self.signed/));
    await assert.rejects(rig.open(`${url}&sslmode=prefer`), storeFailed(/needs sslmode=verify-full/));

    const server = await startServer({ args: ['--store', url], env: { NODE_EXTRA_CA_CERTS: join(folder, 'cert') } });
    rig.later(() => server.kill());
    assert.deepEqual(await sql(postgres.url, SESSIONS), [{ ssl: true }]);
  });

  it('says that a URL has several hosts, and does not show its password', async () => {
    const { port } = rig.postgres;
    const ends = [`127.0.0.1:${port},127.0.0.1:${port}/db`, `/db?host=127.0.0.1,127.0.0.1&port=${port},${port}`];
    for (const end of ends)
      await assert.rejects(
        rig.open(`postgres://user:sec,ret@${end}`),
        storeFailed(/^(?!.*sec,ret).*must name one host/),
      );
  });

  it('sets up and writes to a database that publishes all its tables', async () => {
    const url = await rig.postgres.createDatabase();
    await sql(url, 'create publication everything for all tables');
    await (await rig.owner('a', { url })).commit(put('lanes', 'a', '1'));
    const withoutIdentity = `select relname from pg_class
      where relnamespace = 'reflexmq'::regnamespace and relkind = 'r' and relreplident = 'd'
      and not exists (select from pg_index where indrelid = pg_class.oid and indisprimary)`;
    assert.deepEqual(await sql(url, withoutIdentity), []);
  });

  it('leaves one backend waiting, however many servers try to join while a synchronous replica is away', async () => {
    const postgres = await startPostgres();
    rig.later(() => postgres.stop({ immediate: true }));
    const { url } = postgres;
    const databases = await Promise.all(range(4).map(() => rig.open(url)));
    const backends = async (where) => (await sql(url, `select from pg_stat_activity where ${where}`)).length;
    await sql(url, `alter system set synchronous_standby_names = 'away'`);
    await postgres.restart();

    const joins = databases.map((database, n) => database.join({ name: `s${n}`, role: 1, url: 'ws://s' }, 60_000));
    await eventually(async () => (await backends(`wait_event in ('SyncRep', 'advisory')`)) === joins.length);
    assert.equal(await backends(`wait_event = 'SyncRep'`), 1);

    await sql(url, 'alter system reset synchronous_standby_names');
    await sql(url, 'select pg_reload_conf()');
    await Promise.all(joins);
    assert.equal((await databases[0].census()).members.length, joins.length);
  });
});
