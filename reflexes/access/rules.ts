import { type Action, matches, type Peer, type Rejection } from 'reflexmq/reflex';
import type { Rule } from './options.js';

const ALLOW = { allow: true } as const;

/** Nothing is allowed unless a rule for this user says so. */
export function judge(
  rules: Rule[],
  action: Action,
  { user = '', claims }: Peer,
): typeof ALLOW | Rejection | undefined {
  const groups = Array.isArray(claims?.groups) ? (claims.groups as unknown[]) : [];
  const own = rules.filter(
    (rule) => rule.users?.some((one) => matches(one, user)) || rule.groups?.some((one) => groups.includes(one)),
  );
  const fits = (pattern: string, text: string) =>
    matches(pattern.includes('{user}') ? pattern.split('{user}').join(user) : pattern, text);
  const deny = (what: string) => ({ reject: `no rule lets "${user}" ${what}` });

  switch (action.permission) {
    case 'send': {
      // A pattern in the address is matched as text, so it passes only a rule that covers all it could reach.
      const name = typeof action.to === 'string' ? action.to : (action.to.name ?? '*');
      const allowed = own.some((rule) =>
        rule.send?.some(
          ({ to, events = ['*'] }) => fits(to, name) && events.some((event) => fits(event, action.event)),
        ),
      );
      return allowed ? ALLOW : deny(`send "${action.event}" to "${name}"`);
    }
    case 'register': {
      const { name, events = {} } = action.service;
      if (name === undefined && Object.keys(events).length === 0) return own.length > 0 ? ALLOW : deny('connect');
      const patterns = own.flatMap((rule) => rule.register ?? []).filter((pattern) => fits(pattern, name ?? ''));
      if (patterns.length === 0)
        return deny(name === undefined ? 'receive without a name' : `register the name "${name}"`);
      // Only a rule that spells a name out lets a user join another user's service of that name.
      return patterns.includes(name!) && !name!.includes('*') ? ALLOW : undefined;
    }
    case 'receive':
      return own.some((rule) => rule.register?.length) ? ALLOW : deny('receive');
    case 'clear':
      return own.some((rule) => rule.send?.length) ? ALLOW : deny('clear');
    default:
      return own.some((rule) => rule[action.permission as 'list' | 'route' | 'administer'])
        ? ALLOW
        : deny(action.permission);
  }
}
