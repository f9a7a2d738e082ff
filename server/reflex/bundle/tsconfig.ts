import { dirname, join, resolve } from 'node:path';
import { parse } from 'jsonc-parser';
import { realFile, type Sources } from './sources.js';

/** esbuild reads the tsconfig.json nearest to each file by itself. This notes it, so that saving it reloads too. */
export function noteTsconfig(sources: Sources, folder: string): void {
  const path = join(folder, 'tsconfig.json');
  if (sources.expect(path)) noteWithBases(sources, path);
  else if (dirname(folder) !== folder) noteTsconfig(sources, dirname(folder));
}

function noteWithBases(sources: Sources, path: string): void {
  const file = realFile(path) ?? realFile(`${path}.json`);
  if (file === undefined || sources.has(file)) return;
  const config = parse(sources.read(file).toString()) as { extends?: unknown } | null | undefined;
  for (const base of [config?.extends].flat())
    if (typeof base === 'string' && base.startsWith('.')) noteWithBases(sources, resolve(dirname(file), base));
}
