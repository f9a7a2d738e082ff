import { createRequire } from 'node:module';
import { dirname } from 'node:path';
import { pathToFileURL } from 'node:url';
import { compileFunction, constants } from 'node:vm';

/** The variable through which bundled code reaches its `Runtime`. */
export const RUNTIME = '__reflexRuntime';
/** The variable that stands for `import.meta`, declared in each file that needs it. */
export const META = '__reflexMeta';

/** A bundle's code, as plain data that a thread can be given. */
export interface Script {
  /** The file that it was built from. */
  entry: string;
  /** Stands for it in stack traces and debuggers. */
  name: string;
  /** The body of an async function. Its first line is a comment. */
  code: string;
  /** The source map, with paths relative to the entry's folder. */
  map: string;
  /** The names that it imports from each package and built-in module, by URL. */
  imports: Record<string, string[]>;
}

/** What the bundled files get in place of the real thing: globals by name, and built-in modules without `node:`. */
export interface Surroundings {
  globals?: Record<string, unknown>;
  modules?: Record<string, object>;
}

type Exports = Record<string, unknown>;

interface Runtime {
  load(url: string): Promise<void>;
  loaded(url: string): unknown;
  meta(file: string): object;
  /** Receives the entry's exports. */
  exports?: Exports;
}

/** Whether it has an `import()` that the build could not resolve. */
export const importsAnything = ({ code }: Script): boolean => /\bimport\(/.test(code);

/** Runs it afresh as a function, which unlike an imported module can be collected, and gives its exports. */
export async function runScript(
  script: Script,
  { globals, modules = {} }: Surroundings = {},
  onImport: (id: string) => void = () => {},
): Promise<Exports> {
  const runtime = await createRuntime(script, modules, onImport);
  const require = new Proxy(createRequire(script.entry), {
    apply: (load, _, [id]: [string]): unknown => {
      onImport(id);
      return load(id);
    },
  });
  const scope = { require, ...globals, [RUNTIME]: runtime };
  const map = `data:application/json;base64,${Buffer.from(script.map).toString('base64')}`;
  const body = `'use strict'; return (async () => {${script.code}\n})();\n//# sourceMappingURL=${map}`;
  const run = compileFunction(body, Object.keys(scope), {
    filename: script.name,
    // Only where it is needed, because Node prints a warning for this option.
    importModuleDynamically: importsAnything(script) ? constants.USE_MAIN_CONTEXT_DEFAULT_LOADER : undefined,
  });
  await Reflect.apply(run, undefined, Object.values(scope));
  return runtime.exports ?? {};
}

async function createRuntime(
  { code, imports }: Script,
  substitutes: Record<string, object>,
  onImport: (url: string) => void,
): Promise<Runtime> {
  const modules = new Map<string, unknown>();
  // Node's own `import.meta.resolve` works only from the module that asks.
  const resolver = code.includes(META) ? await import('import-meta-resolve') : undefined;
  return {
    async load(url) {
      onImport(url);
      const exports = substitutes[url.replace(/^node:/, '')] ?? ((await import(url)) as object);
      const missing = imports[url]?.find((name) => !(name in exports));
      if (missing !== undefined) throw notExported(url, missing, exports);
      modules.set(url, exports);
    },
    loaded: (url) => modules.get(url),
    meta(file) {
      const url = pathToFileURL(file).href;
      const resolve = (specifier: string) => resolver!.resolve(specifier, url);
      return { url, filename: file, dirname: dirname(file), resolve };
    },
  };
}

function notExported(url: string, name: string, exports: { default?: unknown }): Error {
  const from = /.*\/node_modules\/((@[^/]+\/)?[^/]+)/.exec(url)?.[1] ?? url;
  const fix = name in Object(exports.default) ? `. Import its default export, which has "${name}".` : '';
  return new Error(`'${from}' does not export "${name}"${fix}`);
}
