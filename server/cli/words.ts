// How values read in a table or a sentence.
import type { Takers } from '../../sdk/protocol/admin.js';
import type { Failure } from '../../sdk/protocol/errors.js';
import type { Profile, ProfileFields } from '../../sdk/protocol/profile.js';
import type { HandlerError } from '../../sdk/protocol/types.js';

/** As a command takes it: a name, or JSON. A publication is addressed to a room. */
export function profileText(profile: Profile): string {
  if (typeof profile === 'string') return profile;
  if (profile.room !== undefined) return `room ${profile.room}`;
  return profile.name !== undefined && Object.keys(profile).length === 1 ? profile.name : JSON.stringify(profile);
}

export const reasonText = ({ code, message }: Failure): string => `${code}: ${message}`;

/** The stack of what a handler threw, and those of its causes. */
export function stackLines(error: HandlerError | undefined): string[] {
  const causes = (error?.causes ?? []).flatMap(({ stack, message }) => `Caused by ${stack ?? message}`.split('\n'));
  return [...(error?.stack?.split('\n') ?? []), ...causes];
}

export const nameOf = ({ name, id }: ProfileFields): string => name ?? id ?? '-';

export const counted = (count: number, one: string, many = `${one}s`): string => `${count} ${count === 1 ? one : many}`;

export function duration(ms: number): string {
  const seconds = Math.max(0, Math.round(ms / 1000));
  if (seconds < 120) return `${seconds}s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)}m`;
  return seconds < 172_800 ? `${Math.floor(seconds / 3600)}h` : `${Math.floor(seconds / 86_400)}d`;
}

export const ago = (time: number): string => `${duration(Date.now() - time)} ago`;

/** Who could take a queue's mail, which is mostly why it waits. */
export function receiversText({ candidates, connected, paused, inactive, refused }: Takers) {
  const parts = [
    candidates > 0 && `${connected} of ${candidates} connected`,
    paused && 'paused',
    inactive && `${inactive} inactive`,
    refused && `a schema refuses ${refused}`,
  ];
  return parts.filter(Boolean).join(', ') || 'none';
}
