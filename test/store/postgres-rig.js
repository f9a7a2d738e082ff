// Databases, members and faults for one test at a time.
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import pg from 'pg';
import { pino } from 'pino';
import { openDatabase } from '../../dist/server/store/postgres/index.js';
import { daemonFolder, sql, startPostgres, usePostgres } from '../support/postgres.js';
import { temporaryFolder } from '../support/processes.js';
import { startProxy } from '../support/proxy.js';
import { Arrivals, needProgram } from '../support/rig.js';

export const LONG_LEASE_MS = 60_000;

export const withPort = (url, port) => Object.assign(new URL(url), { port }).href;

/** Resolves to a function that takes the store back to now, as promoting a replica that lags does. Leases go on. */
export async function restorePoint(url) {
  const tables = ['store', 'partitions', 'past_epochs', 'entries', 'shared'];
  const forEach = (statement) => tables.map(statement).join(';');
  await sql(
    url,
    `set transaction isolation level repeatable read;
    ${forEach((table) => `create table reflexmq.saved_${table} as table reflexmq.${table}`)}`,
  );
  return () =>
    sql(
      url,
      `lock table reflexmq.partitions in exclusive mode;
      ${forEach((table) => `delete from reflexmq.${table}; insert into reflexmq.${table} table reflexmq.saved_${table}`)}`,
    );
}

/** An instance for one test. `url` verifies its certificate, which is in `folder` as `cert`, beside its `key`. */
export async function startWithTls(test, rig) {
  const openssl = needProgram(test, 'openssl');
  const cwd = temporaryFolder();
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert';
  const names = '-subj /CN=localhost -addext subjectAltName=IP:127.0.0.1,DNS:localhost';
  execFileSync(openssl, `${request} ${names}`.split(' '), { cwd, stdio: 'pipe' });
  const folder = daemonFolder({ key: readFileSync(join(cwd, 'key')), cert: readFileSync(join(cwd, 'cert')) });
  const settings = { ssl: 'on', ssl_key_file: join(folder, 'key'), ssl_cert_file: join(folder, 'cert') };
  const postgres = await startPostgres({ settings });
  rig.later(() => postgres.stop({ immediate: true }));
  return { postgres, folder, url: `${postgres.url}?sslmode=verify-full&sslrootcert=${join(cwd, 'cert')}` };
}

export function useDatabase() {
  const cleanups = [];
  const rig = {
    postgres: usePostgres(),
    later: (cleanup) => cleanups.push(cleanup),
    sql: (text, values) => sql(rig.url, text, values),

    async open(url = rig.url, options = {}) {
      const logs = new Arrivals();
      const log = pino({}, { write: (line) => logs.push(JSON.parse(line)) });
      const database = await openDatabase(url, { log, ...options });
      rig.later(() => database.close());
      return { ...database, logs };
    },

    /** A member with connections of its own. */
    async member(name, { url, leaseMs = LONG_LEASE_MS } = {}) {
      const database = await rig.open(url);
      return { ...(await database.join({ name, role: 1, url: `ws://${name}` }, leaseMs)), database };
    },

    /** A member that holds partition 0. */
    async owner(name, options) {
      const member = await rig.member(name, options);
      const journal = member.journal(0);
      const { epoch } = await journal.acquire();
      return { member, journal, epoch, logs: member.database.logs, commit: (...batch) => journal.commit(batch, epoch) };
    },

    /** Ends a lease without the wait. */
    expire: (member) => rig.sql('update reflexmq.members set expires = now() where id = $1', [member.id]),

    async proxy() {
      const proxy = await startProxy(rig.postgres.port);
      rig.later(() => proxy.close());
      return Object.assign(proxy, { url: withPort(rig.url, proxy.port) });
    },

    async client() {
      const client = new pg.Client({ connectionString: rig.url, application_name: 'reflexmq' }).on('error', () => {});
      await client.connect();
      rig.later(() => client.connection.stream.destroy());
      return client;
    },

    /** Runs a statement as a server that stops just before the message that would commit it. */
    async stall(text, values) {
      const client = await rig.client();
      client.connection.sync = () => client.connection.flush();
      await new Promise((resolve) => client.query(new pg.Query(text, values)).on('row', resolve).on('error', resolve));
    },
  };

  before(async () => (rig.url = await rig.postgres.createDatabase()));
  beforeEach(() => rig.sql('drop schema if exists reflexmq cascade'));
  afterEach(async () => {
    for (const cleanup of cleanups.splice(0).toReversed()) await cleanup();
  });
  return rig;
}
