import type { Census } from '../store/postgres/index.js';

/**
 * Who should own each partition: the servers of the lowest role in equal shares, with as few moves as that allows.
 * Every server works this out alone, and gets the same from the same census.
 */
export function assignPartitions({ members, owners }: Census): (string | undefined)[] {
  const willing = members.filter(({ draining }) => !draining);
  const role = Math.min(...willing.map((member) => member.role));
  const owned = (id: string) => owners.filter(({ member }) => member === id).length;
  const active = willing.filter((member) => member.role === role).sort((a, b) => owned(b.id) - owned(a.id));
  if (active.length === 0) return owners.map(({ member }) => member);

  const room = new Map(active.map(({ id }, index) => [id, Math.ceil((owners.length - index) / active.length)]));
  const give = (id: string | undefined) => {
    if (id === undefined || !room.get(id)) return undefined;
    room.set(id, room.get(id)! - 1);
    return id;
  };
  return owners
    .map(({ member }) => give(member))
    .map((kept) => kept ?? give(active.find(({ id }) => room.get(id))!.id));
}
