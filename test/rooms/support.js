import { Arrivals } from '../support/rig.js';

/** Joins with a listener for everything. `got` has the messages, and `gaps`, `people` and `removals` the rest. */
export async function enter(service, name, { listener, ...options } = {}) {
  const [got, gaps, people, removals] = [new Arrivals(), new Arrivals(), new Arrivals(), new Arrivals()];
  const room = await service.join(name, {
    events: { '*': (body, message) => (got.push(message), listener?.(body, message)) },
    onGap: () => gaps.push(got.all.length),
    onMembers: people.push,
    onRemoved: removals.push,
    ...options,
  });
  return Object.assign(room, { got, gaps, people, removals });
}

export const publishAll = (service, room, values, options) =>
  Promise.all(values.map((value) => service.publish(room, 'say', value, options)));

/** The entry of reflexes.json that gives rooms these settings. */
export const roomsEntry = (...rooms) => ({ use: 'rooms', options: { rooms } });

const listOf = (members = []) =>
  members
    .map(({ user, info }) => `${user}:${info}`)
    .toSorted()
    .join(' ');

/** Resolves once its members are these, as in `ada:teal bob:red`. */
export const shows = (room, expected) => room.people.until((all) => listOf(all.at(-1)) === expected);
