import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { ReflexError } from '../../sdk/protocol/errors.js';
import type { Locate } from '../config/problems.js';
import { readReflexesConfig } from '../config/reflexes.js';
import type { ReflexEntry, ReflexesConfig } from '../config/types.js';
import { findReflex } from './bundle/find.js';
import { contextOf } from './create-context.js';
import type { Host } from './host.js';
import { ReflexStats } from './stats.js';
import { BuildError, type Bundle, bundleReflex, listReflexFiles } from './loader.js';
import { Reflex } from './reflex.js';
import { setUp } from './setup.js';
import { inertContext } from './shadow-context.js';
import { catchUncaught } from './uncaught.js';

/** Builds the next chain aside, from what is on disk now. Reflexes that have not changed are taken over as they are. */
export class Preparer {
  /** The files that the running chain and the last attempt at a new one are made of. */
  inputs: string[] = [];
  /** Every version that has been set up and not yet disposed: running, retiring or about to run. */
  readonly undisposed = new Set<Reflex>();
  readonly #statsByEntry = new Map<string, ReflexStats>();
  #knownFiles: Set<string> | undefined;
  #fileFound = false;
  readonly #forget = (reflex: Reflex) => void this.undisposed.delete(reflex);

  constructor(readonly host: Host) {}

  /** `accept` has the last word, and throws to refuse. On any failure, whatever was newly set up is disposed. */
  async prepare(accept: (reflexes: Reflex[]) => void): Promise<Reflex[]> {
    const running = this.host.generation.reflexes;
    const listed = await this.#read(running);
    const reflexes: Reflex[] = [];
    try {
      for (const [index, entry] of listed.reflexes.entries()) {
        if (entry.enabled === false || entry.roles?.includes(this.host.config.role) === false) continue;
        reflexes.push(await this.#load(entry, index, listed, running));
      }
      accept(reflexes);
      return reflexes;
    } catch (error) {
      if (error instanceof BuildError) this.inputs.push(...error.inputs);
      await Promise.all(reflexes.filter((reflex) => !running.includes(reflex)).map((reflex) => reflex.dispose()));
      throw error;
    }
  }

  async #load(entry: ReflexEntry, index: number, listed: ReflexesConfig, running: readonly Reflex[]): Promise<Reflex> {
    const { broker } = this.host;
    const bundle = await bundleReflex(entry.use, listed.directory, listed.locate(['reflexes', index, 'use']));
    if (!bundle.trusted) this.inputs.push(...bundle.inputs);
    const same = running.find(
      (one) => one.bundle.digest === bundle.digest && JSON.stringify(one.entry) === JSON.stringify(entry),
    );
    if (same !== undefined && (await threadsAreCurrent(same, bundle))) return same;
    const name = entry.name ?? entry.use;
    if (!this.#statsByEntry.has(name)) this.#statsByEntry.set(name, new ReflexStats());
    const log = broker.log.child({ reflex: name });
    const reflex = new Reflex(entry, bundle, log, this.#statsByEntry.get(name)!, this.#forget);
    this.undisposed.add(reflex);
    if (!bundle.trusted) catchUncaught(reflex, broker.log);
    const context = contextOf(reflex, this.host);
    const locate: Locate = (path) => listed.locate(['reflexes', index, 'options', ...path]);
    try {
      await setUp(reflex, entry.shadow ? inertContext(context) : context, locate, broker.limits);
    } finally {
      this.inputs.push(...inputsOf(reflex));
    }
    return reflex;
  }

  async #read(running: readonly Reflex[]): Promise<ReflexesConfig> {
    const { source } = this.host;
    const file = typeof source === 'string' ? join(source, 'reflexes.json') : undefined;
    const listed = typeof source === 'string' ? await readReflexesConfig(source) : source;
    // Some editors and deploys remove a file before they write it, which must not switch every filter off.
    if (this.#fileFound && !listed.found)
      throw new ReflexError('INVALID_CONFIG', `${file} is gone. To run no reflexes, empty its list.`);
    this.#fileFound = listed.found;
    this.inputs = running.flatMap(inputsOf);
    if (file === undefined) return listed;
    this.inputs.push(file, listed.directory);
    await this.#mentionUnlisted(listed);
    return listed;
  }

  async #mentionUnlisted({ directory, reflexes }: ReflexesConfig): Promise<void> {
    const versions = new Set<string>();
    for (const use of await listReflexFiles(directory)) {
      const { file, savedAt } = await fileOf(directory, use);
      const version = `${use} ${savedAt}`;
      versions.add(version);
      if (this.#knownFiles?.has(version) !== false || reflexes.some((entry) => entry.use === use)) continue;
      // A part of another reflex, such as the module of its thread.
      if (this.inputs.includes(file)) continue;
      this.host.broker.log.info(
        { entry: { use } },
        `to run the reflex "${use}", add ${JSON.stringify({ use })} to reflexes.json`,
      );
    }
    this.#knownFiles = versions;
  }
}

function inputsOf({ bundles }: Reflex): string[] {
  return bundles.flatMap(({ trusted, inputs }) => (trusted ? [] : inputs));
}

async function threadsAreCurrent({ pools, bundle }: Reflex, onDisk: Bundle): Promise<boolean> {
  // A link now leads to another folder, where the same paths name other files.
  if (pools.length > 0 && bundle.script.entry !== onDisk.script.entry) return false;
  return (await Promise.all(pools.map((pool) => pool.isCurrent()))).every(Boolean);
}

async function fileOf(directory: string, use: string): Promise<{ file: string; savedAt: number }> {
  try {
    const { file } = await findReflex(use, directory);
    return { file, savedAt: (await stat(file)).mtimeMs };
  } catch {
    return { file: '', savedAt: 0 };
  }
}
