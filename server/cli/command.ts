import { existsSync } from 'node:fs';

export interface Command {
  summary: string;
  /** How its one operand is shown in the help, or `''` if it takes none. */
  operands: string;
  flags: Record<string, [value: string, meaning: string]>;
  example: string;
  run(flags: Record<string, string | undefined>, operands: string[]): Promise<void>;
}

export class UsageError extends Error {}

export const storeFlags: Command['flags'] = {
  config: ['DIR', 'the folder with server.json and reflexes.json (default ./config)'],
  data: ['DIR', 'the folder of the store (default ./data)'],
};

/** A folder that was named must exist. The default one need not. */
export function configFolder(named: string | undefined): string | undefined {
  return named ?? (existsSync('config') ? 'config' : undefined);
}

export function integerFlag(flag: string, text: string | undefined): number | undefined {
  if (text === undefined) return undefined;
  if (/^-?\d+$/.test(text)) return Number(text);
  throw new UsageError(`--${flag} takes a whole number, not "${text}"`);
}
