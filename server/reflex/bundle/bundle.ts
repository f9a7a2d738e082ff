import { createRequire, isBuiltin, SourceMap, type SourceMapPayload } from 'node:module';
import { dirname } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { compileFunction, constants } from 'node:vm';
import { messageOf } from '../../../sdk/protocol/errors.js';
import { invalid } from '../../config/problems.js';
import type { Compiled } from './compile.js';
import { LOOP_GUARD } from './loops.js';
import { RUNTIME, type Runtime } from './plugins.js';
import type { Sources } from './sources.js';

/** What the bundled files get in place of the real thing: globals by name, and built-in modules without `node:`. */
export interface Surroundings {
  globals?: Record<string, unknown>;
  modules?: Record<string, object>;
}

const REFLEX_API = new URL('../api.js', import.meta.url).href;

/** One version of a reflex's code. It runs as a function, which unlike an imported module can be collected. */
export class Bundle {
  /** The local files that it is built from. */
  readonly inputs: string[];
  /** Changes when the text of an input does. */
  readonly digest: string;
  /** What it has loaded, beside its own files and the reflex API. */
  readonly uses = { builtins: false, packages: false };
  readonly #entry: string;
  readonly #compiled: Compiled;
  /** Stands for the bundle in stack traces. */
  readonly #script: string;
  #map: SourceMap | undefined;

  constructor(
    readonly file: string,
    /** True for a shipped reflex. */
    readonly trusted: boolean,
    sources: Sources,
    compiled: Compiled,
  ) {
    this.inputs = sources.inputs;
    this.digest = sources.digest;
    this.#entry = sources.entry;
    this.#compiled = compiled;
    this.#script = `${sources.entry}.${this.digest.slice(0, 8)}.bundle`;
  }

  /** Runs it afresh and gives its default export. */
  async evaluate({ globals, modules = {} }: Surroundings = {}): Promise<unknown> {
    const runtime = createRuntime(modules, (id) => this.#noteImport(id));
    const require = new Proxy(createRequire(this.#entry), {
      apply: (load, _, [id]: [string]): unknown => {
        this.#noteImport(id);
        return load(id);
      },
    });
    const scope = { require, [LOOP_GUARD]: () => {}, ...globals, [RUNTIME]: runtime };
    // The code starts on the second line, which the offset makes the first, so that the source map holds as it is.
    const body = `'use strict'; return (async () => {\n${this.#compiled.code}\n})();`;
    const importsAnything = /\bimport\(/.test(body);
    this.uses.packages ||= importsAnything;
    try {
      const run = compileFunction(body, Object.keys(scope), {
        filename: this.#script,
        lineOffset: -1,
        // Only for an import() that the build could not resolve, because Node prints a warning for this option.
        importModuleDynamically: importsAnything ? constants.USE_MAIN_CONTEXT_DEFAULT_LOADER : undefined,
      });
      await Reflect.apply(run, undefined, Object.values(scope));
    } catch (cause) {
      throw invalid(this.locate(cause) ?? this.file, `failed while loading: ${messageOf(cause)}`, { cause });
    }
    const exported = runtime.exports?.default;
    if (isEmpty(exported)) {
      throw invalid(
        `${this.file}:1`,
        'the default export is missing or empty. Write: export default defineReflex({ setup }).',
      );
    }
    return exported;
  }

  /** `file:line` of the first stack frame that is inside this bundle. */
  locate(error: unknown): string | undefined {
    const stack = (error as { stack?: unknown } | null | undefined)?.stack;
    if (typeof stack !== 'string') return undefined;
    for (const frame of stack.split(`${this.#script}:`).slice(1)) {
      const position = /^(\d+)(?::(\d+))?/.exec(frame);
      if (!position) continue;
      // The heading of a syntax error has no column.
      const place = this.#original(Number(position[1]) - 1, Number(position[2] ?? Infinity) - 1);
      if (place !== undefined) return place;
    }
    return undefined;
  }

  /** `file:line` of a function of this bundle, given its text. */
  locateSource(text: string): string | undefined {
    const { code } = this.#compiled;
    const at = code.indexOf(text);
    return at < 0 ? undefined : this.#original(code.slice(0, at).split('\n').length - 1, Infinity);
  }

  #noteImport(id: string): void {
    // With `module` it can load any package.
    if (isBuiltin(id) && !/^(node:)?module$/.test(id)) this.uses.builtins = true;
    else if (id !== REFLEX_API) this.uses.packages = true;
  }

  #original(line: number, column: number): string | undefined {
    this.#map ??= new SourceMap(JSON.parse(this.#compiled.map) as SourceMapPayload);
    const found = this.#map.findEntry(line, column);
    // esbuild's helpers have no mapping, and get that of an earlier line.
    if (!('originalSource' in found) || found.generatedLine !== line) return undefined;
    const source = new URL(found.originalSource, pathToFileURL(this.#entry));
    const file = source.protocol === 'file:' && fileURLToPath(source);
    return file && this.inputs.includes(file) ? `${file}:${found.originalLine + 1}` : undefined;
  }
}

function createRuntime(substitutes: Record<string, object>, onImport: (url: string) => void): Runtime {
  const modules = new Map<string, unknown>();
  return {
    async load(url) {
      onImport(url);
      modules.set(url, substitutes[url.replace(/^node:/, '')] ?? (await import(url)));
    },
    loaded: (url) => modules.get(url),
    meta: (file) => ({ url: pathToFileURL(file).href, filename: file, dirname: dirname(file) }),
  };
}

/** A file with no exports at all is taken for CommonJS, whose default export is `{}`. */
function isEmpty(value: unknown): boolean {
  return !value || (Object.getPrototypeOf(value) === Object.prototype && Reflect.ownKeys(value).length === 0);
}
