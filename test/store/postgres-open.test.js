import assert from 'node:assert/strict';
import { inspect } from 'node:util';
import { daemonFolder, freePort, startDaemon } from '../support/postgres.js';
import { needProgram, refused } from '../support/rig.js';
import { put, rowsOf, storeFailed } from './journal-contract.js';
import { startWithTls, useDatabase, withPort } from './postgres-rig.js';

describe('opening a PostgreSQL store', () => {
  const rig = useDatabase();
  const factsOf = ({ storeId, secret, partitions }) => ({ storeId, secret, partitions });

  async function assertWorks(url) {
    const a = await rig.owner('a', { url });
    await a.commit(put('lanes', 'a', '1'));
    await a.member.database.shared.write([['a', Buffer.from('1')]]);
    assert.equal((await a.member.renew(false)).owners[0].member, a.member.id);
    await a.journal.close();
    const b = await rig.owner('b', { url });
    assert.deepEqual(await rowsOf(b.journal, 'lanes'), [['a', '1']]);
    assert.equal((await b.member.database.shared.changes(0)).rows.length, 1);
  }

  for (const isolation of ['read\\ committed', 'serializable']) {
    it(`creates it once when several servers start together (${isolation.replace('\\', '')})`, async () => {
      const url = `${rig.url}?options=${encodeURIComponent(`-c default_transaction_isolation=${isolation}`)}`;
      const [first, ...rest] = await Promise.all([1, 2, 3, 4].map((partitions) => rig.open(url, { partitions })));
      for (const other of rest) assert.deepEqual(factsOf(other), factsOf(first));
      assert.equal((await first.census()).owners.length, first.partitions);
    });
  }

  it('takes an id and a number of partitions only when it creates it', async () => {
    const created = factsOf(await rig.open(rig.url, { storeId: 'moved', partitions: 3 }));
    assert.deepEqual([created.storeId, created.partitions], ['moved', 3]);
    assert.deepEqual(factsOf(await rig.open(rig.url, { storeId: 'other', partitions: 5 })), created);
    await assert.rejects(rig.open(rig.url, { partitions: 0 }), storeFailed(/from 1 to 1024/));
  });

  it('refuses a newer format', async () => {
    await rig.open();
    await rig.sql('update reflexmq.format set version = 99');
    await assert.rejects(rig.open(), storeFailed(/format 99.*Upgrade/));
  });

  it('says why it cannot, and never shows the password', async () => {
    const host = `127.0.0.1:${rig.postgres.port}`;
    const cases = [
      [`postgres://postgres:hunter2@${host}/postgres`, /password authentication failed/],
      [`postgres://postgres@${host}/postgres?password=hunter2`, /password authentication failed/],
      [`postgres://postgres:hunter2@127.0.0.1:${await freePort()}/postgres`, /ECONNREFUSED/],
      [`postgres://postgres:hunter2@${host}/postgres?sslmode=verify-full`, /does not support SSL/],
      [`postgres://postgres:hunter2@${host}/postgres?sslrootcert=missing.pem`, /missing.pem/],
      [`postgres://${host}/hunter2@${host}/postgres`, /percent-encode/],
      [`postgres://postgres:hunter2#@${host}/postgres`, /percent-encode/],
    ];
    for (const [url, reason] of cases) {
      assert.doesNotMatch(inspect(await refused(rig.open(url), 'STORE_FAILED', reason)), /hunter2/);
    }
  });

  it('needs no more than a schema of its own', async () => {
    await rig.sql(`create role modest login password 'modest'`);
    const url = Object.assign(new URL(rig.url), { username: 'modest', password: 'modest' }).href;
    await assert.rejects(rig.open(url), storeFailed(/permission denied/));
    await rig.sql('create schema reflexmq authorization modest');
    await assertWorks(url);
  });

  it('works through PgBouncer in transaction mode', async function () {
    const pgbouncer = needProgram(this, 'pgbouncer');
    const port = await freePort();
    const settings = [
      '[databases]',
      `* = host=127.0.0.1 port=${rig.postgres.port}`,
      '[pgbouncer]',
      'listen_addr = 127.0.0.1',
      `listen_port = ${port}`,
      'unix_socket_dir =',
      'auth_type = scram-sha-256',
      'auth_file = users',
      'pool_mode = transaction',
      // Wipes the session after each transaction, so that relying on it cannot go unnoticed.
      'server_reset_query_always = 1',
    ];
    const cwd = daemonFolder({ ini: settings.join('\n'), users: `"postgres" "${new URL(rig.url).password}"\n` });
    const stop = await startDaemon(pgbouncer, ['ini'], { cwd, ready: /process up/ });
    rig.later(() => stop('TERM'));
    await assertWorks(withPort(rig.url, port));
  });

  it('uses TLS when the URL asks, and checks the certificate', async function () {
    const { postgres, url } = await startWithTls(this, rig);
    await assert.rejects(rig.open(`${postgres.url}?sslmode=verify-full`), storeFailed(/self.signed certificate/));
    await assertWorks(url);
  });
});
