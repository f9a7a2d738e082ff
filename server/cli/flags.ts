// From the text of a flag to its value.
import { existsSync } from 'node:fs';
import { UsageError } from './command.js';

export const storeFlags = {
  config: ['DIR', 'the folder with server.json and reflexes.json (default ./config)'],
  data: ['DIR', 'the folder of the store (default ./data)'],
} as const;

/** A folder that was named must exist. The default one need not. */
export function configFolder(named: string | undefined): string | undefined {
  return named ?? (existsSync('config') ? 'config' : undefined);
}

export function integerFlag(flag: string, text: string | undefined, least = -Infinity): number | undefined {
  if (text === undefined) return undefined;
  if (/^-?\d{1,15}$/.test(text) && Number(text) >= least) return Number(text);
  throw new UsageError(`--${flag} takes a whole number${least > -Infinity ? ` from ${least} up` : ''}, not "${text}"`);
}

const UNIT_MS = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

/** In milliseconds. A bare number is refused, since some mean seconds by it and some do not. */
export function durationFlag(flag: string, text: string | undefined): number | undefined {
  if (text === undefined) return undefined;
  const [, amount, unit] = /^(\d{1,12}(?:\.\d+)?)(ms|s|m|h|d)$/.exec(text) ?? [];
  if (unit !== undefined) return Math.round(Number(amount) * UNIT_MS[unit as keyof typeof UNIT_MS]);
  throw new UsageError(`--${flag} takes a time with its unit, such as 500ms, 30s, 5m, 2h or 1d, not "${text}"`);
}

export function choiceFlag<const Choice extends string>(
  flag: string,
  text: string | undefined,
  choices: readonly Choice[],
): Choice | undefined {
  if (text === undefined || choices.includes(text as Choice)) return text as Choice | undefined;
  throw new UsageError(`--${flag} takes one of ${choices.join(', ')}, not "${text}"`);
}

export function pairsFlag(flag: string, pairs: string[] | undefined): Record<string, string> | undefined {
  const entries = pairs?.map((pair) => {
    const at = pair.indexOf('=');
    if (at < 1) throw new UsageError(`--${flag} takes NAME=VALUE`);
    return [pair.slice(0, at), pair.slice(at + 1)] as const;
  });
  return entries && Object.fromEntries(entries);
}

/** Without the fields that are `undefined`, which the SDK refuses in a profile. */
export function given<Fields extends object>(fields: Fields): Fields {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined)) as Fields;
}
