import { dirname, resolve } from 'node:path';
import * as is from '../operations/shapes.js';
import type { Reflex } from './reflex.js';
import { ThreadPool } from './thread/pool.js';
import type { Threaded, ThreadOptions } from './types.js';
import { attributeTo } from './uncaught.js';

const checkOptions = is.shape<ThreadOptions>(
  is.record({ threads: is.integer(1, 64), memoryMb: is.integer(16) }),
  'the options of thread()',
);

/** The context's `thread`. */
export function createThread<Module>(reflex: Reflex, path: string, options: ThreadOptions = {}): Threaded<Module> {
  if (reflex.isSetUp || reflex.abort.signal.aborted)
    throw new Error('thread() starts threads, so call it once, in setup, and keep what it returns');
  if (typeof path !== 'string') throw new Error(`thread() takes the path of a file, such as './scan.ts'`);
  // As with an import, the path starts from the file that names it.
  const caller = reflex.bundle.placeOf(new Error())?.file ?? reflex.bundle.script.entry;
  const pool = new ThreadPool(resolve(dirname(caller), path), checkOptions(options), reflex);
  reflex.pools.push(pool);
  const remote =
    (name: string) =>
    (...args: unknown[]) =>
      pool.call(name, args).catch((error: unknown) => Promise.reject(attributeTo(reflex, error)));
  // With a `then`, it would be taken for a promise.
  const get = (_: object, name: string | symbol) =>
    typeof name === 'string' && name !== 'then' ? remote(name) : undefined;
  return new Proxy({}, { get }) as Threaded<Module>;
}
