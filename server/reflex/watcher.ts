import { realpath, stat } from 'node:fs/promises';
import { resolve, sep } from 'node:path';
import type { FSWatcher } from 'chokidar';

const QUIET_MS = 60;
const LONGEST_WAIT_MS = 180;
const POLL_MS = 200;

/** Where the watched paths lead, and the state of what is there. */
interface Survey {
  roots: string[];
  layout: string;
  contents: string;
}

/**
 * Calls `onChange` soon after a watched file, or anything in a watched folder, changes; at times also when nothing has.
 * Native events do not tell of a link or folder swapped above a path, so the paths themselves are polled too.
 */
export class Watcher {
  readonly #onChange: () => void;
  readonly #onError: (error: unknown) => void;
  #paths: string[] = [];
  #seen: Survey | undefined;
  #native: FSWatcher | undefined;
  #queue = Promise.resolve();
  #debounce: NodeJS.Timeout | undefined;
  #dueBy = 0;
  #poll: NodeJS.Timeout | undefined;
  #closed = false;

  constructor(onChange: () => void, onError: (error: unknown) => void) {
    this.#onChange = onChange;
    this.#onError = onError;
  }

  /** Replaces the watched set. A new set counts as a change: its files may have been saved since they were read. */
  watch(paths: readonly string[]): Promise<void> {
    const next = [...new Set(paths.map((path) => resolve(path)))].sort();
    return this.#enqueue(async () => {
      if (next.join('\0') === this.#paths.join('\0')) return;
      this.#paths = next;
      await this.#follow();
      this.#touch();
      if (!this.#poll) this.#pollLater();
    });
  }

  async close(): Promise<void> {
    this.#closed = true;
    clearTimeout(this.#debounce);
    clearTimeout(this.#poll);
    await this.#queue;
    await this.#native?.close().catch(this.#onError);
  }

  #enqueue(step: () => Promise<void>): Promise<void> {
    this.#queue = this.#queue.then(() => (this.#closed ? undefined : step())).catch(this.#onError);
    return this.#queue;
  }

  #touch(): void {
    if (this.#closed) return;
    if (!this.#debounce) this.#dueBy = performance.now() + LONGEST_WAIT_MS;
    clearTimeout(this.#debounce);
    const wait = Math.max(0, Math.min(QUIET_MS, this.#dueBy - performance.now()));
    this.#debounce = setTimeout(() => this.#fire(), wait);
  }

  #fire(): void {
    this.#debounce = undefined;
    void this.#enqueue(async () => {
      // First, so that whatever changes while the native watch is replaced is there for `onChange` to read.
      await this.#follow();
      if (!this.#closed) this.#onChange();
    });
  }

  #pollLater(): void {
    if (this.#closed) return;
    const poll = async () => {
      const { contents } = await survey(this.#paths);
      if (contents !== this.#seen?.contents && !this.#debounce) this.#touch();
      this.#pollLater();
    };
    this.#poll = setTimeout(() => void this.#enqueue(poll), POLL_MS);
  }

  /** Moves the native watch to where the paths lead now. */
  async #follow(): Promise<void> {
    const before = this.#seen;
    const { roots, layout } = (this.#seen = await survey(this.#paths));
    if (layout === before?.layout) return;
    // Closed first, because chokidar shares handles by path and would reuse that of a replaced folder.
    // A close that fails has ended it all the same, so the next one must still be opened.
    await this.#native?.close().catch(this.#onError);
    this.#native = undefined;
    if (!roots.length) return;
    const { watch } = await import('chokidar');
    const native = watch(roots, { ignoreInitial: true, atomic: false, ignored: (path) => isIgnored(path, roots) });
    this.#native = native;
    // Raw events too: the others are throttled, and skip a save that keeps the size and time.
    native.on('all', () => this.#touch()).on('raw', () => this.#touch());
    native.on('error', this.#onError);
    await new Promise<void>((ready) => native.once('ready', ready));
  }
}

async function survey(paths: string[]): Promise<Survey> {
  const places = await Promise.all(
    paths.map(async (path) => {
      try {
        const [root, stats] = await Promise.all([realpath(path), stat(path)]);
        const identity = [stats.ino, stats.birthtimeMs];
        return {
          root,
          layout: stats.isDirectory() ? identity : 'file',
          contents: [identity, stats.size, stats.ctimeMs],
        };
      } catch {
        return { root: path };
      }
    }),
  );
  return {
    roots: [...new Set(places.map(({ root }) => root))],
    layout: JSON.stringify(places.map(({ root, layout }) => [root, layout])),
    contents: JSON.stringify(places),
  };
}

/** Only what lies below a root counts, since a root may itself be inside node_modules. */
function isIgnored(path: string, roots: string[]): boolean {
  const skipped = /(^|[\\/])(node_modules|\.git)([\\/]|$)/;
  if (!skipped.test(path)) return false;
  const full = resolve(path) + sep;
  return !roots.some((root) => full.startsWith(root + sep) && !skipped.test(full.slice(root.length)));
}
