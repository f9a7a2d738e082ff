import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { ReflexError } from '../../sdk/protocol/errors.js';
import { readReflexesConfig } from '../config/reflexes.js';
import type { ReflexEntry, ReflexesConfig } from '../config/types.js';
import { findReflex } from './bundle/find.js';
import { contextOf } from './create-context.js';
import type { Host } from './host.js';
import { ReflexStats } from './stats.js';
import { BuildError, bundleReflex, listReflexFiles } from './loader.js';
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
    if (same !== undefined) return same;
    const name = entry.name ?? entry.use;
    if (!this.#statsByEntry.has(name)) this.#statsByEntry.set(name, new ReflexStats());
    const log = broker.log.child({ reflex: name });
    const reflex = new Reflex(entry, bundle, log, this.#statsByEntry.get(name)!, this.#forget);
    this.undisposed.add(reflex);
    if (!bundle.trusted) catchUncaught(reflex, broker.log);
    const context = contextOf(reflex, this.host);
    await setUp(
      reflex,
      entry.shadow ? inertContext(context) : context,
      (path) => listed.locate(['reflexes', index, 'options', ...path]),
      broker.limits,
    );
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
    this.inputs = running.flatMap(({ bundle }) => (bundle.trusted ? [] : bundle.inputs));
    if (file === undefined) return listed;
    this.inputs.push(file, listed.directory);
    await this.#mentionUnlisted(listed);
    return listed;
  }

  async #mentionUnlisted({ directory, reflexes }: ReflexesConfig): Promise<void> {
    const versions = new Set<string>();
    for (const use of await listReflexFiles(directory)) {
      const version = `${use} ${await savedAt(directory, use)}`;
      versions.add(version);
      if (this.#knownFiles?.has(version) !== false || reflexes.some((entry) => entry.use === use)) continue;
      this.host.broker.log.info(
        { entry: { use } },
        `to run the reflex "${use}", add ${JSON.stringify({ use })} to reflexes.json`,
      );
    }
    this.#knownFiles = versions;
  }
}

async function savedAt(directory: string, use: string): Promise<number> {
  return findReflex(use, directory)
    .then(({ file }) => stat(file))
    .then(
      ({ mtimeMs }) => mtimeMs,
      () => 0,
    );
}
