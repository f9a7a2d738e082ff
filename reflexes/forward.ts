import type { Profile } from 'reflexmq';
import { defineReflex, type ForwardEntry, type FromSchema, matches, type Message } from 'reflexmq/reflex';

type ProfileFields = Exclude<Profile, string>;

const record = <const Fields, const Key extends string = never>(properties: Fields, required: Key[] = []) =>
  ({ type: 'object', properties, required, additionalProperties: false }) as const;
const name = { type: 'string', minLength: 1, maxLength: 256 } as const;
const names = { type: 'array', items: name, minItems: 1, maxItems: 256 } as const;
const flag = { type: 'boolean' } as const;
const scalars = ['string', 'number', 'boolean', 'null'] as const;
const properties = {
  type: 'object',
  additionalProperties: { type: [...scalars, 'array'], items: { type: scalars } },
} as const;
const profile = record({ id: name, name, names, user: name, machine: name, type: name, properties });
const groups = { type: 'object', additionalProperties: { ...names, ...profile, type: ['array', 'object'] } } as const;
const target = record({ group: name, required: flag, ignored: flag, copies: { enum: ['one', 'all'] } }, ['group']);
const row = record(
  {
    event: { ...name, ...names, type: ['string', 'array'] },
    to: { type: 'array', items: { ...target, type: ['string', 'object'] }, minItems: 1, maxItems: 64 },
    timeoutMs: { type: 'number', minimum: 1, maximum: 2 ** 48 },
    sticky: flag,
    priority: { type: 'integer', minimum: 0, maximum: 9 },
  },
  ['event', 'to'],
);

type Groups = FromSchema<typeof groups>;
type Row = FromSchema<typeof row>;

/** A row with its groups looked up. */
interface Rule extends Omit<Row, 'event' | 'to'> {
  events: string[];
  targets: (Required<FromSchema<typeof target>> & { members: ProfileFields })[];
}

function ruleOf({ event, to, ...settings }: Row, groups: Groups): Rule {
  const place = `the row for ${JSON.stringify(event)}`;
  const targets = to.map((one) => {
    const { group, required = true, ignored = false, copies = 'one' } = typeof one === 'string' ? { group: one } : one;
    if (!Object.hasOwn(groups, group))
      throw new Error(`${place} names the group "${group}". The groups are: ${Object.keys(groups).join(', ')}.`);
    const members = groups[group]!;
    return { group, required, ignored, copies, members: Array.isArray(members) ? { names: members } : members };
  });
  if (settings.sticky && targets.every(({ copies }) => copies === 'all'))
    throw new Error(`${place} is sticky, which takes a group of which one instance gets the message`);
  return { ...settings, events: [event].flat(), targets };
}

function entriesOf({ targets, timeoutMs, sticky, priority }: Rule, message: Message): ForwardEntry[] {
  const timeLeftMs = (message.expiresAt ?? Infinity) - Date.now();
  const key = sticky === false ? false : (message.sticky ?? sticky);
  return targets.map(({ members, required, ignored, copies }) => ({
    to: narrowed(members, message.to),
    required,
    answers: !ignored,
    copies: copies === 'all' ? 'all' : 1,
    sticky: copies === 'all' ? false : key,
    priority,
    ttlMs: timeoutMs !== undefined && timeoutMs < timeLeftMs ? timeoutMs : undefined,
  }));
}

/** What narrows the name that the caller wrote, such as a room, narrows each group too. It cannot widen one. */
function narrowed(members: ProfileFields, to: Profile): ProfileFields {
  if (typeof to === 'string') return members;
  const { name: _name, ...rest } = to;
  const both = { ...rest, ...members };
  return rest.properties ? { ...both, properties: { ...rest.properties, ...members.properties } } : both;
}

export default defineReflex({
  options: record(
    {
      groups,
      table: { type: 'array', items: row },
      refuseUnknown: { ...flag, default: false },
    },
    ['groups', 'table'],
  ),
  setup({ options: { groups, table, refuseUnknown } }) {
    const rules = table.map((one) => ruleOf(one, groups));
    return {
      ignoresBodies: true,
      onMessage(message) {
        const { to, event } = message;
        const addressee = typeof to === 'string' ? to : to.name;
        // An entry's `match` also lets through mail that merely could reach the name, and that mail is for others.
        if (addressee === undefined || addressee.includes('*')) return undefined;
        const rule = rules.find(({ events }) => events.some((pattern) => matches(pattern, event)));
        if (rule === undefined)
          return refuseUnknown ? { reject: `the table of "${addressee}" has no row for "${event}"` } : undefined;
        if (message.submitted && message.delivery === 'persistent' && rule.targets.some((one) => one.copies === 'all'))
          return { reject: `"${event}" goes to all of a group, so a persistent job would never end` };
        return { forward: entriesOf(rule, message) };
      },
    };
  },
});
