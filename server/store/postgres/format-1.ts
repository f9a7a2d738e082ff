/** Values stay in their row up to a page, and autovacuum, which locks out our own vacuum, finishes quickly. */
const churned = 'toast_tuple_target = 8160, autovacuum_vacuum_cost_delay = 0, toast.autovacuum_vacuum_cost_delay = 0';

/** A queue's statistics are always stale: a plan made for an empty table would scan and sort a full one. */
export const byIndex = 'set enable_seqscan = off set enable_bitmapscan = off set jit = off';

const tables = `
  create table reflexmq.format (version int not null);
  insert into reflexmq.format values (0);

  create table reflexmq.store (
    single boolean primary key default true check (single),
    id text not null,
    secret text not null,
    partitions int not null,
    shared_version bigint not null default 1,
    -- The version of the newest tombstone that has been dropped.
    shared_horizon bigint not null default 1
  );

  create table reflexmq.members (
    id text primary key,
    seniority bigint generated always as identity,
    name text not null,
    role bigint not null,
    url text not null,
    draining boolean not null default false,
    lease interval not null,
    expires timestamptz not null
  ) with (fillfactor = 50);

  create table reflexmq.partitions (
    number int primary key,
    epoch bigint not null default 0,
    member text,
    -- Which of that member's attempts to acquire a partition this was.
    claim bigint,
    -- The last commit of this epoch that was written, and the last that was written or ruled out.
    written bigint not null default 0,
    decided bigint not null default 0
  ) with (fillfactor = 10);

  -- Lets an owner that lost its link, and then its partition, learn whether its last commit was written.
  create table reflexmq.past_epochs (
    partition int,
    epoch bigint,
    written bigint not null,
    primary key (partition, epoch)
  );

  create table reflexmq.entries (
    partition int,
    kind text collate "C",
    key bytea,
    value bytea not null,
    primary key (partition, kind, key)
  ) with (${churned});
  alter table reflexmq.entries alter value set storage external;

  -- A row without a value is a tombstone.
  create table reflexmq.shared (
    key bytea primary key,
    value bytea,
    version bigint not null,
    writer text not null,
    turn bigint not null
  ) with (${churned});
  alter table reflexmq.shared alter value set storage external;
  create index on reflexmq.shared (version);
  create index on reflexmq.shared (version) where value is null;
`;

const basics = `
  create function reflexmq.begin_write() returns void language plpgsql as $$ begin
    perform set_config('lock_timeout', '250ms', true);
    if current_setting('synchronous_commit') = 'off' then
      perform set_config('synchronous_commit', 'on', true);
    end if;
  end $$;

  -- A server that stops within the last bytes of a statement leaves it run but not committed, and no timeout covers
  -- that. Nothing else of ours holds a row lock while it waits for its client.
  create function reflexmq.end_stalled() returns void language plpgsql as $$ begin
    perform pg_terminate_backend(pid) from pg_stat_activity
    where datname = current_database() and usename = session_user
      and application_name = current_setting('application_name') and query ~ '^(select|call) reflexmq[.]'
      and state = 'active' and wait_event = 'ClientRead' and backend_xid is not null
      and query_start < clock_timestamp() - interval '250ms';
  end $$;

  create function reflexmq.open_store(_id text, _secret text, _partitions int) returns json language plpgsql as $$ begin
    if not exists (select from reflexmq.store) then
      perform reflexmq.begin_write();
      insert into reflexmq.store (id, secret, partitions) values (_id, _secret, _partitions) on conflict do nothing;
      if found then
        insert into reflexmq.partitions (number) select generate_series(0, _partitions - 1);
      end if;
    end if;
    return (select json_build_object('storeId', id, 'secret', secret, 'partitions', partitions) from reflexmq.store);
  end $$;
`;

/** A member counts as lapsed only once its row is deleted, so the row's lock decides between renewal and takeover. */
const membership = `
  create function reflexmq.add_member(_id text, _name text, _role bigint, _url text, _lease interval)
  returns void language plpgsql as $$ begin
    perform reflexmq.begin_write();
    insert into reflexmq.members (id, name, role, url, lease, expires)
    values (_id, _name, _role, _url, _lease, clock_timestamp() + _lease);
  end $$;

  create function reflexmq.remove_member(_id text) returns void language plpgsql as $$ begin
    perform reflexmq.begin_write();
    delete from reflexmq.members where id = _id;
  end $$;

  create function reflexmq.census() returns json language plpgsql as $$ begin
    if exists (select from reflexmq.members where expires <= clock_timestamp()) then
      perform reflexmq.begin_write();
      delete from reflexmq.members
      where id in (select id from reflexmq.members where expires <= clock_timestamp() for update skip locked);
      if exists (select from reflexmq.members where expires <= clock_timestamp()) then
        perform reflexmq.end_stalled();
      end if;
    end if;
    return (select json_build_object(
      'members', array(
        select json_build_object('id', id, 'name', name, 'role', role, 'url', url, 'draining', draining)
        from reflexmq.members order by seniority),
      'owners', array(
        select json_build_object('member', m.id, 'epoch', p.epoch)
        from reflexmq.partitions p left join reflexmq.members m on m.id = p.member order by p.number)));
  end $$;

  create function reflexmq.renew(_id text, _draining boolean, _last_claim bigint, _held bigint[])
  returns json language plpgsql as $$ begin
    perform reflexmq.begin_write();
    update reflexmq.members set expires = clock_timestamp() + lease, draining = _draining
    where id = _id and expires > clock_timestamp();
    if not found then
      delete from reflexmq.members where id = _id;
      return null;
    end if;
    -- Frees what the member does not know that it has: a release, or the answer to an acquire, was lost.
    update reflexmq.partitions set member = null where number in (
      select number from reflexmq.partitions
      where member = _id and claim <= _last_claim and claim <> all (_held) for update skip locked);
    return reflexmq.census();
  end $$;
`;

