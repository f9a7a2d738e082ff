import assert from 'node:assert/strict';
import pg from 'pg';
import { put, rowsOf, storeFailed } from '../store/journal-contract.js';
import { useDatabase } from '../store/postgres-rig.js';

const SQL = `a'); drop schema reflexmq cascade; --"\\ $$ {,} #/?@é`;

describe('the PostgreSQL store', () => {
  const rig = useDatabase();
  const urlWith = (parts) => Object.assign(new URL(rig.url), parts).href;

  async function assertExact(url) {
    const { member, journal, commit } = await rig.owner(SQL, { url });
    await commit(put('lanes', SQL, SQL));
    await member.database.shared.write([[SQL, Buffer.of(255, 0, 92)]]);
    assert.deepEqual(await rowsOf(journal, 'lanes'), [[SQL, SQL]]);
    assert.deepEqual((await member.database.shared.changes(0)).rows, [[SQL, Buffer.of(255, 0, 92)]]);
    assert.equal((await member.renew(false)).members.at(-1).name, SQL);
    await member.leave();
  }

  it('takes any text as a role, password, database, server name, key or value', async () => {
    const [name, encoded] = [pg.escapeIdentifier(SQL), encodeURIComponent(SQL)];
    await rig.sql(`create role ${name} login password ${pg.escapeLiteral(SQL)}`);
    await rig.sql(`create database ${name} owner ${name}`);
    const { host } = new URL(rig.url);
    await assertExact(`postgres://${encoded}:${encoded}@${host}/${encoded}`);
    await assertExact(`postgres://${encoded}:${encoded.replace('%20', ' ')}@${host}/${encoded}`);
  });

  it('takes a URL that has its host and database in the query, as one for a Unix socket does', async () => {
    const { username, password, hostname, port, pathname } = new URL(rig.url);
    await assertExact(`postgres://${username}:${password}@/?host=${hostname}&port=${port}&dbname=${pathname.slice(1)}`);
    assert.equal((await rig.sql('select from reflexmq.shared')).length, 1);
  });

  it('reads the same whatever the URL, the database or the app has set about formats', async () => {
    for (const type of Object.values(pg.types.builtins)) {
      const usual = pg.types.getTypeParser(type);
      rig.later(() => pg.types.setTypeParser(type, usual));
      pg.types.setTypeParser(type, () => 'changed');
    }
    await assert.rejects(rig.open(urlWith({ search: 'binary=true' })), storeFailed(/"binary" is not supported/));
    await assertExact(urlWith({ search: 'options=-c%20bytea_output=escape' }));
  });

  it('names a bad port, a bad "ssl" and a missing password', async () => {
    await assert.rejects(rig.open(urlWith({ search: 'port=99999' })), storeFailed(/port.*1 to 65535/));
    await assert.rejects(rig.open(urlWith({ search: 'ssl=require' })), storeFailed(/sslmode=verify-full/));
    await assert.rejects(rig.open(urlWith({ password: '' })), storeFailed(/asks for a password/));
  });
});
