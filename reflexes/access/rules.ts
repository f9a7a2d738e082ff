import { type Action, type DeclaredService, matches, type Peer, type Rejection } from 'reflexmq/reflex';
import type { Rule } from './options.js';
import { allowsRoom } from './rooms.js';

const ALLOW = { allow: true } as const;

type Verdict = typeof ALLOW | Rejection | undefined;

/** The rules for one user in some groups. */
interface Grants {
  user: string;
  groups: readonly unknown[];
  own: Rule[];
  /** With the user's name filled in. No `events` means all. */
  sends: NonNullable<Rule['send']>;
  /** The messages of one route share one frozen action, so the last one allowed is mostly the next one asked about. */
  lastAllowed: Action | undefined;
}

const NO_GROUPS: readonly unknown[] = [];

/** Nothing is allowed unless a rule for this user says so. */
export function createJudge(rules: Rule[]): (action: Action, peer: Peer) => Verdict {
  const known = new WeakMap<Peer, Grants>();
  return (action, peer) => {
    const groups = Array.isArray(peer.claims?.groups) ? (peer.claims.groups as unknown[]) : NO_GROUPS;
    let grants = known.get(peer);
    // A peer is frozen, but the reflex that gave its claims can still change them.
    if (grants?.groups.length !== groups.length || grants.groups.some((one, index) => one !== groups[index]))
      known.set(peer, (grants = grantsOf(rules, peer.user ?? '', [...groups])));
    if (action === grants.lastAllowed) return ALLOW;
    const verdict = judge(grants, action, peer);
    if (verdict === ALLOW && action.permission === 'send') grants.lastAllowed = action;
    return verdict;
  };
}

function grantsOf(rules: Rule[], user: string, groups: unknown[]): Grants {
  const own = rules.filter(
    (rule) => rule.users?.some((one) => matches(one, user)) || rule.groups?.some((one) => groups.includes(one)),
  );
  const sends = own
    .flatMap((rule) => rule.send ?? [])
    .flatMap(({ to, events, delivery }) =>
      filledIn([to], user).map((name) => ({ delivery, to: name, events: events && filledIn(events, user) })),
    );
  return { user, groups, own, sends, lastAllowed: undefined };
}

function judge(grants: Grants, action: Action, peer: Peer): Verdict {
  const { own, user } = grants;
  const { permission } = action;
  switch (permission) {
    case 'send':
      return judgeSend(grants, action);
    case 'register':
      return judgeService(own, user, action.service);
    case 'join':
      return allowsRoom(own, action, peer) ? ALLOW : deny(user, `join the room "${action.room}"`);
    case 'publish':
      return allowsRoom(own, action, peer)
        ? ALLOW
        : deny(user, `publish "${action.event}" in the room "${action.room}"`);
    case 'receive':
      return own.some((rule) => rule.register?.length) ? ALLOW : lacks(user, action, '"register"');
    case 'clear':
    case 'result':
      return own.some((rule) => rule.send?.length || rule.administer)
        ? ALLOW
        : lacks(user, action, '"send" or "administer"');
    default:
      return own.some((rule) => rule[permission]) ? ALLOW : lacks(user, action, `"${permission}"`);
  }
}

function judgeSend(grants: Grants, action: Extract<Action, { permission: 'send' }>): Verdict {
  const { to, event, delivery } = action;
  if (typeof to !== 'string' && to.name === undefined && to.names !== undefined) {
    const verdicts = to.names.map((name) => judgeSend(grants, { ...action, to: name }));
    return verdicts.find((verdict) => verdict !== ALLOW) ?? ALLOW;
  }
  const name = typeof to === 'string' ? to : to.name;
  // A pattern in the address is matched as text, so it passes only a rule that covers all it could reach.
  const fitting = grants.sends.filter(
    ({ to, events }) => matches(to, name ?? '*') && (events?.some((one) => matches(one, event)) ?? true),
  );
  if (fitting.some((rule) => delivery === undefined || (rule.delivery?.includes(delivery) ?? true))) return ALLOW;
  if (fitting.length > 0) return deny(grants.user, `send "${event}" with the delivery "${delivery}"`);
  const addressee = name === undefined ? 'any service. Add a "name" to the address.' : `"${name}"`;
  return deny(grants.user, `send "${event}" to ${addressee}`);
}

function judgeService(own: Rule[], user: string, service: DeclaredService): Verdict {
  const { name, events = {} } = service;
  const receives = Object.keys(events).length > 0;
  if (name === undefined && !receives) return own.length > 0 ? ALLOW : deny(user, 'connect');
  const names = own.flatMap((rule) => rule.register ?? []);
  if (!fits(names, name ?? '', user))
    return deny(user, name === undefined ? 'receive without a name' : `register the name "${name}"`);
  const trait = receives ? ungrantedTrait(own, user, service) : undefined;
  if (trait !== undefined) return deny(user, `declare ${trait}`);
  // Only a rule that spells a name out lets a user join another user's service of that name.
  return names.some((one) => one === name && !one.includes('*')) ? ALLOW : undefined;
}

/** A type or a property draws mail just as a name does. */
function ungrantedTrait(own: Rule[], user: string, { type, properties = {} }: DeclaredService): string | undefined {
  if (type !== undefined && !own.some((rule) => fits(rule.types ?? [], type, user))) return `the type "${type}"`;
  const grants = own.flatMap((rule) => Object.entries(rule.properties ?? {}));
  for (const [key, values] of Object.entries(properties)) {
    const patterns = grants.flatMap(([keys, granted]) => (matches(keys, key) ? granted : []));
    if (![values].flat().every((value) => fits(patterns, String(value), user)))
      return `this value of the property "${key}"`;
  }
  return undefined;
}

function fits(patterns: readonly string[], text: string, user: string): boolean {
  return filledIn(patterns, user).some((one) => matches(one, text));
}

/** Another reflex may give a user a name with a `*`. It must not become a wildcard, so `{user}` then grants nothing. */
function filledIn(patterns: readonly string[], user: string): string[] {
  const usable = user.includes('*') ? patterns.filter((one) => !one.includes('{user}')) : patterns;
  return usable.map((one) => one.split('{user}').join(user));
}

function lacks(user: string, { operation }: Action, keys: string): Rejection {
  return deny(user, `call "${operation}". That takes a rule with ${keys}.`);
}

function deny(user: string, what: string): Rejection {
  return { reject: `no rule lets "${user}" ${what}` };
}
