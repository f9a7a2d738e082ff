import { existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { resolve } from 'node:path';
import { parse, type ParseError } from 'jsonc-parser';
import { patternsOf } from '../config/match.js';
import { invalid } from '../config/problems.js';
import { substitute } from '../config/variables.js';
import type { Quota } from '../core/model/quota.js';

interface Entry {
  use?: string;
  enabled?: unknown;
  options?: { quotas?: Quota[] };
}

/**
 * What the quotas of the `limit` reflex match. The server's own reader is of no use here: it wants every variable of
 * the file to be set, and some of those are the codecs' keys.
 */
export async function readQuotas(folder: string): Promise<Quota[]> {
  const file = resolve(folder, 'reflexes.json');
  if (!existsSync(file)) return [];
  const errors: ParseError[] = [];
  const text = new TextDecoder().decode(await readFile(file));
  const config = parse(text, errors, { allowTrailingComma: true }) as { reflexes?: Entry[] } | null;
  const entries = config?.reflexes ?? [];
  if (errors.length > 0 || !Array.isArray(entries)) throw invalid(file, 'it is malformed. Run "reflexmq check".');
  const expand = (value: unknown) => substitute(String(value), () => file);
  return entries
    .filter((entry) => entry?.use === 'limit' && expand(entry.enabled).trim().toLowerCase() !== 'false')
    .flatMap(({ options }) => options?.quotas ?? [])
    .map(({ match }) => ({
      match: { service: patternsOf(match?.service).map(expand), event: patternsOf(match?.event).map(expand) },
    }));
}
