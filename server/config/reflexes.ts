import { resolve } from 'node:path';
import { checker } from './check.js';
import { readDocument, type Document } from './document.js';
import { invalid } from './problems.js';
import { reflexesSchema } from './schemas.js';
import type { ReflexEntry, ReflexesConfig } from './types.js';

const check = checker<{ directory: string; reflexes: ReflexEntry[] }>(reflexesSchema);

/** Reads `folder`/reflexes.json. A missing file lists no reflexes and has `found: false`. */
export async function readReflexesConfig(folder: string): Promise<ReflexesConfig> {
  return settle(await readDocument(resolve(folder, 'reflexes.json')), folder);
}

/** The same checks for entries given in code. */
export function reflexesConfigOf(entries: ReflexEntry[], directory: string): ReflexesConfig {
  const locate: Document['locate'] = ([, index]) => (index === undefined ? 'reflexes' : `reflexes[${index}]`);
  return settle({ found: true, value: { directory, reflexes: entries }, locate }, '.');
}

function settle({ found, value, locate }: Document, base: string): ReflexesConfig {
  const { directory, reflexes } = check(value, locate);
  const names = new Set<string>();
  for (const [index, { use, name = use }] of reflexes.entries()) {
    if (names.has(name)) {
      const problem = `two entries are named ${JSON.stringify(name)}. Give this one a "name" of its own.`;
      throw invalid(locate(['reflexes', index, 'name']), problem);
    }
    names.add(name);
  }
  return { found, directory: resolve(base, directory), reflexes, locate };
}
