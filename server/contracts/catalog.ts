import type { RoomSettingsInfo } from '../../sdk/protocol/admin.js';
import { matchesText } from '../../sdk/protocol/profile.js';
import type { JsonSchema, ServiceInfo } from '../../sdk/protocol/types.js';

/** Each list has the different schemas that a name's instances declare. `true` stands for none. */
export interface EventEntry {
  name: string;
  bodies: JsonSchema[];
  replies: JsonSchema[];
}

export type ServiceContracts = { name: string; events: EventEntry[] }[];

/** `match` is a room's name, in which `*` stands for any text. */
export type RoomContracts = { match: string; events: { name: string; body: JsonSchema }[] }[];

export interface Catalog {
  services: ServiceContracts;
  rooms: RoomContracts;
}

const compare = (a: string, b: string) => (a < b ? -1 : +(a > b));
const byKey = <Value>(entries: Iterable<[string, Value]>) => [...entries].sort(([a], [b]) => compare(a, b));

/** What can be sent to each name. It is the same in whatever order, and however many, instances have connected. */
export function serviceContractsOf(services: readonly ServiceInfo[]): ServiceContracts {
  const names = new Map<string, Map<string, EventEntry>>();
  for (const { name, events } of services) {
    if (name === undefined) continue;
    for (const [event, { schema = true, reply = true }] of Object.entries(events)) {
      const entries = names.get(name) ?? new Map<string, EventEntry>();
      const entry = entries.get(event) ?? { name: event, bodies: [], replies: [] };
      names.set(name, entries.set(event, entry));
      entry.bodies.push(schema);
      entry.replies.push(reply);
    }
  }
  return byKey(names).map(([name, entries]) => ({
    name,
    events: byKey(entries).map(([event, { bodies, replies }]) => ({
      name: event,
      bodies: distinct(bodies),
      replies: distinct(replies),
    })),
  }));
}

/** What can be published in the rooms that have `events`. A pattern that an earlier one covers never applies. */
export function roomContractsOf(settings: readonly RoomSettingsInfo[]): RoomContracts {
  const all = settings.flatMap(({ match, events }) => match.map((pattern) => ({ pattern, events })));
  return all.flatMap(({ pattern, events }, index) => {
    if (events === undefined || all.slice(0, index).some((earlier) => matchesText(earlier.pattern, pattern))) return [];
    const declared = byKey(Object.entries(events)).map(([name, { schema = true }]) => ({ name, body: schema }));
    return { match: pattern, events: declared };
  });
}

/** Without those that differ only in the order of their keys. */
export function distinct<Value>(values: readonly Value[]): Value[] {
  const spellings = byKey(new Map(values.map((value) => [JSON.stringify(value), value])));
  return byKey(new Map(spellings.map(([, value]) => [JSON.stringify(value, sortKeys), value]))).map(
    ([, value]) => value,
  );
}

function sortKeys(_key: string, value: unknown): unknown {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) return value;
  return Object.fromEntries(byKey(Object.entries(value)));
}

/** Gives out each name once, and numbers those that are asked for again. */
export function nameGiver(...reserved: string[]): (wanted: string) => string {
  const taken = new Set(reserved);
  return (wanted) => {
    let name = wanted;
    for (let number = 2; taken.has(name); number++) name = `${wanted}_${number}`;
    taken.add(name);
    return name;
  };
}
