// The entry point of a reflex's thread. It loads one module, and calls its exports.
import { deserialize, serialize } from 'node:v8';
import { parentPort, workerData } from 'node:worker_threads';
import { runScript, type Script } from '../bundle/script.js';
import { type Answer, thrown, type Call } from './protocol.js';

// Or a stray error would end the thread, and fail whichever call it was running.
process.on('uncaughtException', (error) => parentPort!.postMessage(thrown(error)));

const loading = runScript(workerData as Script);
// The pool gives a thread no call before this module has loaded. A failure is the answer to each.
await loading.catch(() => {});

export default async function answer({ name, args }: Call): Promise<Answer> {
  try {
    const exports = await loading;
    if (name === undefined) return { value: serialize(undefined) };
    const exported = exports[name];
    if (typeof exported !== 'function')
      throw new Error(`${(workerData as Script).entry} exports no function "${name}"`);
    return { value: serialize(await Reflect.apply(exported, undefined, deserialize(args!) as unknown[])) };
  } catch (error) {
    return thrown(error);
  }
}
