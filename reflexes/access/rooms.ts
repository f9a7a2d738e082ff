import { type Action, matches, type Peer } from 'reflexmq/reflex';
import { valueIn } from './claims.js';
import type { Rule } from './options.js';

const PLACEHOLDER = /\{(user|claims\.[^{}]+)\}/;

/** Whether any of these rules lets the peer join or publish. */
export function allowsRoom(rules: Rule[], action: Extract<Action, { room: string }>, peer: Peer): boolean {
  return rules
    .flatMap((rule) => rule.rooms ?? [])
    .some(({ match, join = false, publish = false }) => {
      const isGranted =
        action.permission === 'join'
          ? join
          : publish === true || (publish && publish.some((event) => matches(event, action.event)));
      return isGranted && [match].flat().some((pattern) => fits(pattern, action.room, peer));
    });
}

/** Tries each value of the first placeholder. `filled` is not searched again, so a value is only ever text. */
function fits(pattern: string, room: string, peer: Peer, filled = ''): boolean {
  const found = PLACEHOLDER.exec(pattern);
  if (found === null) return matches(filled + pattern, room);
  const [before, rest] = [filled + pattern.slice(0, found.index), pattern.slice(found.index + found[0].length)];
  // No room has a * in its name, so a value with one matches none.
  return valuesOf(found[1]!, peer).some((value) => room.includes(value) && fits(rest, room, peer, before + value));
}

/** A list stands for each of its values, and what is missing or empty for none. */
function valuesOf(placeholder: string, { user, claims }: Peer): string[] {
  const value = placeholder === 'user' ? user : valueIn(claims ?? {}, placeholder.slice('claims.'.length));
  return [value]
    .flat()
    .flatMap((one) => ((typeof one === 'string' && one !== '') || Number.isSafeInteger(one) ? String(one) : []));
}
