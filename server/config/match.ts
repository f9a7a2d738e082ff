import { matchesText } from '../../sdk/protocol/profile.js';

/** Names services and events, each by names or patterns with `*`. What is left out stands for all. */
export interface Match {
  service?: string | string[];
  event?: string | string[];
}

/** What an entry of reflexes.json covers. With neither `service` nor `room`, that is both mail and rooms. */
export interface EntryMatch extends Match {
  room?: string | string[];
}

export function patternsOf(patterns: Match['service'] = '*'): string[] {
  return [patterns].flat();
}

export function matchesAny(patterns: Match['service'], text: string | undefined): boolean {
  return patternsOf(patterns).some((pattern) => matchesText(pattern, text ?? ''));
}

export function matchCovers(match: Match | undefined, service: string | undefined, event: string): boolean {
  return matchesAny(match?.service, service) && matchesAny(match?.event, event);
}
