import { isUtf8 } from 'node:buffer';
import { isBuiltin } from 'node:module';
import { dirname, extname, isAbsolute, resolve } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import type { Loader, OnResolveArgs, OnResolveResult, Plugin } from 'esbuild';
import { META, RUNTIME } from './script.js';
import type { Sources } from './sources.js';
import { noteTsconfig } from './tsconfig.js';

const ownModules = new Map([
  ['reflexmq', fileURLToPath(new URL('../../../sdk/index.js', import.meta.url))],
  ['reflexmq/reflex', fileURLToPath(new URL('../api.js', import.meta.url))],
]);

const loaders: Record<string, Loader> = {
  '.ts': 'ts',
  '.mts': 'ts',
  '.cts': 'ts',
  '.js': 'js',
  '.mjs': 'js',
  '.cjs': 'js',
};
const quote = JSON.stringify;
const NESTED = Symbol('nested');
/** Ends the path of a stand-in for a package's exports, which esbuild would take for an ES module if it ended in `.mjs`. */
const COMMONJS = '.cjs';
const WASM_ADVICE =
  "Node cannot import WebAssembly without a flag. Use WebAssembly.instantiate(await readFile(new URL('./file.wasm', import.meta.url)))";

/**
 * Leaves packages and built-ins to Node, which loads each once and can load native addons. With
 * `keepImports`, their import statements stay as they are, to be read and not run.
 */
export function hostModules(sources: Sources, keepImports = false): Plugin {
  const fromHost = (path: string, kind: OnResolveArgs['kind']): OnResolveResult => {
    if (isRequire(kind)) return { path, external: true };
    const url = isAbsolute(path) ? pathToFileURL(path).href : path;
    return keepImports ? { path: url, external: true } : { namespace: 'reflex-import', path: url };
  };
  return {
    name: 'host-modules',
    setup(build) {
      build.onResolve({ filter: /^reflex-(load|exports):/ }, ({ path }) => {
        const colon = path.indexOf(':');
        return { namespace: path.slice(0, colon), path: path.slice(colon + 1) };
      });
      build.onResolve({ filter: /^/ }, async ({ path, kind, importer, resolveDir, pluginData }) => {
        if (pluginData === NESTED) return undefined;
        const own = ownModules.get(path);
        if (own) return isRequire(kind) ? fromHost(own, kind) : { namespace: 'package', path };
        if (isBuiltin(path)) return fromHost(path, kind);
        if (path.endsWith('.wasm') && kind !== 'require-resolve') return { errors: [{ text: WASM_ADVICE }] };
        if (path.startsWith('file:')) return build.resolve(fileURLToPath(path), { kind, importer, resolveDir });
        const isLocal = path.startsWith('.') || isAbsolute(path);
        if (isLocal) sources.probe(resolve(resolveDir, path));
        if (isLocal && !path.endsWith('.node')) return undefined;
        const found = await build.resolve(path, { kind, importer, resolveDir, pluginData: NESTED });
        // Bundled instead: JSON, TypeScript, aliases and linked packages, which are edited like any local file.
        if (!/[\\/]node_modules[\\/].*\.[cm]?js$|\.node$/.test(found.path)) return undefined;
        sources.mention(found.path);
        return fromHost(found.path, kind);
      });

      // A function body cannot hold import statements. These three modules together do the work of one.
      build.onLoad({ filter: /^/, namespace: 'reflex-load' }, ({ path }) => ({
        contents: `await ${RUNTIME}.load(${quote(path)}); export {};`,
      }));
      build.onLoad({ filter: /^/, namespace: 'reflex-exports' }, ({ path }) => ({
        contents: `module.exports = ${RUNTIME}.loaded(${quote(path.slice(0, -COMMONJS.length))});`,
      }));
      build.onLoad({ filter: /^/, namespace: 'reflex-import' }, ({ path }) => ({
        contents: `import ${quote(`reflex-load:${path}`)};
          export * from ${quote(`reflex-exports:${path}${COMMONJS}`)};
          export default ${RUNTIME}.loaded(${quote(path)}).default;`,
      }));
      // Our own exports are named: `export *` puts a getter before each use, and lets a misspelt import through.
      build.onLoad({ filter: /^/, namespace: 'package' }, async ({ path }) => {
        const url = pathToFileURL(ownModules.get(path)!).href;
        const names = Object.keys((await import(url)) as object);
        return {
          contents: `import ${quote(`reflex-load:${url}`)};
            export const { ${names.join()} } = ${RUNTIME}.loaded(${quote(url)});`,
        };
      });
    },
  };
}

function isRequire(kind: OnResolveArgs['kind']): boolean {
  return kind === 'require-call' || kind === 'require-resolve';
}

/** Reads local files through `sources`, so that the digest is of the very bytes that were built. */
export function localFiles(sources: Sources, trusted: boolean): Plugin {
  return {
    name: 'local-files',
    setup(build) {
      build.onLoad({ filter: /^/, namespace: 'file' }, ({ path }) => {
        const bytes = sources.read(path);
        if (!trusted) noteTsconfig(sources, dirname(path));
        if (!isUtf8(bytes))
          return { errors: [{ text: 'this is not UTF-8. Save it as UTF-8.', location: { file: path, line: 1 } }] };
        let contents = new TextDecoder().decode(bytes);
        const loader = loaders[extname(path)];
        if (loader && /import\.meta|__dirname|__filename/.test(contents)) {
          sources.mention(path);
          // On the first line, so that no line number moves.
          contents = `var ${META} = ${RUNTIME}.meta(${quote(path)});${contents.replace(/^#!/, '//')}`;
        }
        return { contents, loader: loader ?? 'default', resolveDir: dirname(path) };
      });
    },
  };
}
