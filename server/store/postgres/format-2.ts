import { byIndex } from './format-1.js';

/** Adds reads of a range of keys. Its number also keeps servers out that would overlook the mail in `pages`. */
export const format2 = `
  create function reflexmq.entries_between(_partition int, _kind text, _from bytea, _to bytea, _count int, _reverse boolean)
  returns table (key bytea, value bytea) language plpgsql stable ${byIndex} as $$ begin
    if _reverse then
      return query select e.key, e.value from reflexmq.entries e
      where e.partition = _partition and e.kind = _kind and e.key >= _from and e.key < _to order by e.key desc limit _count;
    else
      return query select e.key, e.value from reflexmq.entries e
      where e.partition = _partition and e.kind = _kind and e.key >= _from and e.key < _to order by e.key limit _count;
    end if;
  end $$;

  create function reflexmq.entries_of(_partition int, _kind text, _keys bytea[])
  returns table (key bytea, value bytea) language plpgsql stable ${byIndex} as $$ begin
    return query select asked, (
      select e.value from reflexmq.entries e where e.partition = _partition and e.kind = _kind and e.key = asked
    ) from unnest(_keys) as asked;
  end $$;

  -- A server of format 1 that was only paused must not join again, and be given partitions that it cannot read.
  alter function reflexmq.add_member rename to join_cluster;

  drop function reflexmq.entries_from, reflexmq.bodies_of;
`;