const journals = `
  create function reflexmq.acquire(_partition int, _member text, _claim bigint) returns json language plpgsql as $$
  declare
    was reflexmq.partitions;
    holder text;
  begin
    perform reflexmq.begin_write();
    -- Waits for a commit that is under way.
    select * into strict was from reflexmq.partitions where number = _partition for update;
    if not exists (select from reflexmq.members where id = _member and expires > clock_timestamp()) then
      return json_build_object('is', 'lapsed');
    end if;
    if was.member <> _member or was.claim >= _claim then
      delete from reflexmq.members where id = was.member and expires <= clock_timestamp();
      select name into holder from reflexmq.members where id = was.member;
      if found then
        return json_build_object('is', 'held', 'by', holder);
      end if;
    end if;
    insert into reflexmq.past_epochs values (_partition, was.epoch, was.written);
    delete from reflexmq.past_epochs where partition = _partition and epoch <= was.epoch - 1000;
    update reflexmq.partitions set epoch = epoch + 1, member = _member, claim = _claim, written = 0, decided = 0
    where number = _partition;
    return json_build_object('is', 'acquired', 'epoch', was.epoch + 1);
  end $$;

  create function reflexmq.release(_partition int, _member text, _claim bigint) returns void language plpgsql as $$ begin
    perform reflexmq.begin_write();
    update reflexmq.partitions set member = null where number = _partition and member = _member and claim = _claim;
  end $$;

  -- The values lie end to end in _bytes. A change without a size is a deletion.
  -- A procedure, because planning the call of a function copies its arguments twice.
  create procedure reflexmq.write_batch(
    _partition int, _epoch bigint, _commit bigint, _kinds text[], _keys bytea[], _sizes int[], _bytes bytea,
    inout accepted boolean default null
  ) language plpgsql ${byIndex} as $$
  declare
    change record;
    place int := 1;
  begin
    perform reflexmq.begin_write();
    update reflexmq.partitions set written = _commit, decided = _commit
    where number = _partition and epoch = _epoch and member is not null and decided < _commit;
    accepted := found;
    if not accepted then
      return;
    end if;
    for change in select * from unnest(_kinds, _keys, _sizes) as c (kind, key, size) loop
      if change.size is null then
        delete from reflexmq.entries where partition = _partition and kind = change.kind and key = change.key;
      else
        insert into reflexmq.entries values (_partition, change.kind, change.key, substr(_bytes, place, change.size))
        on conflict (partition, kind, key) do update set value = excluded.value;
        place := place + change.size;
      end if;
    end loop;
  end $$;

  create function reflexmq.entries_from(_partition int, _kind text, _key bytea, _count int)
  returns table (key bytea, value bytea) language plpgsql stable ${byIndex} as $$ begin
    return query select e.key, e.value from reflexmq.entries e
    where e.partition = _partition and e.kind = _kind and e.key >= _key order by e.key limit _count;
  end $$;

  create function reflexmq.bodies_of(_partition int, _keys bytea[])
  returns table (key bytea, value bytea) language plpgsql stable ${byIndex} as $$ begin
    return query select asked, (
      select e.value from reflexmq.entries e where e.partition = _partition and e.kind = 'bodies' and e.key = asked
    ) from unnest(_keys) as asked;
  end $$;

  -- Whether a commit was written; null if that is forgotten. If it was not it never will be, should it still arrive.
  create function reflexmq.settle(_partition int, _epoch bigint, _commit bigint) returns boolean language plpgsql as $$
  declare
    last bigint;
  begin
    perform reflexmq.begin_write();
    update reflexmq.partitions set decided = greatest(decided, _commit) where number = _partition and epoch = _epoch
    returning written into last;
    if not found then
      select written into last from reflexmq.past_epochs where partition = _partition and epoch = _epoch;
    end if;
    return last = _commit;
  end $$;
`;

const sharedRows = `
  create function reflexmq.write_shared(_writer text, _turn bigint, _keys bytea[], _values bytea[])
  returns void language plpgsql ${byIndex} as $$
  declare
    newest bigint;
    dropped bigint;
  begin
    perform reflexmq.begin_write();
    -- The lock on this row makes versions appear in order, so that a reader skips none.
    update reflexmq.store set shared_version = shared_version + cardinality(_keys) where single
    returning shared_version into newest;
    insert into reflexmq.shared as kept
    select key, value, newest - cardinality(_keys) + place, _writer, _turn
    from unnest(_keys, _values) with ordinality as c (key, value, place)
    on conflict (key) do update set value = excluded.value, version = excluded.version, writer = _writer, turn = _turn
    -- A write that timed out may arrive after its writer's next.
    where kept.writer <> _writer or kept.turn < _turn;
    with gone as (delete from reflexmq.shared where value is null and version <= newest - 1000 returning version)
    select max(version) into dropped from gone;
    update reflexmq.store set shared_horizon = dropped where single and dropped > shared_horizon;
  end $$;
`;

export const format1 = tables + basics + membership + journals + sharedRows;
