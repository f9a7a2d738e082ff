import { createHash } from 'node:crypto';
import { readFileSync, realpathSync, statSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';

export const extensions = ['.ts', '.js', '.mjs'];
export const importExtensions = [...extensions, '.json'];

/** The real path of a file, or undefined if it is none. */
export function realFile(path: string): string | undefined {
  try {
    return statSync(path, { throwIfNoEntry: false })?.isFile() ? realpathSync.native(path) : undefined;
  } catch {
    return undefined;
  }
}

const hashOf = (content: string | Buffer) => createHash('sha256').update(content).digest('hex');

/** What one build saw on disk, so that it can be watched and need not be repeated. */
export class Sources {
  /** Contents are compared, because two saves can share a size and a time. */
  readonly #hashes = new Map<string, string>();
  /** Each path that an import could mean, and the real file that it led to. */
  readonly #probes = new Map<string, string | undefined>();
  readonly #facts = new Set<string>();

  constructor(readonly entry: string) {}

  read(file: string): Buffer {
    this.#probes.set(file, file);
    const content = readFileSync(file);
    this.#hashes.set(file, hashOf(content));
    return content;
  }

  has(file: string): boolean {
    return this.#hashes.has(file);
  }

  /** Says whether there is a file at `path`, and notes that the build depends on that. */
  expect(path: string): boolean {
    return this.#probes.set(path, realFile(path)).get(path) !== undefined;
  }

  /** Notes where an import of `path` could lead, since a new file or a moved link changes that. */
  probe(path: string): void {
    const endings = importExtensions.flatMap((extension) => [path + extension, join(path, `index${extension}`)]);
    for (const candidate of [path, path.replace(/\.([cm]?)js$/, '.$1ts'), ...endings]) {
      this.#probes.set(candidate, realFile(candidate));
    }
  }

  /** Notes a path that the code depends on by name. */
  mention(path: string): void {
    this.#facts.add(path);
    this.#probes.set(path, realFile(path));
  }

  /** The files read, and the links by which they were reached. */
  get inputs(): string[] {
    const links = [...this.#probes].filter(([, real]) => real && this.#hashes.has(real)).map(([path]) => path);
    return [...new Set([this.entry, ...this.#hashes.keys(), ...links])];
  }

  /** By relative paths, so that the same files in a new place, as after a ConfigMap update, are the same code. */
  get digest(): string {
    const files = [...this.#hashes].map(([file, hash]) => `${relative(dirname(this.entry), file)} ${hash}`);
    return hashOf([...files, ...this.#facts].sort().join('\n'));
  }

  isCurrent(): boolean {
    try {
      return (
        [...this.#probes].every(([path, real]) => realFile(path) === real) &&
        [...this.#hashes].every(([file, hash]) => hashOf(readFileSync(file)) === hash)
      );
    } catch {
      return false;
    }
  }
}
