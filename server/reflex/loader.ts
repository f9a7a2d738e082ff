import { resolve } from 'node:path';
import { Lru } from '../../sdk/base/lru.js';
import { Bundle } from './bundle/bundle.js';
import { compile, type CompileOptions } from './bundle/compile.js';
import { findModule, findReflex } from './bundle/find.js';
import { realFile, Sources } from './bundle/sources.js';

export type { Bundle };
export { BuildError } from './bundle/compile.js';
export { listReflexFiles } from './bundle/find.js';

const CACHED_BUNDLES = 256;

/** The latest bundle of each file, for each way to compile it. */
const cache = new Lru<string, { bundle: Bundle; sources: Sources }>(CACHED_BUNDLES);

/** Finds and builds a reflex without running it. Throws a `BuildError` if it cannot. */
export async function bundleReflex(use: string, directory: string, listedAt?: string): Promise<Bundle> {
  const { file, trusted } = await findReflex(use, resolve(directory), listedAt);
  return bundleFile(file, { trusted, guarded: true });
}

/** The same for the module of a thread. */
export async function bundleThread(path: string): Promise<Bundle> {
  return bundleFile(findModule(path), { trusted: false, guarded: false });
}

async function bundleFile(file: string, options: CompileOptions): Promise<Bundle> {
  const entry = realFile(file) ?? file;
  const key = JSON.stringify([file, options]);
  const cached = cache.get(key);
  if (cached?.sources.entry === entry && cached.sources.isCurrent()) return cached.bundle;

  const sources = new Sources(entry);
  sources.probe(file);
  const bundle = new Bundle(file, options.trusted, sources, await compile(sources, options));
  cache.set(key, { bundle, sources });
  return bundle;
}
