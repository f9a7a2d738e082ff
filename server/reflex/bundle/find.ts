import { readdir } from 'node:fs/promises';
import { extname, isAbsolute, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { closest } from '../../config/problems.js';
import { BuildError, resolution } from './compile.js';
import { buildOrRestart } from './esbuild.js';
import { extensions, realFile } from './sources.js';

const shipped = fileURLToPath(new URL('../../../reflexes', import.meta.url));

/** The file that `use` names: one in `directory`, else a shipped reflex, else an npm package. */
export async function findReflex(
  use: string,
  directory: string,
  listedAt?: string,
): Promise<{ file: string; trusted: boolean }> {
  const local = candidates(use, directory).find(realFile);
  if (local) return { file: local, trusted: false };
  // Only a plain name, so that no path leads from there to code that is not ours.
  const ours = /^[\w-]+$/.test(use) && candidates(use, shipped).find(realFile);
  if (ours) return { file: ours, trusted: true };
  const installed = !use.startsWith('.') && !isAbsolute(use) && (await findPackage(use, directory));
  if (installed) return { file: installed, trusted: false };

  const meant = closest(use, [...(await listReflexFiles(directory)), ...(await listReflexFiles(shipped))]);
  const fix = meant ? `Did you mean "${meant}"?` : 'Create the file, or install the package.';
  const problem = `no file ${listedAt === undefined ? 'here' : `in ${directory}`}, shipped reflex or npm package is named ${JSON.stringify(use)}.`;
  throw new BuildError(`${listedAt ?? directory}: ${problem} ${fix}`, candidates(use, directory));
}

/** The file that the path given to `thread` names, by the rules of an import. */
export function findModule(path: string): string {
  const paths = [path, path.replace(/\.([cm]?)js$/, '.$1ts'), ...candidates(path, '')];
  const file = paths.find(realFile);
  if (file) return file;
  throw new BuildError(`${path}: thread() names this file, which is missing. Check the path, or create it.`, paths);
}

/** The names that `use` could give for what is in `directory`. */
export async function listReflexFiles(directory: string): Promise<string[]> {
  const entries = await readdir(directory).catch(() => []);
  const names = entries
    .map((entry) => (extensions.includes(extname(entry)) ? entry.slice(0, -extname(entry).length) : entry))
    .filter((name) => !/^\.|\.(test|spec|d)$|^(node_modules|tests?|__tests__)$/.test(name));
  return [...new Set(names)].filter((name) => candidates(name, directory).some(realFile)).sort();
}

function candidates(use: string, directory: string): string[] {
  const path = resolve(directory, use);
  const files = [path, resolve(path, 'index')].flatMap((stem) => extensions.map((extension) => stem + extension));
  return extensions.includes(extname(path)) ? [path, ...files] : files;
}

/** Asks esbuild, because Node resolves an ESM-only package only from the module that asks. */
async function findPackage(name: string, resolveDir: string): Promise<string | undefined> {
  let file: string | undefined;
  await buildOrRestart({
    ...resolution,
    tsconfigRaw: {},
    stdin: { contents: '' },
    plugins: [
      {
        name: 'find-package',
        setup(build) {
          build.onStart(async () => {
            file = (await build.resolve(name, { kind: 'import-statement', resolveDir })).path;
          });
        },
      },
    ],
  });
  return file && isAbsolute(file) ? file : undefined;
}
