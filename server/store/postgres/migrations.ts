import type { SqlConnections } from './connections.js';
import { format1 } from './format-1.js';
import { format2 } from './format-2.js';

/** Each takes the schema from the format before it to the next. One that has been released never changes. */
const migrations = [format1, format2];

/** "reflexmq" in ASCII. */
const LOCK = 0x7265666c65786d71n;
const MIGRATION_MS = 60_000;

const hasFormat = `exists (select from pg_tables where schemaname = 'reflexmq' and tablename = 'format')`;

/** The lock keeps a server from joining between the check and the end of the upgrade. */
const requireNoMembers = (from: number) => `
  lock table reflexmq.members in exclusive mode;
  if exists (select from reflexmq.members where expires > clock_timestamp()) then
    raise exception 'it has format ${from}, and servers of an earlier version are using it (%). Stop them all, let their leases run out, and start again',
      (select string_agg(name, ', ' order by seniority) from reflexmq.members where expires > clock_timestamp());
  end if;`;

/** Brings the schema up to date, unless servers are using it. One that already is needs no privilege to create anything. */
export async function migrate(connections: SqlConnections): Promise<void> {
  for (let format; (format = await formatOf(connections)) !== migrations.length;) {
    const migration = migrations[format];
    if (migration === undefined) {
      const reason = `it has format ${format}, and this version reads up to ${migrations.length}. Upgrade ReflexMQ`;
      throw connections.failed('open', reason);
    }
    await connections.run({
      verb: format === 0 ? 'set up' : 'upgrade',
      text: step(format, migration),
      timeoutMs: MIGRATION_MS,
    });
  }
}

/** 0 for a database that has no store. */
export async function formatOf(connections: SqlConnections): Promise<number> {
  const ask = async <Value>(query: string) =>
    (await connections.run<{ value: Value }>({ verb: 'open', text: `select ${query} as value` }))[0]!.value;
  return (await ask<boolean>(hasFormat)) ? ask<number>('(select version from reflexmq.format)') : 0;
}

/** One transaction in one message. Of servers that start together, the first runs it and the rest find it done. */
function step(from: number, migration: string): string {
  return `
    set transaction isolation level read committed;
    set local lock_timeout = 0;
    select pg_advisory_xact_lock(${LOCK});
    do $migration$ begin
      if ${hasFormat} then
        if (select version from reflexmq.format) <> ${from} then
          return;
        end if;
      elsif not exists (select from pg_namespace where nspname = 'reflexmq') then
        create schema reflexmq;
      end if;
      ${from === 0 ? '' : requireNoMembers(from)}
      ${migration}
      -- It has no key, and a database that publishes all its tables refuses to update such a table without this.
      alter table reflexmq.format replica identity full;
      update reflexmq.format set version = ${from + 1};
    end $migration$`;
}
