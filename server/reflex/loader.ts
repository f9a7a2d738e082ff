import { resolve } from 'node:path';
import { Lru } from '../../sdk/base/lru.js';
import { Bundle } from './bundle/bundle.js';
import { compile } from './bundle/compile.js';
import { findReflex } from './bundle/find.js';
import { realFile, Sources } from './bundle/sources.js';

export type { Bundle };
export { BuildError } from './bundle/compile.js';
export { listReflexFiles } from './bundle/find.js';

const CACHED_BUNDLES = 256;

/** The latest bundle of each file. */
const cache = new Lru<string, { bundle: Bundle; sources: Sources }>(CACHED_BUNDLES);

/** Finds and builds a reflex without running it. Throws a `BuildError` if it cannot. */
export async function bundleReflex(use: string, directory: string, listedAt?: string): Promise<Bundle> {
  const { file, trusted } = await findReflex(use, resolve(directory), listedAt);
  const entry = realFile(file) ?? file;
  const cached = cache.get(file);
  if (cached?.bundle.trusted === trusted && cached.sources.entry === entry && cached.sources.isCurrent())
    return cached.bundle;

  const sources = new Sources(entry);
  sources.probe(file);
  const bundle = new Bundle(file, trusted, sources, await compile(sources));
  cache.set(file, { bundle, sources });
  return bundle;
}
