import { isBuiltin, SourceMap, type SourceMapPayload } from 'node:module';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { messageOf } from '../../../sdk/protocol/errors.js';
import { invalid } from '../../config/problems.js';
import type { Compiled } from './compile.js';
import { LOOP_GUARD } from './loops.js';
import { importsAnything, runScript, type Script, type Surroundings } from './script.js';
import type { Sources } from './sources.js';

const REFLEX_API = new URL('../api.js', import.meta.url).href;
/** What follows a script's name in a stack. The heading of a syntax error has no column. */
const POSITION = /^(\d+)(?::(\d+))?/;

interface Place {
  file: string;
  line: number;
  column: number;
}

/** One version of the code of a reflex, or of one of its threads. */
export class Bundle {
  /** The local files that it is built from. */
  readonly inputs: string[];
  /** Changes when the text of an input does. */
  readonly digest: string;
  /** What it has loaded, beside its own files and the reflex API. */
  readonly uses = { builtins: false, packages: false };
  readonly script: Script;
  #map: SourceMap | undefined;

  constructor(
    readonly file: string,
    /** True for a shipped reflex. */
    readonly trusted: boolean,
    { entry, inputs, digest }: Sources,
    compiled: Compiled,
  ) {
    this.inputs = inputs;
    this.digest = digest;
    this.script = { ...compiled, entry, name: `${entry}.${digest.slice(0, 8)}.bundle` };
  }

  /** Runs it afresh and gives its default export. */
  async evaluate({ globals, modules }: Surroundings = {}): Promise<unknown> {
    this.uses.packages ||= importsAnything(this.script);
    const surroundings = { globals: { [LOOP_GUARD]: () => {}, ...globals }, modules };
    const exports = await runScript(this.script, surroundings, (id) => this.#noteImport(id)).catch((cause: unknown) => {
      throw this.loadError(cause);
    });
    if (isEmpty(exports.default)) {
      throw invalid(
        `${this.file}:1`,
        'the default export is missing or empty. Write: export default defineReflex({ setup }).',
      );
    }
    return exports.default;
  }

  loadError(cause: unknown): Error {
    return invalid(this.locate(cause) ?? this.file, `failed while loading: ${messageOf(cause)}`, { cause });
  }

  /** `file:line` of the first stack frame that is inside this bundle. */
  locate(error: unknown): string | undefined {
    return lineOf(this.placeOf(error));
  }

  placeOf(error: unknown): Place | undefined {
    const stack = (error as { stack?: unknown } | null | undefined)?.stack;
    if (typeof stack !== 'string') return undefined;
    const frames = stack.split(`${this.script.name}:`).slice(1);
    return frames.map((frame) => this.#placeAt(frame)).find((place) => place !== undefined);
  }

  /** The same stack, with its frames in this bundle given by the files that they came from. */
  mapStack(stack: string): string {
    const [head, ...frames] = stack.split(`${this.script.name}:`);
    const mapped = frames.map((frame) => {
      const place = this.#placeAt(frame);
      return place ? `${lineOf(place)}:${place.column}${frame.replace(POSITION, '')}` : `${this.script.name}:${frame}`;
    });
    return head + mapped.join('');
  }

  /** `file:line` of a function of this bundle, given its text. */
  locateSource(text: string): string | undefined {
    const { code } = this.script;
    const at = code.indexOf(text);
    return at < 0 ? undefined : lineOf(this.#original(code.slice(0, at).split('\n').length - 1, Infinity));
  }

  #noteImport(id: string): void {
    // With `module` it can load any package.
    if (isBuiltin(id) && !/^(node:)?module$/.test(id)) this.uses.builtins = true;
    else if (id !== REFLEX_API) this.uses.packages = true;
  }

  #placeAt(frame: string): Place | undefined {
    const position = POSITION.exec(frame);
    return position ? this.#original(Number(position[1]) - 1, Number(position[2] ?? Infinity) - 1) : undefined;
  }

  #original(line: number, column: number): Place | undefined {
    this.#map ??= new SourceMap(JSON.parse(this.script.map) as SourceMapPayload);
    const found = this.#map.findEntry(line, column);
    // esbuild's helpers have no mapping, and get that of an earlier line.
    if (!('originalSource' in found) || found.generatedLine !== line) return undefined;
    const source = new URL(found.originalSource, pathToFileURL(this.script.entry));
    const file = source.protocol === 'file:' && fileURLToPath(source);
    if (!file || !this.inputs.includes(file)) return undefined;
    return { file, line: found.originalLine + 1, column: found.originalColumn + 1 };
  }
}

const lineOf = (place: Place | undefined) => place && `${place.file}:${place.line}`;

/** A file with no exports at all is taken for CommonJS, whose default export is `{}`. */
function isEmpty(value: unknown): boolean {
  return !value || (Object.getPrototypeOf(value) === Object.prototype && Reflect.ownKeys(value).length === 0);
}
