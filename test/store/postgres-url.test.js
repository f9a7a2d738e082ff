import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { TLSSocket } from 'node:tls';
import { createExclusively } from '../../dist/server/store/postgres/exclusive.js';
import { sql, startDaemon } from '../support/postgres.js';
import { gate } from '../support/rig.js';
import { put, storeFailed } from './journal-contract.js';
import { startWithTls, useDatabase, withPort } from './postgres-rig.js';

describe("the parameters of a store's URL", () => {
  const rig = useDatabase();

  /** For a server's pools, and for the one connection of a migration. */
  async function assertRefused(url, reason) {
    await assert.rejects(rig.open(url), storeFailed(reason));
    await assert.rejects(createExclusively(url, {}), storeFailed(reason));
  }

  it('are refused if they would have no effect', async () => {
    const cases = {
      'sslcrl=revoked.pem': /"sslcrl" is not supported. Remove it/,
      'require_auth=scram-sha-256': /"require_auth" is not supported/,
      'hostaddr=127.0.0.1': /"hostaddr" is not supported/,
      'sslmod=require': /"sslmod" is not supported.*sslmode/,
      'sslmode=requir': /"sslmode" must be/,
      'gssencmode=require': /"gssencmode" must be disable/,
      'target_session_attrs=standby': /"target_session_attrs" must be any or read-write or primary/,
      'connect_timeout=5s': /"connect_timeout" must be/,
      'statement_timeout=5s': /"statement_timeout" must be/,
      'channel_binding=require': /needs TLS/,
      'host=127.0.0.1,127.0.0.1': /one host/,
    };
    for (const [query, reason] of Object.entries(cases)) await assertRefused(`${rig.url}?${query}`, reason);
  });

  it('bound the wait for a connection', async () => {
    const proxy = await rig.proxy();
    proxy.blackhole();
    const impatient = assert.rejects(rig.open(`${proxy.url}?connect_timeout=1`), storeFailed(/timeout/));
    const usual = assert.rejects(rig.open(proxy.url), storeFailed(/terminated unexpectedly|ECONNRESET/));
    await impatient;
    proxy.cut();
    await usual;
  });

  it('refuse a session that is not of the kind asked for', async function () {
    const readOnly = `${rig.url}?options=-c default_transaction_read_only=on&target_session_attrs=`;
    await rig.open();
    await rig.open(`${readOnly}primary`);
    await assertRefused(`${readOnly}read-write`, /it is read-only.*target_session_attrs=read-write/);

    const { postgres, url } = await startWithTls(this, rig);
    const [{ data_directory: data }] = await sql(postgres.url, 'show data_directory');
    const [{ setting: programs }] = await sql(postgres.url, `select setting from pg_config where name = 'BINDIR'`);
    await postgres.stop();
    writeFileSync(join(data, 'standby.signal'), '');
    const ready = /ready to accept read.only connections/;
    const stop = await startDaemon(join(programs, 'postgres'), ['-D', data], { cwd: data, ready });
    rig.later(() => stop('QUIT'));
    for (const kind of ['primary', 'read-write'])
      await assertRefused(`${url}&target_session_attrs=${kind}`, /it is a standby/);
  });

  it('work as hosted databases give them, and require channel binding of every login', async function () {
    const { postgres, url } = await startWithTls(this, rig);
    const demands = 'channel_binding=require&target_session_attrs=read-write&connect_timeout=15';
    const hosted = `${url}&${demands}&application_name=shop&options=-c%20work_mem%3D8MB`;
    await (await rig.owner('a', { url: hosted })).commit(put('lanes', 'a', '1'));
    assert.ok((await sql(postgres.url, `select from pg_stat_activity where application_name = 'shop'`)).length > 0);

    const [{ hba_file: rules }] = await sql(postgres.url, 'show hba_file');
    for (const method of ['trust', 'password']) {
      writeFileSync(rules, `host all all 127.0.0.1/32 ${method}\n`);
      await postgres.restart();
      await rig.open(`${url}&channel_binding=prefer`);
      await assertRefused(hosted, /does not authenticate with channel binding/);
    }
  });

  it('show nothing of the password to a server that does not bind the channel', async function () {
    const { url, folder } = await startWithTls(this, rig);
    const [key, cert] = ['key', 'cert'].map((name) => readFileSync(join(folder, name)));
    const requests = { cleartext: [3, ''], md5: [5, 'salt'], scram: [10, 'SCRAM-SHA-256\0\0'] };
    for (const [method, [code, rest]] of Object.entries(requests)) {
      const heard = gate();
      const demandPassword = async (plain) => {
        await once(plain, 'data');
        plain.write('S');
        const socket = new TLSSocket(plain, { isServer: true, key, cert }).on('error', () => {});
        await once(socket, 'data');
        socket.write(Buffer.concat([Buffer.of(82, 0, 0, 0, 8 + rest.length, 0, 0, 0, code), Buffer.from(rest)]));
        socket.on('data', heard.resolve).on('close', () => heard.resolve('nothing'));
      };
      const server = createServer((plain) => void demandPassword(plain));
      await once(server.listen(0, '127.0.0.1'), 'listening');
      rig.later(() => server.close());
      const opening = rig.open(`${withPort(url, server.address().port)}&channel_binding=require`);
      const refusal = assert.rejects(opening, storeFailed(/does not authenticate with channel binding/));
      assert.equal(await heard, 'nothing', method);
      await refusal;
    }
  });
});
