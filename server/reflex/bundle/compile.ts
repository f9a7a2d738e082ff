import { dirname, resolve } from 'node:path';
import type { BuildFailure, BuildOptions, Message } from 'esbuild';
import { messageOf, ReflexError } from '../../../sdk/protocol/errors.js';
import { buildOrRestart } from './esbuild.js';
import { importedNames } from './imports.js';
import { guardLoops } from './loops.js';
import { hostModules, localFiles } from './plugins.js';
import { META, RUNTIME, type Script } from './script.js';
import { importExtensions, type Sources } from './sources.js';

/** A reflex that cannot be built. A change to one of `inputs` may mend it. */
export class BuildError extends ReflexError {
  constructor(
    message: string,
    readonly inputs: string[],
  ) {
    super('INVALID_CONFIG', message);
  }
}

export type Compiled = Pick<Script, 'code' | 'map' | 'imports'>;

export interface CompileOptions {
  /** A shipped reflex, which the tsconfig.json of the project around it must not change. */
  trusted: boolean;
  /** False for a thread, which can be ended from outside. */
  guarded: boolean;
}

/** Resolves packages as Node does, not as a bundler for browsers would. */
export const resolution: BuildOptions = {
  bundle: true,
  write: false,
  platform: 'node',
  conditions: ['module-sync', 'node-addons'],
  mainFields: ['main'],
  resolveExtensions: importExtensions,
  logLevel: 'silent',
};

export async function compile(sources: Sources, { trusted, guarded }: CompileOptions): Promise<Compiled> {
  try {
    const { code, map } = await build(sources, trusted, false);
    // esbuild cannot know what a package exports, and a name that is missing would silently be `undefined`.
    const toCheck = !trusted && code.includes('// reflex-import:');
    const imports = toCheck ? await importedNames((await build(sources, trusted, true)).code) : {};
    return { code: guarded ? await guardLoops(code) : code, map, imports };
  } catch (error) {
    if (error instanceof BuildError) throw error;
    const [first] = (error as Partial<BuildFailure>).errors ?? [];
    if (!first) throw new BuildError(`${sources.entry}: cannot be built: ${messageOf(error)}`, sources.inputs);
    throw describe(first, sources);
  }
}

async function build(sources: Sources, trusted: boolean, keepImports: boolean): Promise<{ code: string; map: string }> {
  const folder = dirname(sources.entry);
  const { outputFiles = [], warnings } = await buildOrRestart({
    ...resolution,
    ...(trusted && { tsconfigRaw: {} }),
    stdin: {
      contents: `import * as entry from ${JSON.stringify(sources.entry)}; ${RUNTIME}.exports = entry;`,
      resolveDir: folder,
    },
    absWorkingDir: folder,
    outfile: 'bundle.js',
    format: 'esm',
    target: `node${process.versions.node}`,
    // A line for the head of the function that the code runs in, so that the source map holds as it is.
    banner: { js: '//' },
    sourcemap: 'external',
    sourcesContent: false,
    // A "sideEffects": false in a package.json nearby must not drop an import.
    ignoreAnnotations: true,
    define: { 'import.meta': META, __dirname: `${META}.dirname`, __filename: `${META}.filename` },
    plugins: [hostModules(sources, keepImports), localFiles(sources, trusted)],
  });
  // Through `import * as`, a name that is missing is only a warning, and would fail as "(void 0) is not a function".
  const unknown = warnings.find(({ text }) => unknownExportIn(text) !== undefined);
  if (unknown) throw describe(unknown, sources);
  const output = (ending: string) => outputFiles.find(({ path }) => path.endsWith(ending))!.text;
  return { code: output('.js'), map: output('.map') };
}

function describe({ text, location }: Message, { entry, inputs }: Sources): BuildError {
  if (!location || location.file === '<stdin>') return new BuildError(`${entry}: ${text}`, inputs);
  const file = resolve(dirname(entry), location.file);
  const missing = /^Could not resolve "(.*)"$/.exec(text)?.[1];
  const problem = unknownExportIn(text) ?? text;
  let fix = '';
  if (missing?.startsWith('.')) {
    fix = '. Check the path, or create the file.';
    const path = resolve(dirname(file), missing);
    inputs.push(path, path.replace(/(\.js)?$/, '.ts'));
  } else if (missing) fix = '. Check the name, or install the package with npm in or above this folder.';
  return new BuildError(`${file}:${location.line}: ${problem}${fix}`, [...new Set([...inputs, file])]);
}

/** Says it in the user's terms, if esbuild's text is about a name that one of our own modules does not export. */
function unknownExportIn(text: string): string | undefined {
  const from = /no matching export in "package:(.*?)"/i.exec(text)?.[1];
  const name = /import "(.*?)"/i.exec(text)?.[1];
  if (from === undefined) return undefined;
  const fix = name === 'defineReflex' ? ". It comes from 'reflexmq/reflex'." : '';
  return `'${from}' does not export "${name}"${fix}`;
}
